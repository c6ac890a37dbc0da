"""An order of the nodes in which neighbours come close together.

It serves within a pass of hops, and to choose seeds. Stores, ids, types, splits and exports know nothing of it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from scalegcl.base.parallel import ordered_map, spans
from scalegcl.graph.communities import communities
from scalegcl.graph.derived import derived
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.kernels.jit import Array
from scalegcl.kernels.mapped import as_tensor
from scalegcl.kernels.topology import Csr, Topology
from scalegcl.storage.cache import Cache
from scalegcl.storage.npy import write_rows

# A stored run's seeds depend on these.
LARGE = 4096
SMALL = 128
# The large ones grow with the graph, and the small ones cost time.
LEAST_COMMUNITIES = 64
SMALL_UP_TO_NODES = 2**22

BYTES_PER_NODE = 28  # while the order is found
ROWS_AT_ONCE = 2**13
THREADS = 2
WORTHWHILE = 0.25  # the share of the edges that must lie within communities


def _share_within(indptr: Array, indices: Array, labels: Array) -> float:
    edges = np.arange(0, len(indices), max(len(indices) >> 16, 1))
    return (labels[np.searchsorted(indptr, edges, "right") - 1] == labels[indices[edges]]).sum() / max(len(edges), 1)


def _folder(graph: Graph, together: bool, *what: object) -> Path:
    return Cache.ORDERS.entry(graph.fingerprint, *what, *(["together"] if together else []))


def _found(graph: Graph, together: bool = False) -> dict[str, Array]:
    """Large communities, and small ones within them."""

    def build(work: Path) -> None:
        edges = np.asarray(graph.indptr), np.asarray(graph.indices)
        large = communities(*edges, max(LARGE, graph.num_nodes // LEAST_COMMUNITIES), together=together)
        share = _share_within(*edges, large)
        np.save(work / "share.npy", [share])
        keys = large.astype(np.int64) << 32
        if share >= WORTHWHILE and graph.num_nodes <= SMALL_UP_TO_NODES:
            keys |= communities(*edges, SMALL, large)
        np.save(work / "order.npy", keys.argsort(kind="stable").astype(np.int32))

    return derived(_folder(graph, together), build)


def community_order(graph: Graph) -> Array:
    """The nodes, with each community's together."""
    return _found(graph)["order"]


@dataclass(frozen=True)
class Renumbered:
    """The edges, with each node's place in the order for its number. A row keeps its order, and so its sum's bits."""

    edges: Csr
    nodes: Tensor  # at each place
    places: Tensor  # of each node

    def topology(self, means: Topology) -> Topology:
        """The same matrix with the nodes renumbered."""
        assert means.right is None
        edges = self.edges
        return replace(
            means, indptr=edges.indptr, indices=edges.indices, weights=edges.weights, left=means.left[self.nodes]
        )


def _on_all_threads(graph: Graph) -> bool:
    return graph.num_nodes > SMALL_UP_TO_NODES  # The seeds' order, found on one thread, would cost what it saves.


def _edges_folder(graph: Graph) -> Path:
    return _folder(graph, _on_all_threads(graph), "edges", graph.weights is not None)


def bytes_to_renumber(graph: Graph) -> int:
    """What `renumbered` may still add to the cache: the edges, their rows' starts, the order and its inverse."""
    if (_edges_folder(graph) / MANIFEST).exists():
        return 0
    return graph.shape.edge_bytes + 16 * graph.num_nodes


def renumbered(graph: Graph) -> Renumbered | None:
    """The edges in the order by community, from the cache. None if the graph has no communities to speak of."""
    found = _found(graph, _on_all_threads(graph))
    indptr = np.asarray(graph.indptr)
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

    arrays = {name: as_tensor(array) for name, array in derived(_edges_folder(graph), build).items()}
    edges = Csr(arrays["indptr"], arrays["indices"], weights=arrays.get("weights"))
    return Renumbered(edges, as_tensor(order), arrays["places"])
