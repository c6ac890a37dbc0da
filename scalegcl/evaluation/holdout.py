"""Held-out edges: which ones a run keeps back and why, and the graph without them.

Edges are held out for three ends. Link prediction is scored on a share of them, or on a file of the user's. Training
must not see those. And the check of training has a small sample of its own. A pair's ids decide whether it is drawn,
so it stays out as a graph grows.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import say
from scalegcl.base.settings import Settings
from scalegcl.graph.derived import derived
from scalegcl.graph.edge_rows import ROWS, ends_of, is_first, weighed
from scalegcl.graph.hashes import node_hashes, tickets
from scalegcl.graph.store import MANIFEST, Graph, Shape
from scalegcl.machine.host import Host
from scalegcl.storage.cache import Cache
from scalegcl.storage.checksums import content_of
from scalegcl.storage.location import Location
from scalegcl.storage.npy import raw, write_rows

CHUNK = 2**20
SCORED_SHARE = 0.1
MOST_SCORED_PAIRS = 20_000
CHECKED_SHARE = 0.03
MOST_CHECKED_PAIRS = 3000
LEAST_CHECKED_PAIRS = 100


def default_settings(asked: dict[str, Any], graph: Graph | None) -> dict[str, Any]:
    """A new run holds out the latest edges if they have times, and hides the user's test edges from training."""
    return {
        "train.holdout_by": "time" if graph and graph.has_times else "hash",
        "train.hidden_edges": asked.get("evaluate", {}).get("test_edges", ""),
    }


def automatic_share(settings: Settings, shape: Shape) -> float:
    """What `train.holdout=auto` stands for. Without labels, held-out edges are the only way to score a run."""
    has_classes = shape.labelled and shape.classes != 1
    if has_classes or not shape.edges or settings.evaluate.test_edges or not settings.evaluate.enabled:
        return 0.0
    return min(SCORED_SHARE, float(f"{2 * MOST_SCORED_PAIRS / shape.edges:.1g}"))


@dataclass(frozen=True)
class Selection:
    """Which edges to hold out. It is false if there are none."""

    share: float = 0.0
    by: str = "hash"  # or "time" or "check"
    file: str = ""  # of further edges

    def __bool__(self) -> bool:
        return bool(self.share or self.file)

    @classmethod
    def for_training(cls, settings: Settings) -> Self:
        """The edges that training must not see."""
        return cls(float(settings.train.holdout), settings.train.holdout_by, settings.train.hidden_edges)

    @classmethod
    def for_scoring(cls, settings: Settings) -> Self:
        """The edges that link prediction is scored on."""
        return cls(float(settings.train.holdout), settings.train.holdout_by, settings.evaluate.test_edges)

    @classmethod
    def for_check(cls, settings: Settings, graph: Graph) -> Self:
        """The edges that tell whether training helped. A small graph has none to spare."""
        edges = len(graph.indices) // 2
        share = min(CHECKED_SHARE, float(f"{MOST_CHECKED_PAIRS / max(edges, 1):.2g}"))
        if not settings.train.check or share * edges < LEAST_CHECKED_PAIRS:
            return cls()
        return cls(share, "check")

    def listed_pairs(self, graph: Graph, host: Host, warnings: list[str]) -> np.ndarray | None:
        """The file's edges as pairs of nodes, if there is a file."""
        if not self.file:
            return None
        from scalegcl.sources.tables.lookups import read_pairs  # It needs DuckDB.

        return read_pairs(graph, self.file, host, warnings)

    def file_digests(self) -> list[str] | None:
        """What identifies the file's content, if it is there."""
        if not self.file or not Location(self.file).exists():
            return None
        return content_of(Location(self.file))

    def usage(self, shape: Shape) -> int:
        """The RAM that drawing them takes: a hash for each node, the pairs and their copies, and a chunk of edges."""
        return 16 * shape.nodes + int(64 * self.share * shape.edges) + 48 * min(shape.edges, CHUNK)

    def is_cached(self, fingerprint: str) -> bool:
        """Whether the cache has that graph without the drawn edges."""
        return (_folder(fingerprint, self.share, self.by, None) / MANIFEST).exists()


@dataclass(frozen=True)
class Holdout:
    """Held-out edges, and the graph without them."""

    graph: Graph
    valid: np.ndarray  # pairs of nodes, in the order of their hashes
    test: np.ndarray
    key: str


