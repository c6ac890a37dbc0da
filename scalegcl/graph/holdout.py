"""A graph less the edges that link prediction holds out. A pair's ids decide, so it stays out as a graph grows."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.base.progress import say
from scalegcl.graph.derived import derived
from scalegcl.graph.hashes import node_hashes
from scalegcl.graph.store import Graph
from scalegcl.kernels.numba_code import draw, serial
from scalegcl.storage.formats import digest
from scalegcl.storage.location import cache_root
from scalegcl.storage.npy import write_rows

CHUNK = 2**20


@dataclass(frozen=True)
class Holdout:
    graph: Graph  # without the held-out edges
    valid: np.ndarray  # pairs of nodes, in the order of their hashes
    test: np.ndarray


@serial
def _tickets(hashes: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each pair, the same either way round."""
    out = np.empty(len(first))
    for i in range(len(out)):
        one, other = hashes[first[i]], hashes[second[i]]
        out[i] = (draw(draw(min(one, other), 0, 1) ^ max(one, other), 0, 2) >> np.uint64(11)) / 2.0**53
    return out


def root() -> Path:
    return cache_root() / "holdouts"


def key(fingerprint: str, share: float) -> str:
    return digest("holdout", fingerprint, share)


def _write_without(graph: Graph, lost: np.ndarray, folder: Path) -> None:
    """`lost` are places in the graph's indices, in ascending order."""
    offsets = (graph.indptr[start:stop] for start, stop in spans(len(graph.indptr), CHUNK))
    write_rows(folder / "indptr.npy", (each - np.searchsorted(lost, each) for each in offsets), np.int64)
    for name, values in {"indices": graph.indices, "weights": graph.weights}.items():
        if values is not None:
            kept = (
                np.delete(values[start:stop], lost[slice(*np.searchsorted(lost, [start, stop]))] - start)
                for start, stop in spans(len(values), CHUNK)
            )
            write_rows(folder / f"{name}.npy", kept, values.dtype)


def hold_out(graph: Graph, share: float) -> Holdout:
    """Half of the share is for validation, and half for testing. `graph` is a store, not a model's view."""

    def build(work: Path) -> None:
        say(f"Holding out {100 * share:.3g}% of the edges for link prediction")
        hashes = np.concatenate([node_hashes(graph, *span) for span in spans(graph.num_nodes, 2**20)])
        adjacency, held, lost = graph.adjacency, [np.empty((0, 3))], []
        for span in adjacency.spans(CHUNK):
            part = adjacency.rows(*span)
            v, u = part.edge_rows().numpy(), part.indices.numpy()
            tickets = _tickets(hashes, v, u)
            out = np.flatnonzero(tickets < share)
            lost.append(graph.indptr[span[0]] + out)
            held.append(np.stack([tickets[out], v[out], u[out]], 1)[v[out] < u[out]])
        pairs = np.concatenate(held)
        np.save(work / "pairs.npy", pairs[pairs[:, 0].argsort(kind="stable")])
        _write_without(graph, np.concatenate(lost), work)

    folder = root() / key(graph.fingerprint, share)
    arrays, reduced = derived(folder, build), copy.copy(graph)
    reduced.indptr, reduced.indices, reduced.weights = arrays["indptr"], arrays["indices"], arrays.get("weights")
    reduced.fingerprint, reduced.stored, pairs = folder.name, reduced, arrays["pairs"]
    valid, test = np.split(np.array(pairs[:, 1:], np.int64), [np.searchsorted(pairs[:, 0], share / 2)])
    return Holdout(reduced, valid, test)
