"""Sparse rows: categories, words and the entries of sparse matrices, each under a key that names its column."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from scalegcl.storage.npy import header, raw

FILES = "sparse-indptr.npy", "sparse-keys.npy", "sparse-values.npy"
ITEM = 2**32 - 1  # the half of a key that holds a word's hash, or a matrix's column


def field_key(name: str) -> int:
    """The half of a key that names a table's column."""
    return zlib.crc32(name.encode(errors="surrogateescape")) >> 1 << 32


@dataclass(frozen=True)
class SparseRows:
    """Rows of keys and values, in compressed sparse row (CSR) form."""

    indptr: np.ndarray
    keys: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @classmethod
    def of(cls, count: int, rows: np.ndarray, keys: np.ndarray, values: np.ndarray) -> Self:
        """Build rows from entries that are in the order of their rows."""
        indptr = np.searchsorted(rows, np.arange(count + 1))
        return cls(indptr, keys.astype(np.int64, copy=False), values.astype(np.float32, copy=False))

    @classmethod
    def empty(cls, count: int) -> Self:
        """So many rows without entries."""
        return cls.of(count, *np.empty((3, 0)))

    @classmethod
    def beside(cls, count: int, parts: Sequence[Self]) -> Self:
        """Join the entries that several sets have for the same rows."""
        if len(parts) < 2:
            return parts[0] if parts else cls.empty(count)
        columns = zip(*((part.rows(), part.keys, part.values) for part in parts), strict=True)
        rows, keys, values = map(np.concatenate, columns)
        order = rows.argsort(kind="stable")
        return cls.of(count, rows[order], keys[order], values[order])

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Map a store's sparse files."""
        return cls(*(np.load(folder / name, mmap_mode="r") for name in FILES))

    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def are_of(self, name: str) -> np.ndarray:
        """Whether each entry belongs to the table's column that has this name."""
        return self.keys & ~ITEM == field_key(name)

    def take(self, rows: np.ndarray) -> "SparseRows":
        """These rows. Row -1 is an empty one."""
        starts = self.indptr[rows].astype(np.int64)
        lengths = np.where(rows < 0, 0, self.indptr[rows + 1] - starts)
        indptr = np.concatenate([[0], lengths.cumsum()])
        places = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return SparseRows(indptr, self.keys[places], self.values[places])


class SparseWriter:
    """Appends rows to the three files, which are whole once it is closed."""

    KINDS = np.int64, np.int64, np.float32

    def __init__(self, folder: Path) -> None:
        self.files = [(folder / name).open("wb") for name in FILES]
        self.rows = 0
        self.entries = 0
        self._write_headers()
        self.files[0].write(raw(np.zeros(1, np.int64)))

    def _write_headers(self) -> None:
        for file, size, kind in zip(self.files, (self.rows + 1, self.entries, self.entries), self.KINDS, strict=True):
            file.seek(0)
            file.write(header((size,), kind))

    def write(self, chunks: Iterable[SparseRows]) -> None:
        """Append these chunks of rows."""
        for chunk in chunks:
            arrays = self.entries + chunk.indptr[1:], chunk.keys, chunk.values
            for file, array, kind in zip(self.files, arrays, self.KINDS, strict=True):
                file.write(raw(array.astype(kind, copy=False)))
            self.rows += len(chunk)
            self.entries += len(chunk.keys)

    def close(self) -> None:
        """Finish the files."""
        self._write_headers()
        for file in self.files:
            file.close()
