"""A graph less the edges that link prediction holds out. A pair's ids decide, so it stays out as a graph grows."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import say
from scalegcl.graph.derived import derived
from scalegcl.graph.edge_rows import ends_of, is_first
from scalegcl.graph.hashes import node_hashes, tickets
from scalegcl.graph.store import Graph
from scalegcl.storage.formats import digest
from scalegcl.storage.location import cache_root
from scalegcl.storage.npy import raw, write_rows

CHUNK = 2**20


@dataclass(frozen=True)
class Holdout:
    graph: Graph  # without the held-out edges
    valid: np.ndarray  # pairs of nodes, in the order of their hashes
    test: np.ndarray
    key: str


def _tickets(hashes: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return tickets(hashes[first], hashes[second])


def root() -> Path:
    return cache_root() / "holdouts"


def key(fingerprint: str, share: float, by: str = "hash", given: np.ndarray | None = None) -> str:
    listed = None if given is None else xxhash.xxh3_128_hexdigest(raw(given))
    return digest("held out", fingerprint, share, by, listed)


def _at_random(graph: Graph, hashes: np.ndarray, share: float) -> list[np.ndarray]:
    adjacency, held = graph.adjacency, [np.empty((0, 3))]
    for span in adjacency.spans(CHUNK):
        part = adjacency.rows(*span)
        v, u = part.edge_rows().numpy(), part.indices.numpy()
        drawn = _tickets(hashes, v, u)
        out = (drawn < share) & (v < u)
        held.append(np.stack([drawn[out], v[out], u[out]], 1))
    pairs = np.concatenate(held)
    return [pairs[side, 1:].astype(np.int64) for side in (pairs[:, 0] < share / 2, pairs[:, 0] >= share / 2)]


def _first_times(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Each pair's two nodes and its first time, if it has one."""
    start = 0
    while start < len(rows):
        stop = min(start + CHUNK, len(rows))
        while stop < len(rows) and rows[stop]["pair"] == rows[stop - 1]["pair"]:
            stop += int((rows[stop : stop + CHUNK]["pair"] == rows[stop - 1]["pair"]).sum())
        chunk, start = np.asarray(rows[start:stop]), stop
        firsts = np.flatnonzero(is_first(chunk))
        pairs = np.stack([*ends_of(chunk[firsts]), np.fmin.reduceat(chunk["time"], firsts)], 1)
        yield pairs[~np.isnan(pairs[:, 2])]


def _latest(graph: Graph, hashes: np.ndarray, share: float) -> list[np.ndarray]:
    """The test pairs were the last to be linked, and the validation pairs came just before. A hash breaks ties."""
    if not graph.has_times or graph.edge_rows is None:
        raise InputError(
            f"The edges of {graph.name} have no time. Prepare it with --time-column, or set train.holdout_by=hash."
        )
    held, timed = np.empty((0, 3)), 0
    for pairs in _first_times(graph.edge_rows):
        held, timed = np.concatenate([held, pairs]), timed + len(pairs)
        order = np.lexsort([_tickets(hashes, *held[:, :2].astype(np.int64).T), -held[:, 2]])
        held = held[order[: int(share * graph.shape.edges / 2)]]
    return np.array_split(held[: int(share * timed), :2].astype(np.int64), 2)[::-1]


def _write_without(graph: Graph, pairs: np.ndarray, folder: Path) -> None:
    lost = np.unique(graph.places_of(np.concatenate([pairs, pairs[:, ::-1]])))
    lost = lost[lost >= 0]
    offsets = (graph.indptr[start:stop] for start, stop in spans(len(graph.indptr), CHUNK))
    write_rows(folder / "indptr.npy", (each - np.searchsorted(lost, each) for each in offsets), np.int64)
    for name, values in {"indices": graph.indices, "weights": graph.weights}.items():
        if values is not None:
            kept = (
                np.delete(values[start:stop], lost[slice(*np.searchsorted(lost, [start, stop]))] - start)
                for start, stop in spans(len(values), CHUNK)
            )
            write_rows(folder / f"{name}.npy", kept, values.dtype)


def hold_out(graph: Graph, share: float, by: str = "hash", given: np.ndarray | None = None) -> Holdout:
    """Half of the share is for validation, and half for testing, unless the test pairs are `given`.

    `graph` is a store, not a model's view.
    """

    def build(work: Path) -> None:
        hashes = np.concatenate([node_hashes(graph, *span) for span in spans(graph.num_nodes, 2**20)])
        valid = test = np.empty((0, 2), np.int64)
        if by == "check":  # Its sample has nothing to do with the evaluation's.
            valid, test = _at_random(graph, hashes := ~hashes, share)
        elif share:
            say(f"Holding out {'the latest ' * (by == 'time')}{100 * share:.3g}% of the edges for link prediction")
            valid, test = (_latest if by == "time" else _at_random)(graph, hashes, share)
        if given is not None:
            valid, test = np.concatenate([valid, test]), given
            valid = valid[~np.isin(valid @ [2**32, 1], given @ [2**32, 1])]
        for name, pairs in {"valid": valid, "test": test}.items():
            np.save(work / f"{name}.npy", pairs[_tickets(hashes, *pairs.T).argsort(kind="stable")])
        if graph.has_edges(held := np.concatenate([valid, test])).any():
            _write_without(graph, held, work)

    folder = root() / key(graph.fingerprint, share, by, given)
    arrays, reduced = derived(folder, build), copy.copy(graph)
    if "indptr" in arrays:
        reduced.indptr, reduced.indices, reduced.weights = arrays["indptr"], arrays["indices"], arrays.get("weights")
        reduced.fingerprint, reduced.stored = folder.name, reduced
    return Holdout(reduced, np.array(arrays["valid"]), np.array(arrays["test"]), folder.name)