def _tickets(hashes: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return tickets(hashes[first], hashes[second])


def _folder(fingerprint: str, share: float, by: str, given: np.ndarray | None) -> Path:
    listed = None
    if given is not None:
        listed = xxhash.xxh3_128_hexdigest(raw(given))
    return Cache.HOLDOUTS.entry("held out, with rows", fingerprint, share, by, listed)


def _at_random(graph: Graph, hashes: np.ndarray, share: float) -> list[np.ndarray]:
    adjacency = graph.adjacency
    held = [np.empty((0, 3))]
    for span in adjacency.spans(CHUNK):
        part = adjacency.rows(*span)
        v = part.edge_rows().numpy()
        u = part.indices.numpy()
        drawn = _tickets(hashes, v, u)
        out = (drawn < share) & (v < u)
        held.append(np.stack([drawn[out], v[out], u[out]], 1))
    pairs = np.concatenate(held)
    return [pairs[side, 1:].astype(np.int64) for side in (pairs[:, 0] < share / 2, pairs[:, 0] >= share / 2)]


def _by_pair(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Runs of whole pairs' rows, with where each pair starts and its first time, which may be NaN."""
    start = 0
    while start < len(rows):
        stop = min(start + CHUNK, len(rows))
        while stop < len(rows) and rows[stop]["pair"] == rows[stop - 1]["pair"]:
            stop += int((rows[stop : stop + CHUNK]["pair"] == rows[stop - 1]["pair"]).sum())
        chunk = np.asarray(rows[start:stop])
        start = stop
        firsts = np.flatnonzero(is_first(chunk))
        yield chunk, firsts, np.fmin.reduceat(chunk["time"], firsts)


def _latest(graph: Graph, hashes: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Choose the validation and the test pairs by time, and return them with the time of the cut.

    The test pairs were the last to be linked, and the validation pairs came just before. A hash breaks ties.
    """
    if not graph.has_times or graph.edge_rows is None:
        raise InputError(
            f"The edges of {graph.name} have no time. Prepare it with --time-column, or set train.holdout_by=hash."
        )
    held = np.empty((0, 3))
    timed = 0
    for rows, firsts, times in _by_pair(graph.edge_rows):
        pairs = np.stack([*ends_of(rows[firsts]), times], 1)[~np.isnan(times)]
        held = np.concatenate([held, pairs])
        timed += len(pairs)
        order = np.lexsort([_tickets(hashes, *held[:, :2].astype(np.int64).T), -held[:, 2]])
        held = held[order[: int(share * graph.shape.edges / 2)]]
    held = held[: int(share * timed)]
    test, valid = np.array_split(held[:, :2].astype(np.int64), 2)
    return valid, test, held[:, 2].min(initial=np.inf)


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


def _write_rows_before(graph: Graph, cut: float, held: np.ndarray, folder: Path) -> None:
    """Write the edges' rows as they stood at the cut, and the weights that they give, beside the reduced graph."""
    assert graph.edge_rows is not None
    held_keys = np.sort(held, axis=1) @ [2**32, 1]

    def earlier(all_rows: np.ndarray) -> Iterator[np.ndarray]:
        for rows, firsts, times in _by_pair(all_rows):
            # A pair that was first linked at the very time of the cut may have stayed in the graph.
            is_repeat = rows["time"] > np.repeat(times, np.diff(firsts, append=len(rows)))
            is_later = is_repeat & (rows["time"] >= cut)
            yield rows[~is_later & ~np.isin(rows["pair"], held_keys)]

    runs = earlier(graph.edge_rows)
    if graph.weights is not None:
        runs = weighed(runs, np.load(folder / "indptr.npy"), folder, graph.manifest.get("edge_tables", []))
    write_rows(folder / ROWS, runs, graph.edge_rows.dtype)


def hold_out(graph: Graph, share: float, by: str = "hash", given: np.ndarray | None = None) -> Holdout:
    """Draw the edges to hold out, and build the graph without them in the cache.

    Half of the share is for validation, and half for testing, unless the test pairs are `given`. `graph` is a store,
    not a model's view.
    """

    def build(work: Path) -> None:
        hashes = np.concatenate([node_hashes(graph, *span) for span in spans(graph.num_nodes, 2**20)])
        valid = test = np.empty((0, 2), np.int64)
        cut = np.inf
        if by == "check":  # Its sample has nothing to do with the evaluation's.
            hashes = ~hashes
            valid, test = _at_random(graph, hashes, share)
        elif share and by == "time":
            say(f"Holding out the latest {100 * share:.3g}% of the edges for link prediction")
            valid, test, cut = _latest(graph, hashes, share)
        elif share:
            say(f"Holding out {100 * share:.3g}% of the edges for link prediction")
            valid, test = _at_random(graph, hashes, share)
        if given is not None:
            valid = np.concatenate([valid, test])
            test = given
            valid = valid[~np.isin(valid @ [2**32, 1], given @ [2**32, 1])]
        for name, pairs in {"valid": valid, "test": test}.items():
            np.save(work / f"{name}.npy", pairs[_tickets(hashes, *pairs.T).argsort(kind="stable")])
        held = np.concatenate([valid, test])
        if graph.has_edges(held).any():
            _write_without(graph, held, work)
        if cut < np.inf:
            _write_rows_before(graph, cut, held, work)

    folder = _folder(graph.fingerprint, share, by, given)
    arrays = derived(folder, build)
    reduced = copy.copy(graph)
    if "indptr" in arrays:
        reduced.indptr = arrays["indptr"]
        reduced.indices = arrays["indices"]
        reduced.weights = arrays.get("weights")
        reduced.edge_rows = arrays.get("edge-rows", graph.edge_rows)
        reduced.fingerprint = folder.name
        reduced.stored = reduced
    return Holdout(reduced, np.array(arrays["valid"]), np.array(arrays["test"]), folder.name)
