"""Numbers as people write them: with a decimal comma, grouped thousands, a currency, a percent sign or brackets."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.columns.cells import FALSE, TRUE, floats, has_value, is_numeric, is_text, matches
from scalegcl.columns.kind import DenseKind, Values

MARKS = ".", ","
LARGEST = float(np.finfo(np.float32).max)
EXACT_UP_TO = 2**24  # Above this, float32 merges whole numbers.
_GROUPING = " '’\u00a0\u202f"  # between thousands, beside the mark that is not the decimal one
_NUMBER = r"(?i)^[+-]?((\d+(G\d{3})*(D\d*)?|D\d+)(e[+-]?\d+)?|inf|infinity)$"
_PATTERNS = {
    ".": _NUMBER.replace("G", f"[,{_GROUPING}]").replace("D", r"\."),
    ",": _NUMBER.replace("G", f"[.{_GROUPING}]").replace("D", ","),
}
_BLANK = "[ \u00a0\u202f]"
_DECORATED = (
    rf"^[-+−–(]?{_BLANK}*(?P<before>[A-Z]{{0,3}}\p{{Sc}}|[A-Z]{{3}}{_BLANK})?{_BLANK}*[-−–(]?"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_GROUPING}]*\d)?(?:[eE][-+]?\d+)?)\)?"
    rf"(?P<after>{_BLANK}*(?:\p{{Sc}}|%)|{_BLANK}\pL{{1,3}}|[a-z]{{1,3}}|[KMB])?[-)]?$"
)
_NEGATIVE = r"^\D*[-−–]|-$|\(.*\)"


class Undecorated(NamedTuple):
    """Cells without their signs and units."""

    digits: pa.Array  # A cell that is no decorated number stays as it is.
    factors: np.ndarray
    units: pa.Array  # of the decorated cells alone


def _is_number(cells: pa.Array, mark: str) -> np.ndarray:
    other = "," if mark == "." else r"\."
    is_no_grouping = matches(cells, rf"^[+-]?(0|\d{{4,}}){other}")
    return matches(cells, _PATTERNS[mark]) & ~is_no_grouping


def _undecorated(cells: pa.Array) -> Undecorated:
    is_decorated = ~matches(cells, r"^[+-]?[\d.,]*$") & matches(cells, _DECORATED)
    is_decorated &= ~(_is_number(cells, ".") | _is_number(cells, ","))
    factors = np.ones(len(cells))
    decorated = cells.filter(is_decorated)
    digits, before, after = (
        pc.struct_field(pc.extract_regex(decorated, _DECORATED), name) for name in ("digits", "before", "after")
    )
    signs = np.where(matches(decorated, _NEGATIVE), -1, 1)
    factors[is_decorated] = signs / np.where(matches(after, "%"), 100, 1)
    units = pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))
    return Undecorated(pc.replace_with_mask(cells, is_decorated, digits), factors, units)


def read_numbers(cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The cells' values with NaN for a gap, and whether each holds something else."""
    values = floats(cells) if mark == "." or not is_text(cells) else None
    unreadable = np.zeros(len(cells), bool)
    if values is None:
        cells = cells.cast(pa.string()).fill_null("")
        digits, factors, _ = _undecorated(cells)
        is_number = _is_number(digits, mark)
        grouping = _GROUPING + ("," if mark == "." else ".")
        plain = pc.replace_substring_regex(digits.filter(is_number), rf"^\+|[{grouping}]", "")
        values = np.select([matches(cells, TRUE), matches(cells, FALSE)], [1.0, 0.0], np.nan)
        values[is_number] = floats(pc.replace_substring(plain, ",", "."))
        values *= factors
        unreadable = np.isnan(values) & has_value(cells)
    is_too_large = np.abs(values) > LARGEST
    if is_too_large.any():
        return np.where(is_too_large, np.nan, values), unreadable | is_too_large
    return values, unreadable


class Numbers(DenseKind):
    """A number in each cell, or true or false."""

    encoding = "number"
    wanted = "a finite number"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.mark = "."  # the decimal one, which the survey settles
        self.numbers = 0
        self.whole = 0
        self.others = 0  # the cells that are neither numbers nor gaps
        self.padded = 0  # those with leading zeros
        self.decorated = 0
        self.units: set[str] = set()
        self.low = np.inf
        self.high = -np.inf
        self.total = 0.0
        self.marks: Counter[str] = Counter()  # the cells that are numbers under only one decimal mark
        self.doubtful: int | None = None  # in the last cells seen, one such as 1,234

    def look(self, cells: pa.Array) -> None:
        self.doubtful = None
        if not is_text(cells) and not is_numeric(cells.type):
            self.others += len(cells) - cells.null_count
            return
        if is_text(cells) and pc.any(pc.starts_with(cells, "0")).as_py():
            self.padded += int(matches(cells, r"^0\d+$").sum())
        values = floats(cells)
        if values is None:
            values = self._look_at_text(cells.cast(pa.string()).fill_null(""))
        elif is_text(cells) and not self.marks["."]:
            has_fractions = (values != np.round(values)).any()
            self.marks["."] += bool(has_fractions and not _is_number(cells, ",").all())
        known = values[~np.isnan(values)]
        self.numbers += len(known)
        self.whole += int((known == np.round(known)).sum())
        self.low = known.min(initial=self.low)
        self.high = known.max(initial=self.high)
        self.total += known[np.isfinite(known)].sum()

    def _look_at_text(self, cells: pa.Array) -> np.ndarray:
        """Count what tells the decimal mark, and return the values under the likelier one."""
        filled = has_value(cells)
        might_be = filled & matches(cells, r"(?i)^.{0,6}\d|^(true|false|yes|no|[+-]?inf(inity)?)$")
        candidates = cells.filter(might_be)
        digits, _, units = _undecorated(candidates)
        point, comma = (_is_number(digits, mark) for mark in MARKS)
        self.marks.update({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})
        self.decorated += len(units)
        self.units |= set(units.unique()[:8].to_pylist()) - {""}
        either = point & comma & matches(digits, ",")
        if either.any():
            self.doubtful = int(np.flatnonzero(might_be)[either.argmax()])
        values = read_numbers(candidates, max(MARKS, key=self.marks.__getitem__))[0]
        self.others += int(filled.sum() - (point | comma | ~np.isnan(values)).sum())
        return values

    @property
    def fits(self) -> bool:
        return self.numbers >= max(self.others, 1)

    @property
    def has_fractions(self) -> bool:
        """Whether any number is not a whole one."""
        return self.whole < self.numbers

    @property
    def has_several_units(self) -> bool:
        """Whether its numbers cannot be compared: $5 and €5, or 950 and 1.2k."""
        has_letters = any(unit.isalpha() and not (unit.isupper() and len(unit) == 3) for unit in self.units)
        return len(self.units) > 1 or (has_letters and self.decorated < self.numbers)

    def counts_up(self, rows: int) -> bool:
        """Whether it numbers the rows, in any order."""
        is_a_range = self.whole == rows == self.high - self.low + 1
        return is_a_range and self.total == rows * (self.low + self.high) / 2

    def read(self, cells: pa.Array) -> Values:
        values, unreadable = read_numbers(cells, self.mark)
        return Values(values[:, None], unreadable)
