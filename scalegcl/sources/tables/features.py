"""Features from a file of their own: .npy, sparse .npz, or JSON lists of active columns."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.sizes import require
from scalegcl.graph.builder import check_sizes
from scalegcl.sources.tables.columns import FeatureColumns
from scalegcl.sources.tables.keyed import NODE_SCHEMA, Keyed, stage_nodes
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location

JSON_GROWTH = 12  # from its text to Python's objects


@dataclass(frozen=True)
class Matrix:
    """Rows of features in their file's order. Without `keys`, the file does not say whose they are."""

    name: str
    shape: tuple[int, int]
    take: Callable[[np.ndarray], np.ndarray]
    keys: Keyed | None = None
    names: list[str] | None = None


def of_columns(keys: Keyed, columns: FeatureColumns | None) -> Matrix | None:
    if not columns or not columns.width or not keys.rows:
        return None
    values = np.memmap(keys.path.with_suffix(".values"), np.float32, "r", shape=(keys.rows, columns.width))
    return Matrix(keys.name, (keys.rows, columns.width), values.__getitem__, keys, columns.names)


def _of_array(file: Location, array: Any, fill: float | None) -> Matrix:
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(f"{file} must hold a nodes × columns array of numbers, not {array.shape} {array.dtype}.")
    check_sizes(str(file), *array.shape)

    def take(rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            block = np.array(array[rows] if isinstance(array, np.ndarray) else array[rows].toarray(), np.float32)
        block[np.isnan(block)] = np.nan if fill is None else fill
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            fix = "Mend it" + (", or add --fill-missing 0" if np.isnan(block[row, column]) else "")
            raise InputError(
                f"{file}, row {rows[row] + 1}, column {column + 1}: {block[row, column]} is not a finite number. {fix}."
            )
        return block

    return Matrix(str(file), array.shape, take)


def _read_array(file: Location, spec: Tables, work: Path, memory: int) -> Matrix:
    local = Location(work) / file.name if file.remote else file
    if file.remote:
        file.copy_to(local)
    try:
        if file.name.lower().endswith(".npy"):
            return _of_array(file, np.load(local.url, mmap_mode="r"), spec.fill_missing)
        from scipy import sparse

        with zipfile.ZipFile(local.url) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require(f"Reading {file}", 2 * size, memory, "RAM", "Raise --memory, or save the features as .npy")
        return _of_array(file, sparse.load_npz(local.url).tocsr(), spec.fill_missing)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        wanted = "an .npy of numbers, or an .npz from scipy.sparse.save_npz"
        raise InputError(f"{file} is truncated, or is not {wanted}: {first_line(error)}") from error


def _read_json(file: Location, spec: Tables, work: Path, memory: int) -> Matrix:
    require(f"Reading {file}", JSON_GROWTH * file.size(), memory, "RAM", "Raise --memory, or save the features as .npy")
    try:
        entries = json.loads(file.read_bytes(), object_pairs_hook=tuple)  # Pairs, so that a repeated id is seen.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {first_line(error)}.") from error
    if not isinstance(entries, tuple) or not entries:
        raise InputError(f'{file} must map each id to its active columns, as in {{"a": [0, 7], "b": [3]}}.')
    for number, (key, active) in enumerate(entries, 1):
        if not isinstance(active, list) or not all(type(column) is int and column >= 0 for column in active):
            raise InputError(
                f"{file}, entry {number} ({key}): {str(active)[:40]} is not a list of column numbers from 0."
            )
    needed = 1 + max(max(active, default=0) for _, active in entries)
    if (width := spec.feature_count or needed) < needed:
        raise InputError(f"{file} uses column {needed - 1}, beyond --feature-count {width}.")
    check_sizes(str(file), len(entries), width)

    def take(rows: np.ndarray) -> np.ndarray:
        block = np.zeros((len(rows), width), np.float32)
        for values, row in zip(block, rows.tolist(), strict=True):
            values[entries[row][1]] = 1
        return block

    count, keys = len(entries), Keyed(work / "features.parquet", str(file))
    ids, zeros = pa.array([key.strip() for key, _ in entries]), np.zeros(count, np.int8)
    keys.write(
        NODE_SCHEMA,
        [[ids, np.arange(count), pa.nulls(count, pa.string()), zeros, zeros.astype(np.int32), np.arange(count) + 1]],
    )
    return Matrix(str(file), (count, width), take, keys)


def read_features(spec: Tables, work: Path, memory: int) -> Matrix:
    assert spec.features is not None
    file = Location(spec.features)
    if file.name.lower().endswith((".npy", ".npz")):
        return _read_array(file, spec, work, memory)
    if file.name.lower().endswith(".json"):
        return _read_json(file, spec, work, memory)
    matrix = of_columns(*stage_nodes(spec.features, spec, work / "features.parquet", roles=False, features=True))
    if matrix is None:
        raise InputError(f"{file} has no numeric columns beside its ids. Name some with --feature-columns.")
    return matrix
