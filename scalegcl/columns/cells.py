"""Tests on a run of cells, which all kinds of column share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GAP = r"(?i)^(|na|n/a|#n/a|nan|nat|null|none|\\N|-|\?)$"
# Among numbers and dates these are gaps too. Among categories they are values.
NO_VALUE = rf"{GAP}|^(unknown|missing|n\.a\.|<na>|nil|\.|-+|[–—]|#(value!|div/0!|ref!|num!|nv)|0000-00-00.*)$"
TRUE = r"(?i)^(true|yes)$"
FALSE = r"(?i)^(false|no)$"


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Whether each cell has a match of the regular expression."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def has_value(cells: pa.Array) -> np.ndarray:
    """Whether each cell of text is meant to hold a number or a date."""
    return ~matches(cells.fill_null(""), NO_VALUE)


def is_text(cells: pa.Array) -> bool:
    """Whether their type is text."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def is_list(cells: pa.Array) -> bool:
    """Whether their type is a list."""
    return any(test(cells.type) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def is_time(cells: pa.Array) -> bool:
    """Whether their type is a date or a timestamp."""
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def is_numeric(kind: pa.DataType) -> bool:
    """Whether this type holds numbers, or true and false."""
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def floats(cells: pa.Array) -> np.ndarray | None:
    """The cells as numbers, if Arrow can read them all."""
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def as_text(cells: pa.Array) -> pa.Array | None:
    """The cells as text, if their type has a spelling."""
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
