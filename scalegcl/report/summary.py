"""metrics.json in words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

BASELINES = {
    "features": "features alone",
    "propagated": "propagated features",
    "stack": "stacked hops",
    "spectral": "spectral vectors",
    "untrained": "untrained encoder",
}
TITLES = BASELINES | {"popularity": "popularity", "table": "the table alone"}
SCORES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "average_precision": "average precision",
    "micro_f1": "Micro-F1",
    "macro_f1": "Macro-F1",
    "r2": "R²",
    "mae": "mean absolute error",
    "recall": "recall",
    "ndcg": "NDCG",
    "mrr": "MRR",
}

Table = tuple[list[str], list[list[str]]]  # its head, and its rows


def percent(value: float | None) -> str:
    """A fraction in percent, to one decimal."""
    if value is None:
        return "n/a"
    return f"{100 * value:.1f}"


def shown(name: str, value: float | None) -> str:
    """A score as text. All are in percent, but for an error in the label's own unit."""
    if name != "mae" or value is None:
        return percent(value)
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def method_title(method: str) -> str:
    """A method's name for a table. A user's own goes by its class."""
    return method.partition(":")[2] or method.upper()


def is_trained(metrics: Mapping[str, Any]) -> bool:
    """Whether the scored vectors are a trained model's."""
    return metrics.get("steps") != 0 and not (metrics.get("check") or {}).get("harms")


def scored_rows(metrics: dict[str, Any], links: bool = False) -> list[tuple[str, dict[str, Any]]]:
    """The trained embeddings' scores, then each baseline's."""
    if links:
        scores = metrics["link_prediction"]
    else:
        scores = metrics
    if not scores or not scores["test"]:
        return []
    baselines = dict(scores["controls"])
    if not is_trained(metrics):  # It would be its own baseline.
        baselines.pop("untrained", None)
    titles = TITLES
    ours = "these vectors"
    if metrics.get("fine_tuning"):
        titles = TITLES | {"untrained": "before fine-tuning"}
    elif is_trained(metrics):
        ours = f"{method_title(metrics['method'])}, trained"
    return [(ours, scores), *((titles[name], row) for name, row in baselines.items() if row)]


def deciding(scores: dict[str, Any]) -> str:
    """The score that the verdict goes by. Without a verdict, tables show accuracy."""
    return (scores.get("verdict") or {}).get("score", "accuracy")


def _score_table(title: str, rows: list[tuple[str, dict[str, Any]]], first: str, suffix: str = "") -> Table:
    names = [first, *(name for name in SCORES if name != first and name in rows[0][1]["test"])]
    head = [SCORES[name] + (suffix if name in ("recall", "ndcg") else "") for name in names]
    body = []
    for name, row in rows:
        chosen = "".join(f", {key} {row[key]}" for key in ("depth", "rank") if key in row)
        body.append(
            [
                name + chosen,
                percent((row["valid"] or {}).get(first)),
                *(shown(each, row["test"][each]) for each in names),
            ]
        )
    return [title, f"valid {head[0]}", f"test {head[0]}", *head[1:]], body


def _beside_chance(fairness: dict[str, Any], name: str) -> str:
    if fairness[name] is None:
        return "n/a"
    chance = fairness["chance"]
    if name == "slope":
        luck = f"0 ± {100 * chance['slope_deviation']:.2f}"
    else:
        luck = f"{100 * chance[name]:.2f}"
    return f"{100 * fairness[name]:.2f} ({luck})"


def score_tables(metrics: dict[str, Any]) -> list[Table]:
    """All the tables of a run's scores."""
    tables = []
    if metrics["test"]:
        tables = _label_tables(metrics)
    rows = scored_rows(metrics, links=True)
    if rows:
        links = metrics["link_prediction"]
        title = "Link prediction by the vectors %" + (", latest edges" if links.get("chosen") == "latest" else "")
        tables.append(_score_table(title, rows, deciding(links), f"@{links.get('k')}"))
    return tables


