"""Rows of features: a table's columns, or a file of their own."""

import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.sizes import human, require
from scalegcl.graph.builder import check_sizes
from scalegcl.graph.sparse import SparseRows, field_key
from scalegcl.sources.tables.columns import FeatureColumns
from scalegcl.sources.tables.keyed import NODE_SCHEMA, Keyed
from scalegcl.sources.tables.nodes import stage_nodes
from scalegcl.sources.tables.spec import Tables
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import Column

JSON_GROWTH = 12  # from its text to Python's objects
ROW_BYTES = 24  # of RAM, for a sparse matrix's row
ENTRY_BYTES = 64
SMALL_MEMBERS_BYTES = 2**16
MOST_PACKING = 100
MORE_RAM = "Raise --memory"
MOST_SPARSE_COLUMNS = 2**31 - 1


@dataclass(frozen=True)
class Matrix:
    """Rows of features in their file's order. Without `keys`, the file does not say whose they are."""

    name: str
    rows: int
    keys: Keyed | None = None
    columns: list[Column] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    dense: Callable[[np.ndarray], np.ndarray] | None = None
    fields: list[Column] = field(default_factory=list)
    sparse: Callable[[np.ndarray], SparseRows] | None = None
    entries: int = 0  # sparse ones


def of_columns(keys: Keyed, columns: FeatureColumns | None, kind: str | None) -> Matrix | None:
    if not columns or not (columns.width or columns.sparse) or not keys.rows:
        return None
    folder, shape = keys.path.with_suffix(""), (keys.rows, columns.width)
    dense = np.memmap(folder / "values", np.float32, "r", shape=shape).__getitem__ if columns.width else None
    items = SparseRows.read(folder)
    described = columns.columns(kind), columns.names, dense, columns.fields(kind)
    sparse = items.take if columns.sparse else None
    return Matrix(keys.name, keys.rows, keys if keys.id_columns else None, *described, sparse, len(items.keys))


