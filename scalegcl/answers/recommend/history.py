"""What a graph's edges say beside who is linked: how recent, how heavy and which way each one is."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.graph.derived import derived
from scalegcl.graph.directions import direction_weights
from scalegcl.graph.edge_rows import CHUNK_ROWS, ends_of, is_first
from scalegcl.graph.store import Graph
from scalegcl.storage.cache import Cache
from scalegcl.storage.npy import allocate

# A row's age is the share of all rows that are later, so no unit of time matters. It fades by e in these shares.
MEMORIES = (0.1, 0.02)
POPULAR_MEMORIES = (*MEMORIES, 0.004)  # A node has the rows to support a shorter one than an edge has.
REPEATING = 0.05  # the share of the rows that must repeat a pair
SAMPLED_TIMES = 2**16
FAINT = 0.01  # of a row. It keeps the logarithm of a recent count finite.


def _rows(graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The timed rows of the graph's edges, each one's two places in `indices`, and whether it is its pair's first."""
    assert graph.edge_rows is not None
    for start, stop in spans(len(graph.edge_rows), CHUNK_ROWS):
        rows = np.asarray(graph.edge_rows[max(start - 1, 0) : stop])
        firsts = is_first(rows)[start > 0 :]
        rows = rows[start > 0 :]
        pairs = np.stack(ends_of(rows), 1)
        places = np.stack([graph.places_of(pairs), graph.places_of(pairs[:, ::-1])])
        kept = (places[0] >= 0) & ~np.isnan(rows["time"])
        yield rows[kept], places[:, kept], firsts[kept]


def _add_recency(graph: Graph, strengths: np.ndarray, counts: np.ndarray, memories: list[float]) -> None:
    """Add up each edge's faded rows for these memories, and each node's faded rows and new links."""
    assert graph.edge_rows is not None
    sample = np.sort(graph.edge_rows["time"][:: len(graph.edge_rows) // SAMPLED_TIMES + 1])
    sample = sample[~np.isnan(sample)]
    for rows, places, firsts in _rows(graph):
        ages = 1 - np.searchsorted(sample, rows["time"], side="right") / max(len(sample), 1)
        of_edges = np.exp(-ages / np.array(memories)[:, None], dtype=np.float32)
        of_nodes = np.exp(-ages / np.array(POPULAR_MEMORIES)[:, None], dtype=np.float32)
        for side, nodes in enumerate(ends_of(rows)):
            for column, values in enumerate(of_edges):
                np.add.at(strengths[:, column], places[side], values)
            for column, values in enumerate([*of_nodes, *(of_nodes * firsts)]):
                np.add.at(counts[:, column], nodes, values)


def _sums(graph: Graph, values: np.ndarray) -> np.ndarray:
    """Each node's sum of a value for each of its edges."""
    sums = np.zeros(graph.num_nodes, np.float32)
    for start, stop in spans(graph.num_nodes, 2**16):
        offsets = graph.indptr[start : stop + 1]
        running = np.append(0, values[offsets[0] : offsets[-1]].cumsum(dtype=np.float64))
        sums[start:stop] = np.diff(running[offsets - offsets[0]])
    return sums


def _memories(graph: Graph) -> list[float]:
    """Where pairs repeat, an edge's number of rows counts too, which is a memory that never fades."""
    if not graph.has_times:
        return []
    counts = graph.manifest["counts"]
    if counts["duplicates"] > REPEATING * counts["edge_rows"]:
        return [*MEMORIES, np.inf]
    return list(MEMORIES)


def _other_strengths(graph: Graph) -> list[Callable[[slice], np.ndarray]]:
    """For some entries of `indices`: their weights, and their flags for each direction."""
    strengths: list[Callable[[slice], np.ndarray]] = []
    weights = graph.weights
    if weights is not None:
        some = weights[:: len(weights) // SAMPLED_TIMES + 1]
        usual = np.median(np.append(some[some > 0], 1).astype(np.float64))
        strengths.append(lambda entries: np.log1p(weights[entries] / usual))
    if graph.is_directed:
        strengths += [way.__getitem__ for way in direction_weights(graph)]
    return strengths


def _build(graph: Graph, work: Path) -> None:
    memories = _memories(graph)
    others = _other_strengths(graph)
    recent = 2 * len(POPULAR_MEMORIES) * graph.has_times
    strengths = allocate(work / "strengths.npy", (len(graph.indices), len(memories) + len(others)), np.float32)
    counts = allocate(work / "popularity.npy", (graph.num_nodes, 1 + recent + len(others)), np.float32)
    counts[:, 0] = np.diff(graph.indptr)
    if memories:
        _add_recency(graph, strengths, counts[:, 1:], memories)
    for start, stop in spans(len(graph.indices), 2**20):
        strengths[start:stop, : len(memories)] **= 0.5  # A walk takes three such edges.
        for column, strength in enumerate(others, len(memories)):
            strengths[start:stop, column] = strength(slice(start, stop))
    for number in range(len(others)):
        counts[:, 1 + recent + number] = _sums(graph, strengths[:, len(memories) + number])
    floors = np.repeat(np.array([1, FAINT, 1], np.float32), [1, recent, len(others)])
    for start, stop in spans(graph.num_nodes, 2**20):
        counts[start:stop] = np.log1p(counts[start:stop] / floors)


@dataclass(frozen=True)
class History:
    """A graph at one moment."""

    graph: Graph
    strengths: np.ndarray  # of each entry of `indices`: faded rows, weight, out and in, as far as the graph has them
    popularity: np.ndarray  # each node's log degree, then the logs of its recent rows and links, and of those sums

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """Compute it, or take it from the cache."""
        arrays = derived(Cache.FEATURES.entry("history", graph.fingerprint), lambda work: _build(graph, work))
        return cls(graph, np.asarray(arrays["strengths"]), np.asarray(arrays["popularity"]))

    @property
    def orders(self) -> list[int]:
        """The columns of `popularity` that are the popular and, with times, the recently and very recently popular."""
        return list(range(1 + len(MEMORIES) * self.graph.has_times))


def _row_counts(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The number of rows that each of some pairs has. Both are in the order of the pairs."""
    pairs = rows["pair"]
    near = np.array(pairs[bisect_left(pairs, keys[0]) : bisect_right(pairs, keys[-1])])
    return np.searchsorted(near, keys, side="right") - np.searchsorted(near, keys)


def repeated_pairs(later: Graph, earlier: Graph) -> np.ndarray:
    """The pairs that the earlier graph has, and that have more rows in the later one."""
    if not later.has_times:
        return np.empty((0, 2), np.int64)
    assert later.edge_rows is not None and earlier.edge_rows is not None
    repeated = [np.empty(0, np.int64)]
    for start, stop in spans(len(later.edge_rows), CHUNK_ROWS):
        keys = np.unique(later.edge_rows["pair"][start:stop])
        now, before = (_row_counts(rows, keys) for rows in (later.edge_rows, earlier.edge_rows))
        repeated.append(keys[(before > 0) & (before < now)])
    return np.stack(np.divmod(np.unique(np.concatenate(repeated)), 2**32), 1)
