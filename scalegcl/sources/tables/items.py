"""Cells as items: one category, the members of a list, or the words of a text. Only their hashes are kept."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.graph.hashes import id_hashes
from scalegcl.graph.sparse import SparseRows
from scalegcl.sources.tables.cells import is_list

SKETCHED = 4096


def _lists(cells: pa.Array, encoding: str) -> pa.Array:
    if is_list(cells):
        return cells
    if encoding == "text":
        return pc.split_pattern_regex(cells, r"[^\pL\pM\pN]+")
    # Arrays in NumPy's spelling have only blanks between their members.
    cells = pc.replace_substring_regex(cells, r"""(['"])\s+(['"])""", r"\1,\2")
    spaced = pc.match_substring_regex(cells, r"^\[?[-\d\s]+\]?$")
    cells = pc.if_else(spaced, pc.replace_substring_regex(cells, r"\s+", ","), cells)
    return pc.split_pattern_regex(pc.utf8_trim(cells, "[](){} "), "[|;,]")


def members(cells: pa.Array, encoding: str) -> tuple[np.ndarray, pa.Array]:
    """Each item's row, and its text. `cells` are text or lists."""
    rows = np.arange(len(cells))
    if encoding != "category" or is_list(cells):
        lists = _lists(cells, encoding)
        rows, cells = pc.list_parent_indices(lists).to_numpy(), lists.flatten().cast(pa.string())
    if encoding != "text":  # pandas writes whole numbers as 1.0 once one of them is missing.
        cells = pc.replace_substring_regex(pc.utf8_trim(cells, " \t\r\n'\""), r"^(-?\d+)[.,]0+$", r"\1")
    filled = pc.binary_length(cells).fill_null(0).to_numpy() > 0
    return rows[filled], cells.filter(filled)


def items(cells: pa.Array, encoding: str, field: int = 0) -> SparseRows:
    """How often each cell has each item, in any letter case, under the field's key."""
    rows, text = members(cells, encoding)
    hashes = (id_hashes(pc.utf8_lower(text)) >> np.uint64(32)).astype(np.int64)
    pairs, counts = np.unique(rows.astype(np.int64) << 32 | hashes, return_counts=True)
    return SparseRows.of(len(cells), pairs >> 32, pairs & (2**32 - 1) | field, counts)


@dataclass
class Sketch:
    """The counts of the smallest hashes, which are a sample of a column's items that no order of rows changes."""

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    total: int = 0

    def add(self, hashes: np.ndarray) -> None:
        self.total += len(hashes)
        hashes = hashes[hashes <= self.hashes[-1]] if len(self.hashes) == SKETCHED else hashes
        self.hashes, places = np.unique(np.concatenate([self.hashes, hashes]), return_inverse=True)
        self.counts = np.bincount(places, np.concatenate([self.counts, np.ones(len(hashes))]))[:SKETCHED]
        self.hashes = self.hashes[:SKETCHED]

    def _scaled(self, count: int) -> int:
        return int(count) if len(self.hashes) < SKETCHED else round(count * 2**32 / (self.hashes[-1] + 1))

    @property
    def distinct(self) -> int:
        return self._scaled(len(self.hashes))

    @property
    def shared(self) -> int:
        """The items that several nodes have."""
        return self._scaled((self.counts > 1).sum())

    @property
    def mostly_shared(self) -> bool:
        """Whether at least half of all that was added occurs again."""
        return self.total > 0 and 2 * self._scaled((self.counts == 1).sum()) <= self.total
