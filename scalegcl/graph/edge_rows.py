"""The rows of edge tables that say more than who is linked: their directions, weights, times and amounts."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.graph.sorting import Sorter
from scalegcl.graph.source import EdgeRows, RowChunk
from scalegcl.kernels.jit import serial
from scalegcl.machine.host import Host
from scalegcl.storage.manifests import EdgeTable
from scalegcl.storage.npy import allocate, write_rows

ROWS = "edge-rows.npy"
WEIGHTS = "weights.npy"
CHUNK_ROWS = 2**18
HEAVIEST = 1e30  # so that a hub's sum of weights stays within float32
# An undirected list has each pair once, or each pair both ways. Below this share, an exception may be a slip.
LEAST_MUTUAL = 0.01


def ends_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower node of each pair, and the higher."""
    return rows["pair"] >> 32, rows["pair"] & (2**32 - 1)


def is_first(rows: np.ndarray) -> np.ndarray:
    """Whether each row is its pair's first."""
    return np.diff(rows["pair"], prepend=-1) != 0


def _layout(given: EdgeRows) -> np.dtype:
    fields = [("pair", "i8"), ("table", "i2"), ("reversed", "?")]
    if given.weighted:
        fields += [("weight", "f4")]
    if any(table["time"] for table in given.tables):
        fields += [("time", "f8")]
    fields += [(f"value {i}", "f4") for i in range(max(len(table["numbers"]) for table in given.tables))]
    return np.dtype(fields)


def _records(chunk: RowChunk, dtype: np.dtype, directed: bool) -> np.ndarray:
    u, v = (end.astype(np.int64) for end in chunk.ends)
    rows = np.zeros(len(u), dtype)
    rows["pair"] = np.minimum(u, v) << 32 | np.maximum(u, v)
    rows["table"] = chunk.table
    rows["reversed"] = (u > v) & directed
    given = {"weight": chunk.weight, "time": chunk.time} | {f"value {i}": each for i, each in enumerate(chunk.numbers)}
    for name in (dtype.names or ())[3:]:
        if given.get(name) is None:
            rows[name] = 1 if name == "weight" else np.nan
        else:
            rows[name] = given[name]
    return rows[u != v]


def _sorted(rows: np.ndarray) -> np.ndarray:
    """Sort rows by every field, so that a table's order never matters. Rows that hold no value count once."""
    rows = rows.take(rows["pair"].argsort())
    repeated = ~is_first(rows)
    tied = repeated | np.roll(repeated, -1)
    ties = rows[tied]
    rows[tied] = ties.take(np.lexsort([ties[name] for name in reversed(rows.dtype.names or ())]))
    if len(rows.dtype.names or ()) > 3 or not len(rows):
        return rows
    return rows[np.concatenate([[True], rows[1:] != rows[:-1]])]


def _pair_weights(rows: np.ndarray, tables: Sequence[EdgeTable]) -> np.ndarray:
    firsts = np.flatnonzero(is_first(rows))
    sums = np.add.reduceat(rows["weight"].astype(np.float64), firsts)
    counts = np.diff(firsts, append=len(rows))
    one = rows[firsts]
    other = rows[firsts + counts - 1]
    # Once each way with one weight is how PyG stores an undirected edge.
    mirrored = (counts == 2) & (one["reversed"] != other["reversed"]) & (one["weight"] == other["weight"])
    mirrored &= ~np.isin(one["table"], [number for number, table in enumerate(tables) if table["directed"]])
    if sums.max() > HEAVIEST:
        raise InputError(f"An edge has the weight {sums.max():g}, and the limit is {HEAVIEST:g}. Use a larger unit.")
    return np.where(mirrored, one["weight"], sums)


@serial
def _place(low: np.ndarray, high: np.ndarray, weights: np.ndarray, cursors: np.ndarray, out: np.ndarray) -> None:
    """Pairs in their order reach each node's neighbours in theirs."""
    for i in range(len(low)):
        out[cursors[low[i]]] = out[cursors[high[i]]] = weights[i]
        cursors[low[i]] += 1
        cursors[high[i]] += 1


def weighed(
    runs: Iterator[np.ndarray], indptr: np.ndarray, folder: Path, tables: Sequence[EdgeTable]
) -> Iterator[np.ndarray]:
    """Pass on runs of whole pairs' rows, and write those pairs' weights in `folder`."""
    weights = allocate(folder / WEIGHTS, (int(indptr[-1]),), np.float32)
    cursors = np.array(indptr)
    for rows in runs:
        if len(rows):
            _place(*ends_of(rows[is_first(rows)]), _pair_weights(rows, tables), cursors, weights)
        yield rows


def _may_be_directed(duplicates: int, pairs: int) -> bool:
    return LEAST_MUTUAL * pairs <= duplicates != pairs


def write_edge_rows(given: EdgeRows, folder: Path, host: Host, duplicates: int, pairs: int) -> list[EdgeTable]:
    """Write the rows beside the CSR in `folder`. Return the tables that are kept, with their directions."""
    undecided = given.tables[0]["directed"] is None
    kept = any(table["directed"] or table["time"] or table["numbers"] for table in given.tables)
    if not pairs or not (kept or given.weighted or (undecided and _may_be_directed(duplicates, pairs))):
        return []
    sorter = Sorter(_layout(given), _sorted, folder, host)
    indptr = np.load(folder / "indptr.npy", mmap_mode="r")

    def chunks() -> Iterator[np.ndarray]:
        with track("Sorting edge rows", None, "rows") as meter:
            for chunk in given.chunks():
                directed = given.weighted or given.tables[chunk.table]["directed"] is not False
                rows = _records(chunk, sorter.dtype, directed)
                yield from (rows[start:stop] for start, stop in spans(len(rows), sorter.capacity))
                meter.advance(len(rows))

    runs = sorter.runs(chunks(), 0, len(indptr) << 32)
    if given.weighted:
        runs = weighed(runs, indptr, folder, given.tables)
    count = write_rows(folder / ROWS, runs, sorter.dtype)
    if undecided:
        kept = LEAST_MUTUAL <= count / pairs - 1 <= 1 - LEAST_MUTUAL
    if not kept:
        (folder / ROWS).unlink()
    if kept:
        return [table | {"directed": table["directed"] is not False} for table in given.tables]
    return []
