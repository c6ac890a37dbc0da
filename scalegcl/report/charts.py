"""The report's charts, as images inside the page. No user's text is drawn in them."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from scalegcl.report.node_map import COLOURS, GREY
from scalegcl.report.summary import scored_rows


def _axes(across: str, up: str) -> Any:
    figure = Figure(figsize=(5.2, 3.6))
    figure.subplots_adjust(0.13, 0.14, 0.98, 0.97)
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _image(axes: Any) -> str:
    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "scalegcl"}):
        axes.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def loss(curve: list[list[float]]) -> str:
    """Draw the training loss."""
    axes = _axes("step", "loss")
    axes.plot(*np.transpose(curve), color=COLOURS[0], marker="o" if len(curve) < 20 else "")
    return _image(axes)


def accuracy_by_degree(fairness: dict[str, Any]) -> str:
    """Draw the accuracy at each degree, with its fitted line."""
    axes = _axes("degree", "test accuracy, %")
    degrees, counts, accuracies = np.transpose([list(group.values()) for group in fairness["by_degree"]])
    axes.scatter(
        degrees, 100 * accuracies, 8 + 120 * np.sqrt(counts / counts.max()), COLOURS[0], alpha=0.6, linewidths=0
    )
    if fairness["slope"] is not None:
        axes.plot(
            degrees, 100 * (fairness["group_mean"] + fairness["slope"] * (degrees - degrees.mean())), color=COLOURS[1]
        )
    return _image(axes)


def precision_recall(metrics: dict[str, Any]) -> str:
    """Draw each embedding's precision-recall curve."""
    axes = _axes("recall, %", "precision, %")
    for number, ((name, row), colour) in enumerate(zip(scored_rows(metrics), COLOURS, strict=False)):
        axes.plot(
            *100 * np.transpose(row["precision_recall"]), color=colour, label=name, linewidth=1 if number else 2.5
        )
    axes.axhline(100 * metrics["verdict"]["rarest"]["share"], color=GREY, linestyle="--", label="guessing")
    axes.set(xlim=(0, 100), ylim=(0, 102))
    axes.legend(frameon=False, fontsize="small")
    return _image(axes)


def tail_and_head(metrics: dict[str, Any]) -> str:
    """Draw each embedding's accuracy on low-degree and high-degree nodes."""
    axes = _axes("", "test accuracy, %")
    rows = scored_rows(metrics)
    for side, (group, colour) in enumerate(zip(("tail", "head"), COLOURS, strict=False)):
        heights = 100 * np.array([row["fairness"][f"{group}_accuracy"] for _, row in rows], float)
        axes.bar_label(
            axes.bar(np.arange(len(rows)) + 0.4 * side - 0.2, heights, 0.38, color=colour, label=group), fmt="%.0f"
        )
    axes.set_xticks(range(len(rows)), [name.replace(" ", "\n") for name, _ in rows], fontsize="small")
    axes.set(ylim=(0, 118), yticks=range(0, 101, 20))
    axes.legend(ncols=2, loc="upper center", frameon=False, borderaxespad=0)
    return _image(axes)
