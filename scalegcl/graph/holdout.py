"""A graph less the edges that link prediction holds out. A pair's ids decide, so it stays out as a graph grows."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet, say
from scalegcl.graph.builder import staging
from scalegcl.graph.csr import write_csr
from scalegcl.graph.hashes import id_hashes
from scalegcl.graph.source import EdgeChunk, Source
from scalegcl.graph.store import MANIFEST, Graph
from scalegcl.kernels.numba_code import draw, serial
from scalegcl.machine.host import Host
from scalegcl.storage.checksums import checksum, require_whole
from scalegcl.storage.formats import digest
from scalegcl.storage.location import Location, cache_root
from scalegcl.storage.manifests import HOLDOUT

FILES = "indptr.npy", "indices.npy", "pairs.npy"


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


def hold_out(graph: Graph, share: float, host: Host) -> Holdout:
    """Half of the share is for validation, and half for testing."""
    folder = root() / key(graph.fingerprint, share)
    held: list[np.ndarray] = [np.empty((0, 3))]

    def kept() -> Iterator[EdgeChunk]:
        hashes = np.concatenate([id_hashes(graph.ids(*span)) for span in spans(graph.num_nodes, 2**20)])
        adjacency = graph.adjacency
        for span in adjacency.spans(2**20):
            part = adjacency.rows(*span)
            v, u = part.edge_rows().numpy(), part.indices.numpy()
            v, u = v[v < u], u[v < u]
            tickets = _tickets(hashes, v, u)
            held.append(np.stack([tickets, v, u], 1)[tickets < share])
            yield v[tickets >= share], u[tickets >= share]

    with staging(folder, HOLDOUT) as work:
        if not Location(folder / MANIFEST).exists():
            say(f"Holding out {100 * share:.3g}% of the edges for link prediction")
            with quiet():
                write_csr(Source(graph.name, graph.num_nodes, 0, kept, list), work, host)
            pairs = np.concatenate(held)
            np.save(work / "pairs.npy", pairs[pairs[:, 0].argsort()])
            for name in FILES:
                (work / name).replace(folder / name)
            HOLDOUT.write(
                Location(folder / MANIFEST), {"checksums": {name: checksum(Location(folder / name)) for name in FILES}}
            )

    checksums = (HOLDOUT.read(Location(folder / MANIFEST)) or {}).get("checksums", {})
    require_whole(Location(folder), checksums, FILES, "Remove its folder, which is only a cache")
    reduced, pairs = copy.copy(graph), np.load(folder / "pairs.npy")
    reduced.indptr, reduced.indices = (np.load(folder / name, mmap_mode="r") for name in ("indptr.npy", "indices.npy"))
    reduced.fingerprint = folder.name
    valid, test = np.split(pairs[:, 1:].astype(np.int64), [np.searchsorted(pairs[:, 0], share / 2)])
    return Holdout(reduced, valid, test)