@dataclass(frozen=True)
class FeatureFile:
    file: Location
    spec: Tables
    work: Path  # a folder of its own
    memory: int
    prefix: str  # of its columns' names

    def _column(self, encoding: str, width: int) -> Column:
        name = f"{self.prefix}features"
        return Column(name=name, encoding=encoding, width=width, type=self.spec.node_type, plain=not self.prefix)

    def _not_finite(self, row: int, column: int, value: float) -> InputError:
        fix = "Mend it" + (", or add --fill-missing 0" if np.isnan(value) else "")
        return InputError(f"{self.file}, row {row + 1}, column {column + 1}: {value} is not a finite number. {fix}.")

    def _check_array(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if len(shape) != 2 or dtype.kind not in "biuf":
            raise InputError(f"{self.file} must hold a nodes × columns array of numbers, not {shape} {dtype}.")

    def _dense(self, shape: tuple[int, int], rows_at: Callable[[np.ndarray], Any], keys: Keyed | None = None) -> Matrix:
        check_sizes(str(self.file), *shape)

        def take(rows: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                block = np.array(rows_at(rows), np.float32)
            if (bad := ~np.isfinite(block) if self.spec.fill_missing is None else np.isinf(block)).any():
                row, column = np.argwhere(bad)[0]
                raise self._not_finite(rows[row], column, block[row, column])
            block[np.isnan(block)] = self.spec.gap
            return block

        column = self._column("array", shape[1])
        column["plain"] &= self.spec.fill_missing != "median"
        names = [f"{column['name']}[{i}]" for i in range(shape[1])]
        return Matrix(str(self.file), shape[0], keys, [column], names, take)

    def _sparse(self, whole: SparseRows, width: int, keys: Keyed | None = None) -> Matrix:
        """`whole` has column numbers for keys."""
        from scipy.sparse import csr_array

        if width > MOST_SPARSE_COLUMNS:
            raise InputError(f"{self.file} has {width:,} columns. The limit is {MOST_SPARSE_COLUMNS:,}.")
        column = self._column("matrix", width)

        def canonical(rows: np.ndarray) -> Any:
            part = whole.take(rows)
            if len(part.keys) and not 0 <= part.keys.min() <= part.keys.max() < width:
                raise InputError(f"{self.file} is damaged: it has an entry beyond its {width} columns.")
            matrix = csr_array((part.values.astype(np.float64), part.keys, part.indptr), (len(rows), width))
            matrix.sum_duplicates()
            return matrix

        def take(rows: np.ndarray) -> SparseRows:
            matrix = canonical(rows)
            if self.spec.fill_missing is not None:
                matrix.data[np.isnan(matrix.data)] = 0
            if (bad := ~(np.abs(matrix.data) <= np.finfo(np.float32).max)).any():
                i = bad.argmax()
                raise self._not_finite(
                    rows[np.searchsorted(matrix.indptr, i, "right") - 1], matrix.indices[i], matrix.data[i]
                )
            matrix.eliminate_zeros()
            return SparseRows(
                matrix.indptr,
                matrix.indices.astype(np.int64) | field_key(column["name"]),
                matrix.data.astype(np.float32),
            )

        if self.spec.fill_missing not in (None, 0, "median"):  # A node that it lacks gets that in every column.
            return self._dense((len(whole), width), lambda rows: canonical(rows).toarray(), keys)
        check_sizes(str(self.file), len(whole), min(width, 1))
        return Matrix(str(self.file), len(whole), keys, fields=[column], sparse=take, entries=len(whole.keys))

    def _check_packing(self, unpacked: int) -> None:
        """Refuse an archive that unpacks to more than both the memory and what real data would."""
        if unpacked > max(self.memory, MOST_PACKING * self.file.size()):
            raise InputError(
                f"{self.file} unpacks to {human(unpacked)}, past the limit of {MOST_PACKING} times its size. "
                "Raise --memory to that, or save it with compressed=False."
            )

    def _npz(self, path: str) -> Matrix:
        """CSR is unpacked and mapped. SciPy converts any other layout in memory."""
        from scipy import sparse

        with zipfile.ZipFile(path) as archive:
            sizes = {member.filename.removesuffix(".npy"): member.file_size for member in archive.infolist()}
            if sizes["format"] + sizes["shape"] > SMALL_MEMBERS_BYTES:
                raise ValueError("its format or its shape is not one")
            with np.load(path) as arrays:
                layout = arrays["format"].item()
                shape = tuple(arrays["shape"].tolist())
            self._check_array(shape, np.dtype(float))
            require(f"Reading the {shape[0]:,} rows of {self.file}", ROW_BYTES * shape[0], self.memory, "RAM", MORE_RAM)
            unpacked = sum(sizes.values())
            if layout in ("csr", b"csr"):
                require(f"Reading {self.file}", 3 * sizes["indptr"], self.memory, "RAM", MORE_RAM)
                self._check_packing(unpacked)
                names = "indptr.npy", "indices.npy", "data.npy"
                parts = [np.load(archive.extract(name, self.work), mmap_mode="r") for name in names]
            else:
                require(f"Reading {self.file}", 2 * unpacked, self.memory, "RAM", "Raise --memory, or save it as CSR")
                matrix = sparse.load_npz(path).tocsr()
                parts = [matrix.indptr, matrix.indices, matrix.data]
        indptr, indices, data = parts
        self._check_array(shape, data.dtype)
        if (
            len(indptr) != shape[0] + 1
            or (np.diff(indptr, prepend=0) < 0).any()
            or indptr[-1] > min(len(indices), len(data))
        ):
            raise ValueError("its rows' offsets are out of order")
        longest = int(np.diff(indptr).max(initial=0))
        require(f"Reading the longest row of {self.file}", ENTRY_BYTES * longest, self.memory, "RAM", MORE_RAM)
        return self._sparse(SparseRows(*parts), shape[1])

    def _array(self) -> Matrix:
        local = Location(self.work) / self.file.name if self.file.remote else self.file
        if self.file.remote:
            self.file.copy_to(local)
        try:
            if self.file.name.lower().endswith(".npz"):
                return self._npz(local.url)
            array = np.load(local.url, mmap_mode="r")
            self._check_array(array.shape, array.dtype)
            return self._dense(array.shape, array.__getitem__)
        except (ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            wanted = "an .npy of numbers, or an .npz from scipy.sparse.save_npz"
            raise InputError(f"{self.file} is truncated, or is not {wanted}: {first_line(error)}") from error

    def _json(self) -> Matrix:
        file = self.file
        require(
            f"Reading {file}",
            JSON_GROWTH * file.size(),
            self.memory,
            "RAM",
            "Raise --memory, or save the features as .npz",
        )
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
        if (width := self.spec.feature_count or needed) < needed:
            raise InputError(f"{file} uses column {needed - 1}, beyond --feature-count {width}.")
        count, keys = len(entries), Keyed(self.work / "features.parquet", str(file))
        ids, zeros = pa.array([key.strip() for key, _ in entries]), np.zeros(count, np.int8)
        labels, positions = pa.nulls(count, pa.string()), np.arange(count)
        keys.write(NODE_SCHEMA, [[ids, positions, labels, zeros, zeros.astype(np.int32), positions + 1]])
        sets = [set(active) for _, active in entries] if width <= MOST_SPARSE_COLUMNS else []
        columns = np.fromiter(chain.from_iterable(sets), np.int64)
        return self._sparse(SparseRows(np.cumsum([0, *map(len, sets)]), columns, np.ones(len(columns))), width, keys)

    def read(self) -> Matrix:
        self.work.mkdir()
        if self.file.name.lower().endswith((".npy", ".npz")):
            return self._array()
        if self.file.name.lower().endswith(".json"):
            return self._json()
        staged = stage_nodes(
            str(self.file), self.spec, self.work / "features.parquet", is_node_table=False, prefix=self.prefix
        )
        if (matrix := of_columns(*staged, self.spec.node_type)) is None:
            raise InputError(f"{self.file} has no features beside its ids. Name some with --feature-columns.")
        return matrix
