"""metrics.json in words, for the terminal and the report alike."""

from typing import Any

CONTROLS = {"features": "features alone", "propagated": "propagated features", "untrained": "untrained encoder"}


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{100 * value:.1f}"


def scored_rows(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The trained embeddings' scores, then each control's."""
    controls = [(title, metrics["controls"][name]) for name, title in CONTROLS.items() if metrics["controls"][name]]
    return [(f"{metrics['method'].upper()}, trained", metrics), *controls]
