"""Sparse rows as dense columns: one for each category, or the principal axes of many words' TF-IDF."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from scalegcl.graph.sparse import ITEM, SparseRows
from scalegcl.model.pca import principal_axes

MOST_KEYS = 2**17
VARIANCE = 16  # of all the compressed columns together, where a numeric column has 1


def vocabulary(rows: SparseRows, least: int) -> tuple[np.ndarray, np.ndarray]:
    """The commonest keys that at least so many rows have, in ascending order, and how many have each."""
    keys, counts = np.unique(rows.keys, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_KEYS, int((counts >= least).sum()))])
    return keys[kept], counts[kept]


@dataclass(frozen=True)
class Bag:
    """Turns sparse rows into dense columns. Unseen keys count for nothing. Without `axes`, each key is a column."""

    keys: np.ndarray
    rarity: np.ndarray | None = None
    axes: np.ndarray | None = None

    @classmethod
    def compressing(cls, sample: SparseRows, keys: np.ndarray, counts: np.ndarray, width: int) -> "Bag":
        """Fit a bag that shrinks these keys to `width` principal columns."""
        whole = cls(keys, np.log((1 + len(sample)) / counts).astype(np.float32))
        matrix = whole._matrix(sample)
        axes = principal_axes(matrix, width).numpy()
        variance = (matrix[:: max(1, len(sample) // 2**13)] @ axes).var(0).sum()
        return replace(whole, axes=(axes * np.sqrt(VARIANCE / max(variance, 1e-4))).astype(np.float16))

    @property
    def width(self) -> int:
        """The number of columns that it gives."""
        if self.axes is None:
            return len(self.keys)
        return self.axes.shape[1]

    @cached_property
    def _fields(self) -> np.ndarray:
        return np.unique(self.keys & ~ITEM, return_inverse=True)[1]

    @cached_property
    def _wide_axes(self) -> np.ndarray:
        assert self.axes is not None
        return self.axes.astype(np.float32)

    def _matrix(self, rows: SparseRows) -> Any:
        from scipy.sparse import csr_array

        columns = np.searchsorted(self.keys, rows.keys).clip(max=len(self.keys) - 1)
        known = self.keys[columns] == rows.keys
        owners = rows.rows()[known]
        columns = columns[known]
        values = rows.values[known]
        if self.rarity is not None:
            values = np.sign(values) * np.log1p(np.abs(values)) * self.rarity[columns]
            # Each of a table's columns gets length 1, so that a long abstract does not drown a short title.
            cells = owners * (self._fields[-1] + 1) + self._fields[columns]
            values = values / np.sqrt(np.bincount(cells, values**2) + 1e-30)[cells]
        indptr = np.searchsorted(owners, np.arange(len(rows) + 1))
        return csr_array((values.astype(np.float32), columns, indptr), shape=(len(rows), len(self.keys)))

    def encode(self, rows: SparseRows) -> np.ndarray:
        """The dense columns of these rows."""
        matrix = self._matrix(rows)
        if self.axes is None:
            return matrix.toarray()
        return matrix @ self._wide_axes
