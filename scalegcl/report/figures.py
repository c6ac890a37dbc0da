"""What the charts need beyond metrics.json. A run keeps it, so a report can be made without the graph."""

from typing import Any

import numpy as np
import torch

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Rows, unit_rows
from scalegcl.inference.ranking import Ranking, with_selves
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key
from scalegcl.machine.device import CPU
from scalegcl.model.pca import principal_axes
from scalegcl.storage.ids import id_text, type_numbers

CURVE_POINTS = 300
SCATTER_NODES = 1500
EXAMPLES = 5
EXAMPLE_NEIGHBOURS = 5
EXAMPLES_UP_TO_VALUES = 2**29  # nodes × width
VALUES_AT_ONCE = 2**20


def loss_curve(losses: np.ndarray, short_every: int = 0) -> list[list[float]]:
    """(step, loss), as means over chunks of steps if there are many.

    With `short_every`, each step that is a multiple of it had a short batch, whose loss is not comparable.
    """
    points = np.stack([np.arange(1, len(losses) + 1), losses], 1)
    if short_every > 1:
        points = points[points[:, 0] % short_every > 0]
    return [chunk.mean(0).round(5).tolist() for chunk in np.array_split(points, CURVE_POINTS) if len(chunk)]


def _scatter_nodes(graph: Graph) -> np.ndarray:
    """A sample of the nodes, of the labelled ones if there are any."""
    count = graph.shape.labelled or graph.num_nodes
    # The start of a fixed random permutation is a sample without repeats.
    first = torch.arange(min(SCATTER_NODES, count), dtype=torch.int32)
    places = np.sort(cpu.permute(first, count, Key.of(0)).long().numpy())
    if graph.shape.labelled:
        return graph.labelled_nodes()[places]
    return places


def has_examples(nodes: int, width: int) -> bool:
    """Whether the export is small enough to be searched for the report's examples."""
    return nodes * width <= EXAMPLES_UP_TO_VALUES


def needed_nodes(graph: Graph, width: int) -> np.ndarray:
    """The nodes whose vectors the scores and the report need."""
    if has_examples(graph.num_nodes, width):
        return np.arange(graph.num_nodes)
    if graph.shape.labelled:
        return graph.labelled_nodes()
    return _scatter_nodes(graph)


def _id_of(graph: Graph, node: int) -> str:
    return id_text(graph.ids(node, node + 1))[0].as_py()


def _label_of(graph: Graph, node: int) -> str | None:
    """The node's class, or else its type."""
    if graph.labels is None or not graph.shape.labelled:
        return graph.kinds[int(type_numbers(graph.types, np.array([node]))[0])]
    names = graph.manifest["class_names"]
    return names[graph.labels[node]] if names else str(graph.labels[node])


def examples(rows: Rows, graph: Graph, width: int) -> list[dict[str, Any]]:
    """A few nodes, each with the most similar ones of its type."""
    if not has_examples(graph.num_nodes, width):
        return []
    first, last = graph.range_of(graph.labelled_type or graph.kinds[0])
    nodes = np.unique(np.random.default_rng(0).integers(first, last, EXAMPLES))
    barred = with_selves(nodes)  # A node is not its own neighbour.
    ranking = Ranking(unit_rows(rows(nodes)), EXAMPLE_NEIGHBOURS, barred, CPU)
    for start, stop in spans(last - first, max(1, VALUES_AT_ONCE // width)):
        ranking.offer(first + start, unit_rows(rows(first + np.arange(start, stop))))
    _, lists = ranking.result()
    return [
        {"id": _id_of(graph, node), "nearest": [_id_of(graph, other) for other in nearest if other >= 0]}
        for node, nearest in zip(nodes.tolist(), lists.tolist(), strict=True)
    ]


def scatter_points(rows: Rows, graph: Graph) -> list[dict[str, Any]]:
    """A sample of nodes on the first two principal axes of their unit vectors."""
    nodes = _scatter_nodes(graph)
    vectors = unit_rows(rows(nodes))
    vectors -= vectors.mean(0)
    places = (vectors @ principal_axes(vectors, 2)).double().numpy()
    places = np.pad(places, [(0, 0), (0, 2 - places.shape[1])]).round(4)
    return [
        {"id": _id_of(graph, node), "label": _label_of(graph, node), "at": at}
        for node, at in zip(nodes.tolist(), places.tolist(), strict=True)
    ]
