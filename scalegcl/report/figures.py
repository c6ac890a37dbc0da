"""What the charts need beyond metrics.json. A run keeps it, so a report can be made without the graph."""

from typing import Any

import numpy as np
import torch

from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Rows, unit_rows
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key
from scalegcl.storage.ids import id_text

CURVE_POINTS, MAP_NODES = 300, 1500


def loss_curve(losses: np.ndarray) -> list[list[float]]:
    """(step, loss), as means over runs of steps if there are many."""
    points = np.stack([np.arange(1, len(losses) + 1), losses], 1)
    return [run.mean(0).round(5).tolist() for run in np.array_split(points, CURVE_POINTS) if len(run)]


def map_points(rows: Rows, graph: Graph) -> list[dict[str, Any]]:
    """A sample of nodes, labelled ones if there are any, on the first two principal axes of their unit vectors."""
    labels, names = graph.labels if graph.shape.labelled else None, graph.manifest["class_names"]
    count = graph.shape.labelled or graph.num_nodes
    nodes = (
        cpu.permute(torch.arange(min(MAP_NODES, count), dtype=torch.int32), count, Key.of(0))
        .long()
        .sort()
        .values.numpy()
    )
    nodes = nodes if labels is None else np.flatnonzero(labels >= 0)[nodes]
    vectors = unit_rows(rows(nodes))
    left, sizes, _ = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    places = np.pad((left * sizes)[:, :2].double().numpy(), [(0, 0), (0, max(0, 2 - len(sizes)))]).round(4)
    return [
        {
            "id": id_text(graph.ids(node, node + 1))[0].as_py(),
            "label": None if labels is None else names[labels[node]] if names else str(labels[node]),
            "at": at,
        }
        for node, at in zip(nodes.tolist(), places.tolist(), strict=True)
    ]
