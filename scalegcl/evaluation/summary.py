"""metrics.json in words, for the terminal and the report alike."""

from typing import Any

CONTROLS = {"features": "features alone", "propagated": "propagated features", "untrained": "untrained encoder"}


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


def scored_rows(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The trained embeddings' scores, then each control's."""
    controls = [(title, metrics["controls"][name]) for name, title in CONTROLS.items() if metrics["controls"][name]]
    return [(f"{metrics['method'].upper()}, trained", metrics), *controls]


def _beside_chance(fairness: dict[str, Any], name: str) -> str:
    if fairness[name] is None:
        return "n/a"
    chance = fairness["chance"]
    luck = f"0 ± {100 * chance['slope_deviation']:.2f}" if name == "slope" else f"{100 * chance[name]:.2f}"
    return f"{100 * fairness[name]:.2f} ({luck})"


def score_tables(metrics: dict[str, Any]) -> list[tuple[list[str], list[list[str]]]]:
    """Accuracy, then fairness, each as its head and its rows."""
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


def comparison_table(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    shown = {key: style for key, style in _COLUMNS.items() if any(row[key] for row in summary["rows"])}
    rows = [
        [row["name"], *(spread_text(row[key], *style[1:]) for key, style in shown.items())] for row in summary["rows"]
    ]
    return ["", *(style[0] for style in shown.values())], rows
