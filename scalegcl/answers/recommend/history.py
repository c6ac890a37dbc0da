"""What a graph's edges say beside who is linked: how recent, how heavy and which way each one is."""

from collections.abc import Iterator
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
SHORTEST_MEMORY = 0.004  # for popularity, which has the rows to support it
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


def _add_recency(graph: Graph, strengths: np.ndarray, counts: np.ndarray) -> None:
    """Add up each edge's and each node's faded rows, and each node's faded new links."""
    assert graph.edge_rows is not None
    sample = np.sort(graph.edge_rows["time"][:: len(graph.edge_rows) // SAMPLED_TIMES + 1])
    sample = sample[~np.isnan(sample)]
    for rows, places, firsts in _rows(graph):
        ages = 1 - np.searchsorted(sample, rows["time"], side="right") / max(len(sample), 1)
        faded = np.exp(-ages / np.array([*MEMORIES, SHORTEST_MEMORY])[:, None]).astype(np.float32)
        for side, nodes in enumerate(ends_of(rows)):
            for column, values in enumerate(faded[: len(MEMORIES)]):
                np.add.at(strengths[:, column], places[side], values)
            for column, values in enumerate([*faded, *(faded * firsts)]):
                np.add.at(counts[:, column], nodes, values)


def _sums(graph: Graph, values: np.ndarray) -> np.ndarray:
    """Each node's sum of a value for each of its edges."""
    sums = np.zeros(graph.num_nodes, np.float32)
    for start, stop in spans(graph.num_nodes, 2**16):
        offsets = graph.indptr[start : stop + 1]
        running = np.append(0, values[offsets[0] : offsets[-1]].cumsum(dtype=np.float64))
        sums[start:stop] = np.diff(running[offsets - offsets[0]])
    return sums


def _build(graph: Graph, work: Path) -> None:
    has_weights = graph.weights is not None
    timed = len(MEMORIES) * graph.has_times
    strengths = allocate(
        work / "strengths.npy", (len(graph.indices), timed + has_weights + 2 * graph.is_directed), np.float32
    )
    recent = 2 * (len(MEMORIES) + 1) * graph.has_times
    counts = allocate(work / "popularity.npy", (graph.num_nodes, 1 + recent + strengths.shape[1] - timed), np.float32)
    counts[:, 0] = np.diff(graph.indptr)
    if graph.has_times:
        _add_recency(graph, strengths, counts[:, 1:])
    chunks = [slice(*span) for span in spans(len(graph.indices), 2**20)]
    if graph.weights is not None:
        usual = max(float(np.median(graph.weights[:: len(graph.weights) // SAMPLED_TIMES + 1])), 1e-30)
        for chunk in chunks:
            strengths[chunk, timed] = np.log1p(graph.weights[chunk] / np.float64(usual))
    if graph.is_directed:
        ways = direction_weights(graph)
        for chunk in chunks:
            strengths[chunk, -2:] = ways[:, chunk].T
    for column in range(timed, strengths.shape[1]):
        counts[:, 1 + recent + column - timed] = _sums(graph, strengths[:, column])
    for chunk in chunks:
        strengths[chunk, :timed] **= 0.5  # A walk takes three such edges.
    floors = np.ones(counts.shape[1], np.float32)
    floors[1 : 1 + recent] = FAINT
    for start, stop in spans(graph.num_nodes, 2**20):
        counts[start:stop] = np.log1p(counts[start:stop] / floors)


@dataclass(frozen=True)
class History:
    """A graph at one moment."""

    graph: Graph
    strengths: np.ndarray  # of each entry of `indices`: recent, very recent, weight, out and in, if the graph has them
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


def repeated_pairs(later: Graph, earlier: Graph) -> np.ndarray:
    """The pairs that the earlier graph has, and that have a row in the later one which is after all of its rows."""
    cut = max((rows["time"].max(initial=-np.inf) for rows, _, _ in _rows(earlier)), default=-np.inf)
    keys = np.unique(np.concatenate([np.unique(rows["pair"][rows["time"] > cut]) for rows, _, _ in _rows(later)]))
    pairs = np.stack(np.divmod(keys, 2**32), 1)
    return pairs[earlier.has_edges(pairs)]
