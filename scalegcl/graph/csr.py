"""Edges in chunks to a symmetric CSR without duplicates or self loops, sorted out of core."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.graph.sorting import Sorter, keys_at_once
from scalegcl.graph.source import EdgeChunk, Source
from scalegcl.machine.host import Host
from scalegcl.storage.npy import header, raw, write_rows


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys.sort()
    if len(keys):
        return keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    return keys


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
    nodes = source.num_nodes
    capacity = keys_at_once(host)
    counts = {"edge_rows": 0, "self_loops": 0, "isolated_nodes": nodes, "max_degree": 0}

    def both_directions() -> Iterator[np.ndarray]:
        with track("Reading edges", source.num_edges, "edges") as meter:
            for chunk in source.edges():
                for start, stop in spans(len(chunk[0]), capacity // 2):
                    u, v = (end[start:stop].astype(np.int64, copy=False) for end in chunk)
                    _check_range(source, (u, v), meter.done)
                    meter.advance(len(u))
                    is_edge = u != v
                    if not is_edge.all():
                        u = u[is_edge]
                        v = v[is_edge]
                    counts["self_loops"] += stop - start - len(u)
                    yield np.concatenate([u << 32 | v, v << 32 | u])
            counts["edge_rows"] = meter.done

    def neighbours(offsets: Any) -> Iterator[np.ndarray]:
        written = 0
        edges = 0
        last = 0

        def write_offsets(stop: int, keys: np.ndarray) -> None:
            nonlocal written, last
            for low, high in spans(stop - written, capacity):
                rows = np.arange(written + low, written + high) << 32
                indptr = edges + np.searchsorted(keys, rows)
                degrees = np.diff(indptr, prepend=last)
                last = indptr[-1]
                counts["isolated_nodes"] -= int(np.count_nonzero(degrees))
                counts["max_degree"] = max(counts["max_degree"], int(degrees.max()))
                offsets.write(raw(indptr))
            written = stop

        for keys in Sorter(np.dtype(np.int64), _distinct, folder, host).runs(both_directions(), 0, nodes << 32):
            write_offsets(int(keys[-1] >> 32) + 1, keys)
            edges += len(keys)
            yield keys.astype(np.int32)  # The low half of a key is the neighbour.
        write_offsets(nodes + 1, np.empty(0, np.int64))

    with (folder / "indptr.npy").open("wb") as offsets:
        offsets.write(header((nodes + 1,), np.int64))
        edges = write_rows(folder / "indices.npy", neighbours(offsets), np.int32)
    return counts | {"edges": edges, "duplicates": counts["edge_rows"] - counts["self_loops"] - edges // 2}
