"""Feature rows in chunks to features.npy, checked, with each column's statistics."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import ordered_map
from scalegcl.base.progress import track
from scalegcl.graph.source import Source
from scalegcl.kernels.jit import serial
from scalegcl.machine.host import Host
from scalegcl.storage.npy import write_rows

HALF_FROM_VALUES = 2**27
BLOCK_VALUES = 2**20  # Statistics are merged from blocks of a fixed size, so no budget changes their bytes.


class _NeedsSinglePrecision(Exception):
    pass


def stored_bytes(nodes: int, width: int) -> int:
    """The bytes that a feature value takes in a store of this size."""
    if nodes * width >= HALF_FROM_VALUES:
        return 2
    return 4


def _blocks(chunks: Iterable[np.ndarray], rows: int) -> Iterator[np.ndarray]:
    held: list[np.ndarray] = []
    for chunk in chunks:
        while len(chunk) >= (missing := rows - sum(map(len, held))):
            yield np.concatenate([*held, chunk[:missing]]) if held else chunk[:missing]
            held = []
            chunk = chunk[missing:]
        if len(chunk):
            held.append(chunk)
    if held:
        yield np.concatenate(held)


@serial
def _statistics(block: np.ndarray) -> np.ndarray:
    """Each column's mean, summed squared deviation, minimum and maximum."""
    rows, width = block.shape
    total = np.zeros(width)
    squares = np.zeros(width)
    origin = block[0].astype(np.float64)
    low = block[0].copy()
    high = block[0].copy()
    for i in range(rows):
        for c in range(width):
            step = block[i, c] - origin[c]
            total[c] += step
            squares[c] += step * step
        for c in range(width):
            low[c] = min(low[c], block[i, c])
            high[c] = max(high[c], block[i, c])
    out = np.empty((4, width))
    for c in range(width):
        out[0, c] = origin[c] + total[c] / rows
        out[1, c] = max(squares[c] - total[c] ** 2 / rows, 0)
        out[2, c] = low[c]
        out[3, c] = high[c]
    return out


def _halved(block: np.ndarray) -> np.ndarray:
    from scalegcl.kernels.mapped import as_tensor  # torch converts faster, which repays its import on a large graph.

    return as_tensor(block).half().numpy()


def _write(source: Source, path: Path, half: bool, threads: int) -> np.ndarray:
    width = source.num_features
    block_rows = max(1, BLOCK_VALUES // width)
    merged = np.zeros((4, width))
    merged[2] = np.inf
    merged[3] = -np.inf

    def convert(item: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            block = np.ascontiguousarray(item[1], np.float32)
        statistics = _statistics(block if source.is_plain else np.where(np.isnan(block), np.float32(0), block))
        if not np.isfinite(statistics).all():
            row, column = np.argwhere(~np.isfinite(block) if source.is_plain else np.isinf(block))[0]
            raise InputError(
                f"{source.feature_file}, row {item[0] * block_rows + row + 1}, column {column + 1}: the value "
                f"{item[1][row, column]} is NaN, infinite or beyond float32. Replace it with a finite number."
            )
        return _halved(block) if half else block, statistics

    def checked() -> Iterator[np.ndarray]:
        with track("Reading features", source.num_nodes, "rows") as meter:
            for block, new in ordered_map(convert, enumerate(_blocks(source.features(), block_rows)), threads):
                if half and np.abs(new[2:]).max() > np.finfo(np.float16).max:
                    raise _NeedsSinglePrecision
                step = new[0] - merged[0]
                share = len(block) / (meter.done + len(block))
                merged[0] += step * share
                merged[1] += new[1] + step**2 * meter.done * share
                merged[2], merged[3] = np.minimum(merged[2], new[2]), np.maximum(merged[3], new[3])
                meter.advance(len(block))
                yield block

    rows = write_rows(path, checked(), np.float16 if half else np.float32, (width,))
    check_row_count(source.feature_file, rows, source.num_nodes)
    merged[1] = np.sqrt(merged[1] / rows)
    # Half precision keeps 11 bits, and fewer near zero. It must leave a column's spread well resolved.
    blurred = (merged[1] > 0) & (merged[1] < np.maximum(np.abs(merged[0]) / 16, 1e-4))
    if half and blurred.any():
        raise _NeedsSinglePrecision
    return merged


def check_row_count(file: str, rows: int, expected: int) -> None:
    """Refuse a file that has another number of rows than expected."""
    if rows != expected:
        if rows < expected:
            cause = "It is truncated, or belongs"
        else:
            cause = "It belongs"
        raise InputError(f"{file} ends at row {rows}, but {expected} rows are expected. {cause} to another graph.")


def write_features(source: Source, folder: Path, host: Host) -> int:
    """Write features.npy and columns.npy, and return the bytes that a value takes."""
    if not source.num_features:
        np.save(folder / "features.npy", np.empty((source.num_nodes, 0), np.float32))
        np.save(folder / "columns.npy", np.empty((4, 0)))
        return 4
    half = source.is_plain and stored_bytes(source.num_nodes, source.num_features) == 2
    threads = max(1, min(host.threads, host.memory // (32 * BLOCK_VALUES)))
    try:
        statistics = _write(source, folder / "features.npy", half, threads)
    except _NeedsSinglePrecision:
        half = False
        statistics = _write(source, folder / "features.npy", half, threads)
    write_rows(folder / "columns.npy", [statistics], np.float64, (source.num_features,))
    return 2 if half else 4
