"""metrics.json in words, for the terminal and the report alike."""

from typing import Any

CONTROLS = {"features": "features alone", "propagated": "propagated features", "untrained": "untrained encoder"}
TITLES = CONTROLS | {"popularity": "popularity"}
LEVEL_WITHIN = 0.003  # about the spread between seeds

Table = tuple[list[str], list[list[str]]]  # its head, and its rows


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


def scored_rows(metrics: dict[str, Any], links: bool = False) -> list[tuple[str, dict[str, Any]]]:
    """The trained embeddings' scores, then each control's."""
    scores = metrics["link_prediction"] if links else metrics
    if not scores or not scores["test"]:
        return []
    controls = [(TITLES[name], row) for name, row in scores["controls"].items() if row]
    return [(f"{metrics['method'].upper()}, trained", scores), *controls]


def verdict(metrics: dict[str, Any]) -> str:
    """The rival is chosen on validation data, and the margin is read on test data."""
    rows, score, unit = scored_rows(metrics), "accuracy", "test accuracy"
    if not rows:
        rows, score, unit = scored_rows(metrics, links=True), "auc", "link-prediction AUC"
    if len(rows) < 2:
        return f"{'The controls were not' if rows else 'Nothing was'} scored, so what training bought is unknown."
    (_, trained), (rival, best) = rows[0], max(rows[1:], key=lambda row: row[1]["valid"][score])
    ours, theirs = trained["test"][score], best["test"][score]
    outcome = "is level with" if abs(ours - theirs) < LEVEL_WITHIN else "beat" if ours > theirs else "did not beat"
    return f"Training {outcome} the best control, {rival}: {percent(ours)} against {percent(theirs)} {unit}."


def _beside_chance(fairness: dict[str, Any], name: str) -> str:
    if fairness[name] is None:
        return "n/a"
    chance = fairness["chance"]
    luck = f"0 ± {100 * chance['slope_deviation']:.2f}" if name == "slope" else f"{100 * chance[name]:.2f}"
    return f"{100 * fairness[name]:.2f} ({luck})"


def score_tables(metrics: dict[str, Any]) -> list[Table]:
    links = [
        [name, *(percent(row[part][score]) for part, score in (("valid", "auc"), ("test", "auc"), ("test", "mrr")))]
        for name, row in scored_rows(metrics, links=True)
    ]
    link_table = ["Link prediction %", "valid AUC", "test AUC", "test MRR"], links
    return [*(_accuracy_tables(metrics) if metrics["test"] else []), *([link_table] if links else [])]


def bucket_table(fairness: dict[str, Any]) -> Table:
    rows = []
    for each in fairness["buckets"]:
        degrees = "–".join(map(str, sorted({each["from"], each["to"]})))
        rows.append(
            [degrees, f"{each['count']:,}", percent(each["accuracy"]), "–".join(map(percent, each["interval"]))]
        )
    return ["Degree", "test nodes", "accuracy %", "95% interval"], rows


def side_by_side(names: list[str], runs: list[dict[str, Any]]) -> Table:
    rows = []
    for name, run in zip(names, runs, strict=True):
        fairness, links = run["fairness"] or {}, run["link_prediction"] or {}
        scores = [(run[part] or {}).get("accuracy") for part in ("valid", "test")]
        scores += [fairness.get("tail_accuracy"), fairness.get("head_accuracy"), links.get("test", {}).get("auc")]
        rows.append(
            [name, run["method"], run["graph"]["name"], *map(percent, scores), f"{run['seconds']['train']:.1f}"]
        )
    return ["Run", "method", "graph", "valid %", "test %", "tail %", "head %", "link AUC %", "train s"], rows


def _accuracy_tables(metrics: dict[str, Any]) -> list[Table]:
    accuracy, fair = [], []
    for name, row in scored_rows(metrics):
        test, by_degree = row["test"], row["fairness"]
        accuracy.append([name, *map(percent, (row["valid"]["accuracy"], test["accuracy"], test["macro_f1"]))])
        groups = (percent(by_degree[key]) for key in ("tail_accuracy", "head_accuracy", "group_mean"))
        fair.append([name, *groups, _beside_chance(by_degree, "bias"), _beside_chance(by_degree, "slope")])
    tail = f"tail (< {metrics['fairness']['threshold']})"
    return [
        ([f"Accuracy %, {metrics['split']['name']} split", "valid", "test", "Macro-F1"], accuracy),
        (["By degree × 100", tail, "head", "G.Mean", "Bias (chance)", "slope (chance)"], fair),
    ]


_COLUMNS = {
    "valid": ("valid %", 100, 1),
    "test": ("test %", 100, 1),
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
    if spread is None:
        return ""
    parts = (spread[key] for key in ("mean", "deviation"))
    return " ± ".join(f"{factor * part:.{digits}f}" for part in parts if part is not None)


def comparison_table(summary: dict[str, Any]) -> Table:
    shown = {key: style for key, style in _COLUMNS.items() if any(row[key] for row in summary["rows"])}
    rows = [
        [row["name"], *(spread_text(row[key], *style[1:]) for key, style in shown.items())] for row in summary["rows"]
    ]
    return ["", *(style[0] for style in shown.values())], rows