def bucket_table(fairness: dict[str, Any]) -> Table:
    """The table of accuracy by degree."""
    rows = []
    for each in fairness["buckets"]:
        degrees = "–".join(map(str, sorted({each["from"], each["to"]})))
        rows.append(
            [degrees, f"{each['count']:,}", percent(each["accuracy"]), "–".join(map(percent, each["interval"]))]
        )
    return ["Degree", "test nodes", "accuracy %", "95% interval"], rows


def side_by_side(names: list[str], runs: list[dict[str, Any]]) -> Table:
    """A table with a row for each run."""
    rows = []
    for name, run in zip(names, runs, strict=True):
        fairness = run["fairness"] or {}
        links = run["link_prediction"] or {}
        scores = [(run[part] or {}).get(deciding(run)) for part in ("valid", "test")]
        scores += [fairness.get("tail_accuracy"), fairness.get("head_accuracy"), links.get("test", {}).get("auc")]
        rows.append(
            [
                name,
                run["method"],
                run["graph"]["name"],
                SCORES[deciding(run)],
                *map(percent, scores),
                f"{run['seconds']['train']:.1f}",
            ]
        )
    return ["Run", "method", "graph", "score", "valid %", "test %", "tail %", "head %", "link AUC %", "train s"], rows


def shows_degrees(metrics: dict[str, Any]) -> bool:
    """Whether a summary breaks the accuracy down by degree. That is what GRADE is for."""
    return bool(metrics["fairness"]) and metrics["method"] == "grade"


def _degree_table(metrics: dict[str, Any]) -> Table:
    rows = []
    for name, row in scored_rows(metrics):
        by_degree = row["fairness"]
        groups = (percent(by_degree[key]) for key in ("tail_accuracy", "head_accuracy", "group_mean"))
        rows.append([name, *groups, _beside_chance(by_degree, "bias"), _beside_chance(by_degree, "slope")])
    tail = f"tail (< {metrics['fairness']['threshold']})"
    return ["Accuracy by degree × 100", tail, "head", "G.Mean", "Bias (chance)", "slope (chance)"], rows


def _label_tables(metrics: dict[str, Any]) -> list[Table]:
    kind = "Numbers, R² in %" if "r2" in metrics["test"] else "Classes %"
    tables = [_score_table(f"{kind}, {metrics['split']['name']} split", scored_rows(metrics), deciding(metrics))]
    table = metrics.get("table")
    if table:
        both = [("the table alone", table["alone"]), ("the table with the embeddings", table["with_embeddings"])]
        tables.append(_score_table("Beside your columns %", both, deciding(metrics)))
    if shows_degrees(metrics):
        tables.append(_degree_table(metrics))
    return tables


_COLUMNS = {
    "valid_score": ("valid %", 100, 1),
    "test_score": ("test %", 100, 1),
    "recall_valid": ("valid recall %", 100, 1),
    "recall_test": ("test recall %", 100, 1),
    "link_valid": ("valid AUC %", 100, 1),
    "link_test": ("test AUC %", 100, 1),
    "tail_accuracy": ("tail %", 100, 1),
    "head_accuracy": ("head %", 100, 1),
    "group_mean": ("G.Mean %", 100, 1),
    "bias": ("Bias × 100", 100, 2),
    "train_seconds": ("train s", 1, 1),
    "ram_bytes": ("RAM MB", 1e-6, 0),
    "gpu_bytes": ("GPU MB", 1e-6, 0),
}


def spread_text(spread: dict[str, Any] | None, factor: float = 100, digits: int = 1) -> str:
    """A mean with its standard deviation."""
    if spread is None:
        return ""
    parts = (spread[key] for key in ("mean", "deviation"))
    return " ± ".join(f"{factor * part:.{digits}f}" for part in parts if part is not None)


def comparison_table(summary: dict[str, Any]) -> Table:
    """The table of a comparison."""
    shown = {key: style for key, style in _COLUMNS.items() if any(row[key] for row in summary["rows"])}
    rows = [
        [row["name"], *(spread_text(row[key], *style[1:]) for key, style in shown.items())] for row in summary["rows"]
    ]
    return [SCORES[summary["score"]] if "test_score" in shown else "", *(style[0] for style in shown.values())], rows
