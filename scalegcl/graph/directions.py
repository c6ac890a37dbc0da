"""What the directions of the edges say of a node: its degrees out and in, and their means along and against edges."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.graph.derived import derived
from scalegcl.graph.edge_rows import CHUNK_ROWS, ends_of
from scalegcl.graph.store import Graph
from scalegcl.kernels.jit import serial
from scalegcl.storage.cache import Cache
from scalegcl.storage.npy import allocate

# Two log degrees. Then their means over the targets and over the sources. Then the same means of those four.
DIRECTION_COLUMNS = 14
LEVELS = (0, 2), (2, 6)  # the columns that are averaged. Their means follow them.


def _edges(graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sources and the targets of the directed tables' distinct edges, less any that are held out."""
    assert graph.edge_rows is not None
    is_directed = np.array([bool(table["directed"]) for table in graph.manifest["edge_tables"]])
    for start, stop in spans(len(graph.edge_rows), CHUNK_ROWS):
        rows = np.asarray(graph.edge_rows[max(start - 1, 0) : stop])
        keys = rows[["pair", "table", "reversed"]]
        is_new = np.append(start == 0, keys[1:] != keys[:-1])
        rows = rows[is_new & is_directed[rows["table"]]]
        if len(graph.indices) < graph.shape.edges:
            rows = rows[graph.has_edges(np.stack(ends_of(rows), 1))]
        low, high = ends_of(rows)
        yield np.where(rows["reversed"], high, low), np.where(rows["reversed"], low, high)


@serial
def _add_means(
    columns: np.ndarray, degrees: np.ndarray, nodes: np.ndarray, others: np.ndarray, read: int, write: int, count: int
) -> None:
    for i in range(len(nodes)):
        for c in range(count):
            columns[nodes[i], write + c] += columns[others[i], read + c] / degrees[nodes[i]]


def direction_columns(graph: Graph) -> np.ndarray:
    """The columns of every node. The mean over no neighbours is 0."""

    def build(work: Path) -> None:
        columns = allocate(work / "directions.npy", (graph.num_nodes, DIRECTION_COLUMNS), np.float32)
        degrees = allocate(work / "degrees.npy", (2, graph.num_nodes), np.int32)
        for ends in _edges(graph):
            for way, nodes in enumerate(ends):
                np.add.at(degrees[way], nodes, np.int32(1))
        for start, stop in spans(graph.num_nodes, CHUNK_ROWS):
            columns[start:stop, :2] = np.log1p(degrees[:, start:stop].T)
        for read, write in LEVELS:
            count = write - read
            for sources, targets in _edges(graph):
                _add_means(columns, degrees[0], sources, targets, read, write, count)
                _add_means(columns, degrees[1], targets, sources, read, write + count, count)
        (work / "degrees.npy").unlink()

    return derived(Cache.FEATURES.entry("directions", graph.fingerprint), build)["directions"]


def direction_weights(graph: Graph) -> np.ndarray:
    """Two flags for each entry of `indices`: whether an edge leads from the row's node to it, and whether back."""

    def build(work: Path) -> None:
        weights = allocate(work / "ways.npy", (2, len(graph.indices)), np.float32)
        for sources, targets in _edges(graph):
            weights[0, graph.places_of(np.stack([sources, targets], 1))] = 1
            weights[1, graph.places_of(np.stack([targets, sources], 1))] = 1

    return derived(Cache.FEATURES.entry("ways", graph.fingerprint), build)["ways"]
