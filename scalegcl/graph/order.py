"""An order of the nodes in which neighbours come close together.

It serves within a pass of hops, and to choose seeds. Stores, ids, types, splits and exports know nothing of it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numba import prange
from torch import Tensor

from scalegcl.base.parallel import ordered_map, spans
from scalegcl.graph.derived import derived
from scalegcl.graph.store import Graph
from scalegcl.kernels.mapped import as_tensor
from scalegcl.kernels.numba_code import Array, parallel, uncounted
from scalegcl.kernels.topology import Csr, Topology
from scalegcl.kernels.vectors import prefetch_row
from scalegcl.storage.formats import digest
from scalegcl.storage.location import cache_root
from scalegcl.storage.npy import write_rows

# A stored run's seeds depend on these.
ROUNDS, VOTERS, LARGE, SMALL = 5, 16, 4096, 128
LEAST_COMMUNITIES, SMALL_UP_TO_NODES = 64, 2**22  # The large ones grow with the graph, and the small ones cost time.

ROUNDS_TOGETHER, MOST_AT_ONCE, TASKS = 7, 2**14, 64  # for the hops on a larger graph than that
BYTES_PER_NODE = 28  # while the order is found
ROWS_AT_ONCE, THREADS, NODES_AHEAD = 2**13, 2, 3
WORTHWHILE = 0.25  # the share of the edges that must lie within communities


@uncounted
def _voters(indptr: Array, v: int, turn: int) -> range:
    """Some of a node's edges, evenly spread, and others at each turn."""
    degree = indptr[v + 1] - indptr[v]
    stride = max(degree // VOTERS, 1)
    first = indptr[v] + turn * max(degree - stride * (VOTERS - 1) - 1, 0) // (ROUNDS - 1)
    return range(first, first + stride * min(degree, VOTERS), stride)


@uncounted
def _favourite(
    indptr: Array, indices: Array, cap: int, labels: Array, sizes: Array, votes: Array, v: int, turn: int
) -> int:
    """The commonest community with room among some of a node's neighbours.

    A node's row of `labels` has its community, and may have a larger one that it must stay within.
    """
    for edge in _voters(indptr, min(v + NODES_AHEAD, len(labels) - 1), turn):
        prefetch_row(labels, int(indices[edge]))
    own, count = labels[v, 0], 0
    for edge in _voters(indptr, v, turn):
        votes[count] = labels[indices[edge], 0]
        count += labels.shape[1] == 1 or labels[indices[edge], 1] == labels[v, 1]
    votes[count:] = -1
    best, most = own, 0
    for label in votes[:count]:
        same = np.int32(0)
        for other in range(VOTERS):  # A fixed length becomes two vector comparisons.
            same = np.int32(same + np.int32(votes[other] == label))
        support = 2 * same + (label == own)
        if support > most and (label == own or sizes[label] < cap):
            best, most = label, support
    return best


@uncounted
def _join(cap: int, labels: Array, sizes: Array, v: int, label: int) -> None:
    own = labels[v, 0]
    if own != label and sizes[label] < cap:
        sizes[own], sizes[label], labels[v, 0] = sizes[own] - 1, sizes[label] + 1, label


@uncounted
def _vote_in_turn(indptr: Array, indices: Array, cap: int, labels: Array, sizes: Array, votes: Array) -> None:
    """Label propagation: one after another, the nodes join their favourites."""
    for turn in range(ROUNDS):
        for v in range(len(labels)):
            _join(cap, labels, sizes, v, _favourite(indptr, indices, cap, labels, sizes, votes, v, turn))


@parallel
def _vote_together(indptr: Array, indices: Array, cap: int, labels: Array, sizes: Array, at_once: int) -> None:
    """The same on all threads. Many nodes choose before any of them joins, so the threads' number changes nothing."""
    chosen = np.empty(at_once, np.int32)
    for turn in range(ROUNDS_TOGETHER):
        for first in range(0, len(labels), at_once):
            count = min(at_once, len(labels) - first)
            for task in prange(TASKS):
                votes = np.empty(VOTERS + 1, np.int32)
                for i in range(count * task // TASKS, count * (task + 1) // TASKS):
                    chosen[i] = _favourite(indptr, indices, cap, labels, sizes, votes, first + i, turn % ROUNDS)
            for i in range(count):
                _join(cap, labels, sizes, first + i, chosen[i])


def _communities(indptr: Array, indices: Array, cap: int, within: Array | None = None, together: bool = False) -> Array:
    own = np.arange(len(indptr) - 1, dtype=np.int32)
    labels, sizes = own.reshape(-1, 1) if within is None else np.stack([own, within], 1), np.ones_like(own)
    if together:
        _vote_together(indptr, indices, cap, labels, sizes, min(len(own) // 256 + 1, MOST_AT_ONCE))
    else:
        _vote_in_turn(indptr, indices, cap, labels, sizes, np.empty(VOTERS + 1, np.int32))
    return labels[:, 0].copy()


def _share_within(indptr: Array, indices: Array, labels: Array) -> float:
    edges = np.arange(0, len(indices), max(len(indices) >> 16, 1))
    return (labels[np.searchsorted(indptr, edges, "right") - 1] == labels[indices[edges]]).sum() / max(len(edges), 1)


def _found(graph: Graph, together: bool = False) -> dict[str, Array]:
    """Large communities, and small ones within them."""

    def build(work: Path) -> None:
        edges = np.asarray(graph.indptr), np.asarray(graph.indices)
        large = _communities(*edges, max(LARGE, graph.num_nodes // LEAST_COMMUNITIES), together=together)
        np.save(work / "share.npy", [share := _share_within(*edges, large)])
        keys = large.astype(np.int64) << 32
        if share >= WORTHWHILE and graph.num_nodes <= SMALL_UP_TO_NODES:
            keys |= _communities(*edges, SMALL, large)
        np.save(work / "order.npy", keys.argsort(kind="stable").astype(np.int32))

    return derived(cache_root() / "orders" / digest(graph.fingerprint, *["together"] * together), build)


def community_order(graph: Graph) -> Array:
    return _found(graph)["order"]


@dataclass(frozen=True)
class Renumbered:
    """The edges, with each node's place in the order for its number. A row keeps its order, and so its sum's bits."""

    edges: Csr
    nodes: Tensor  # at each place
    places: Tensor  # of each node

    def topology(self, means: Topology) -> Topology:
        assert means.right is None
        edges = self.edges
        return replace(
            means, indptr=edges.indptr, indices=edges.indices, weights=edges.weights, left=means.left[self.nodes]
        )


def renumbered(graph: Graph) -> Renumbered | None:
    """A mapped copy, unless the graph has no communities to speak of."""
    together = graph.num_nodes > SMALL_UP_TO_NODES
    found, indptr = _found(graph, together), np.asarray(graph.indptr)
    if found["share"][0] < WORTHWHILE:
        return None
    order = np.asarray(found["order"])

    def in_order(values: Array, convert: Callable[[Array], Array] = np.asarray) -> Iterator[Array]:
        runs = (order[start:stop] for start, stop in spans(len(order), ROWS_AT_ONCE))
        return ordered_map(lambda nodes: convert(values[graph.edges_of(nodes)]), runs, THREADS)

    def build(work: Path) -> None:
        places = np.empty_like(order)
        places[order] = np.arange(len(order), dtype=np.int32)
        np.save(work / "places.npy", places)
        np.save(work / "indptr.npy", np.append(0, np.diff(indptr)[order].cumsum()))
        write_rows(work / "indices.npy", in_order(graph.indices, places.take), np.int32)
        if graph.weights is not None:
            write_rows(work / "weights.npy", in_order(graph.weights), graph.weights.dtype)

    folder = (
        cache_root()
        / "orders"
        / digest(graph.fingerprint, "edges", graph.weights is not None, *["together"] * together)
    )
    arrays = {name: as_tensor(array) for name, array in derived(folder, build).items()}
    edges = Csr(arrays["indptr"], arrays["indices"], weights=arrays.get("weights"))
    return Renumbered(edges, as_tensor(order), arrays["places"])
