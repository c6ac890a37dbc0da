"""Edges in chunks to a symmetric CSR without duplicates or self loops, sorted out of core."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.base.progress import track
from scalegcl.graph.source import EdgeChunk, Source
from scalegcl.machine.host import Host
from scalegcl.storage.npy import header, raw, write_rows

BUCKETS = 128
BYTES_PER_KEY = 48  # the key, and the copies that sorting and splitting it make
MOST_KEYS = 2**24  # Larger runs sort no faster.


def keys_at_once(host: Host) -> int:
    return min(max(host.memory // (BYTES_PER_KEY * (host.threads + 2)), 256), MOST_KEYS)


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys.sort()
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])] if len(keys) else keys


def _sorted_distinct(
    chunks: Iterable[np.ndarray], low: int, high: int, folder: Path, capacity: int, threads: int
) -> Iterator[np.ndarray]:
    """The distinct keys, all in range(low, high), in order. A bucket that outgrows memory is dealt out again."""
    bounds = sorted({low + (high - low) * i // BUCKETS for i in range(BUCKETS + 1)})
    paths = [folder / f"{start}-{stop}.keys" for start, stop in zip(bounds, bounds[1:], strict=False)]
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for keys in ordered_map(_distinct, chunks, threads):
            for file, part in zip(files, np.split(keys, np.searchsorted(keys, bounds[1:-1])), strict=True):
                file.write(raw(part))

    def read(path: Path) -> Iterator[np.ndarray]:
        for start, stop in spans(path.stat().st_size // 8, capacity):
            yield np.fromfile(path, np.int64, stop - start, offset=8 * start)
        path.unlink()

    def finish(bucket: int) -> Iterable[np.ndarray]:
        path, start, stop = paths[bucket], bounds[bucket], bounds[bucket + 1]
        if stop - start == 1:
            return [keys[:1].copy() for keys in read(path)][:1]
        if path.stat().st_size // 8 > capacity:
            return _sorted_distinct(read(path), start, stop, folder, capacity, threads)
        return [_distinct(keys) for keys in read(path)]

    for runs in ordered_map(finish, range(len(paths)), threads):
        yield from runs


def _check_range(source: Source, ends: EdgeChunk, rows_before: int) -> None:
    if all(end.min() >= 0 and end.max() < source.num_nodes for end in ends):
        return
    pairs = np.stack(ends, axis=1)
    row, side = np.argwhere((pairs < 0) | (pairs >= source.num_nodes))[0]
    raise InputError(
        f"{source.edge_file}, row {rows_before + row + 1}: node id {pairs[row, side]} is out of range. "
        f"The graph has {source.num_nodes} nodes, so ids run from 0 to {source.num_nodes - 1}."
    )


def write_csr(source: Source, folder: Path, host: Host) -> dict[str, Any]:
    """Write indptr.npy and indices.npy, and return what was counted on the way."""
    nodes, capacity = source.num_nodes, keys_at_once(host)
    counts = {"edge_rows": 0, "self_loops": 0, "isolated_nodes": nodes, "max_degree": 0}

    def both_directions() -> Iterator[np.ndarray]:
        with track("Reading edges", source.num_edges, "edges") as meter:
            for chunk in source.edges():
                for start, stop in spans(len(chunk[0]), capacity // 2):
                    u, v = (end[start:stop].astype(np.int64, copy=False) for end in chunk)
                    _check_range(source, (u, v), meter.done)
                    meter.advance(len(u))
                    u, v = u[u != v], v[u != v]
                    counts["self_loops"] += stop - start - len(u)
                    yield np.concatenate([u << 32 | v, v << 32 | u])
            counts["edge_rows"] = meter.done

    def neighbours(offsets: Any) -> Iterator[np.ndarray]:
        written, edges, last = 0, 0, 0

        def write_offsets(stop: int, keys: np.ndarray) -> None:
            nonlocal written, last
            for low, high in spans(stop - written, capacity):
                rows = np.arange(written + low, written + high) << 32
                indptr = edges + np.searchsorted(keys, rows)
                degrees, last = np.diff(indptr, prepend=last), indptr[-1]
                counts["isolated_nodes"] -= int(np.count_nonzero(degrees))
                counts["max_degree"] = max(counts["max_degree"], int(degrees.max()))
                offsets.write(raw(indptr))
            written = stop

        for keys in _sorted_distinct(both_directions(), 0, nodes << 32, folder, capacity, host.threads):
            write_offsets(int(keys[-1] >> 32) + 1, keys)
            edges += len(keys)
            yield keys.astype(np.int32)  # The low half of a key is the neighbour.
        write_offsets(nodes + 1, np.empty(0, np.int64))

    with (folder / "indptr.npy").open("wb") as offsets:
        offsets.write(header((nodes + 1,), np.int64))
        edges = write_rows(folder / "indices.npy", neighbours(offsets), np.int32)
    return counts | {"edges": edges, "duplicates": counts["edge_rows"] - counts["self_loops"] - edges // 2}
