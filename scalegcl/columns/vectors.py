"""Lists of numbers of one length, as typed lists or as NumPy, torch and Spark print them."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.columns.cells import GAP, is_list, is_numeric, is_text, matches
from scalegcl.columns.kind import DenseKind, Values
from scalegcl.columns.numbers import read_numbers
from scalegcl.graph.builder import check_sizes

FIRST_CELLS = 50
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_ANY_VECTOR = rf"^[(\[{{]?\s*{_NUMBER}([\s,;|]+{_NUMBER})+\s*[)\]}}]?$"
_BRACKETED = r"^\[[-+\d.eE,\s]+\]$"
_CALL = r"(?s)^[\w.]*(?:tensor|array|Tensor|DenseVector)\(\[+([^\]]*)\].*\)$"
_SCALAR = r"(?:np|numpy)\.\w+\(([^)]*)\)"
_SPARSE = r"^\((\d+),\s*(\[[\d,\s]*\]),\s*(\[[-+\d.eE,\s]*\])\)$"
_PRINTED = rf"{_CALL}|^\[{_SCALAR}|{_SPARSE}"
SPARK_FIELDS = ["type", "size", "indices", "values"]


def _filled_in(size: int, places: list[int], values: list[float]) -> list[float] | None:
    check_sizes("A sparse vector", 1, max(size, 1))
    if len(places) != len(values) or not all(0 <= place < size for place in places):
        return None
    row = np.zeros(size)
    row[places] = values
    return row.tolist()


def of_spark(cells: pa.Array) -> pa.Array:
    """Spark's vectors, which Parquet holds as structs, as lists. Any other cells stay as they are."""
    if not pa.types.is_struct(cells.type) or [field.name for field in cells.type] != SPARK_FIELDS:
        return cells
    if pc.struct_field(cells, "indices").null_count == len(cells):
        return pc.struct_field(cells, "values")

    def dense(row: Any) -> list[float] | None:
        if row is None or row["indices"] is None:
            return row and row["values"]
        return _filled_in(row["size"], row["indices"], row["values"])

    return pa.array(map(dense, cells.to_pylist()), pa.list_(pa.float64()))


def _of_sparse_text(cell: str | None) -> str | None:
    found = re.match(_SPARSE, cell or "")
    try:
        return str(_filled_in(*map(json.loads, found.groups())) or cell) if found else cell
    except ValueError:
        return cell


def _unwrapped(cells: pa.Array) -> pa.Array:
    """Printed vectors as plain ones in brackets."""
    if not matches(cells, r"\(").any():
        return cells
    if matches(cells, _SPARSE).any():
        cells = pa.array(map(_of_sparse_text, cells.to_pylist()), pa.string())
    return pc.replace_substring_regex(pc.replace_substring_regex(cells, _CALL, r"[\1]"), _SCALAR, r"\1")


def _lists(cells: pa.Array) -> pa.Array:
    """The cells as lists, with null for a gap."""
    if is_list(cells):
        return cells
    cells = cells.cast(pa.string())
    cells = _unwrapped(pc.if_else(matches(cells, GAP), None, cells))
    return pc.split_pattern_regex(pc.utf8_trim(cells, "[](){} \n"), r"[\s,;|]+")


class Vectors(DenseKind):
    """A list of numbers in each cell."""

    encoding = "vector"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.length = 0  # of the first
        self.is_even = True
        self.is_plain = False  # whether they are typed lists, or plain ones in square brackets
        self.is_printed = False
        self.has_fractions = False
        self.filled = 0
        self.matching = 0
        self.only_digits = 0

    def claims(self, cells: pa.Array) -> bool:
        """Whether the first cells are so plainly lists of numbers that no other kind need look at them."""
        if is_list(cells):
            self.is_plain |= is_numeric(cells.type.value_type)
        elif is_text(cells):
            first = cells[:FIRST_CELLS].fill_null("")
            filled = (~matches(first, GAP)).sum()
            self.is_plain |= bool(2 * matches(first, _BRACKETED).sum() > filled)
            self.is_printed |= bool(2 * matches(first, _PRINTED).sum() > filled)
        return self.is_plain or self.is_printed

    def look(self, cells: pa.Array) -> None:
        if is_text(cells):
            cells = cells.filter(~matches(cells.fill_null(""), GAP))
            self.filled += len(cells)
            if not (self.is_plain or self.is_printed):
                cells = cells.filter(matches(cells, _ANY_VECTOR))
            self.has_fractions |= bool(matches(cells, r"[.eE]").any())
            self.only_digits += int(matches(cells, r"^[\d ]+$").sum())
        elif is_list(cells) and is_numeric(cells.type.value_type):
            self.has_fractions |= not pa.types.is_integer(cells.type.value_type)
        else:
            return
        lengths = pc.list_value_length(_lists(cells)).drop_null().to_numpy()
        self.matching += len(lengths)
        self.length = self.length or int(lengths[:1].sum())
        self.is_even &= bool((lengths == self.length).all())

    @property
    def fits(self) -> bool:
        if self.is_plain or self.is_printed:  # Whole numbers in lists of several lengths name things.
            return bool(self.length) and (self.is_even or self.has_fractions)
        is_a_telephone_number = self.length <= 4 and self.only_digits == self.filled
        return 0 < self.matching == self.filled and self.is_even and not is_a_telephone_number

    @property
    def width(self) -> int:
        return self.length

    @property
    def wanted(self) -> str:  # type: ignore[override]
        """What a cell must be."""
        return f"a list of {self.length} finite numbers"

    def read(self, cells: pa.Array) -> Values:
        lists = _lists(cells)
        lengths = pc.list_value_length(lists).fill_null(-1).to_numpy()
        is_whole = lengths == self.length
        numbers, unreadable_numbers = read_numbers(lists.filter(is_whole).flatten(), ".")
        values = np.full((len(cells), self.length), np.nan)
        values[is_whole] = numbers.reshape(-1, self.length)
        unreadable = ~is_whole & (lengths >= 0)
        unreadable[is_whole] = unreadable_numbers.reshape(-1, self.length).any(1)
        return Values(values, unreadable)
