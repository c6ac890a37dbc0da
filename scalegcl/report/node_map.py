"""The report's map of nodes, and its colours."""

from typing import Any

import numpy as np

COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf"]
GREY = "#b5b5b5"


def node_map(points: list[dict[str, Any]]) -> dict[str, Any]:
    """The points of the map, which the page draws itself to show their ids. The commonest labels get colours."""
    labels = [point["label"] for point in points if point["label"] is not None]
    legend = dict(zip(sorted(set(labels), key=lambda label: (-labels.count(label), label)), COLOURS, strict=False))
    places = np.array([point["at"] for point in points])
    places = 10 + [500, 340] * (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    plain = GREY if legend else COLOURS[0]
    dots = [
        point | {"at": at.round(1), "colour": legend.get(point["label"], plain)}
        for point, at in zip(points, places, strict=True)
    ]
    return {"dots": dots, "legend": legend}
