"""The columns of a node table as features: which of them are numbers, and their values."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.sources.tables.dialect import folded, words
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table

_GAP = r"(?i)^(|na|n/a|#n/a|nan|null|none|\\N|-|\?)$"
_TRUE, _FALSE = r"(?i)^(true|yes)$", r"(?i)^(false|no)$"
_NUMBER = r"(?i)^[+-]?((\d+(G\d{3})*(D\d*)?|D\d+)(e[+-]?\d+)?|inf|infinity)$"
_GROUPING = " '’\u00a0\u202f"  # between thousands, beside the mark that is not the decimal one
_DECORATED = r"^[^\w\s]?\s?[-+−(]?\d[\d.,\s]*\)?\s?([^\w\s]|[A-Za-z]{1,3})?$"  # $5, 5 %, 5 kg
_NUMBERS = {
    ".": _NUMBER.replace("G", f"[,{_GROUPING}]").replace("D", r"\."),
    ",": _NUMBER.replace("G", f"[.{_GROUPING}]").replace("D", ","),
}
WITH_UNITS = "numbers with units or symbols"
_ID_WORDS = {"id", "ids", "uuid", "guid", "key", "index", "idx", "unnamed"}
_SPLIT_WORDS = {"split", "mask", "fold"}


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def _is_list(cells: pa.Array) -> bool:
    return any(test(cells.type) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def _is_numeric(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    )


def _floats(cells: pa.Array) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _as_lists(cells: pa.Array) -> pa.Array:
    """A text table spells a list as [1, 2] or [1 2]."""
    return cells if _is_list(cells) else pc.split_pattern_regex(pc.utf8_trim(cells, "[] \n"), r"[\s,]+")


@dataclass
class Profile:
    """What a whole column holds."""

    counts: Counter[str] = field(default_factory=Counter)
    low: float = np.inf
    high: float = -np.inf
    total: float = 0
    length: int | None = None  # of its lists
    doubt: str | None = None  # the place of a value such as 1,234

    def add(self, chunk: Chunk, column: int) -> None:
        cells, counts = chunk.columns[column], self.counts
        text = _is_text(cells)
        if _is_list(cells) or (text and 2 * _matches(cells[:50], r"^\[[-+\d.eE,\s]+\]$").sum() > len(cells[:50])):
            lists = _as_lists(cells.filter(_matches(cells, r"^\[")) if text else cells).drop_null()
            numeric = text or _is_numeric(cells.type.value_type)
            counts["numbers" if numeric else "text"] += len(lists)
            self.length = len(lists[0]) if self.length is None and len(lists) else self.length
            return
        if not text and not _is_numeric(cells.type):
            counts["text"] += len(cells) - cells.null_count
            return
        if text:
            counts["codes"] += _matches(cells, r"^0\d+$").sum()
        if (values := _floats(cells)) is not None:
            counts["numbers"] += int((~np.isnan(values)).sum())
            counts["whole"] += int((values == np.round(values)).sum())
            self.low, self.high, self.total = (
                min(self.low, values.min()),
                max(self.high, values.max()),
                self.total + values.sum(),
            )
            if text and (values != np.round(values)).any() and not _matches(cells, _NUMBERS[","]).all():
                counts["."] += 1
            return
        point, comma = (_matches(cells, pattern) for pattern in _NUMBERS.values())
        point = point & ~_matches(cells, r"^[+-]?(0|\d{4,}),")  # no grouping of thousands
        numbers = point | comma | _matches(cells, _TRUE) | _matches(cells, _FALSE)
        counts.update({"numbers": numbers.sum(), ".": (point & ~comma).sum(), ",": (comma & ~point).sum()})
        counts["text"] += (~numbers & ~_matches(cells.fill_null(""), _GAP)).sum()
        counts["decorated"] += (~numbers & _matches(cells, _DECORATED)).sum()
        if self.doubt is None and (either := point & comma & _matches(cells, ",")).any():
            i = int(either.argmax())
            self.doubt = f"{chunk.at(i, column)}: {cells[i]}"

    def why_not(self, name: str, rows: int) -> str | None:
        """The reason that this column is not a feature, unless the user asks for it."""
        named = words(name) or [""]
        numbers_the_rows = self.counts["whole"] == rows > 20 and self.high - self.low + 1 == rows
        if named[-1] in _ID_WORDS or named[0] in ("id", "unnamed") or not name or name.startswith("__index_level"):
            return "id-like"
        if named[-1] in _SPLIT_WORDS:
            return "a split"
        if self.counts["numbers"] < self.counts["text"] or not self.counts["numbers"]:
            if 2 * self.counts["decorated"] > self.counts["text"]:
                return WITH_UNITS
            return "text" if self.counts["text"] else "empty"
        if self.counts["codes"] or (numbers_the_rows and self.total == rows * (self.low + self.high) / 2):
            return "id-like"
        return None


class FeatureColumns:
    def __init__(self, table: Table, spec: Tables, reserved: set[int]) -> None:
        """One pass over the table. The `reserved` columns never become features."""
        asked = [table.column(name, "--feature-columns") for name in spec.feature_columns]
        unwanted = {table.column(name, "--ignore-columns") for name in spec.ignore_columns}
        if taken := reserved.intersection(asked):
            column = min(taken)
            raise InputError(f"{table.names[column]} is the id, the label or the split, so it cannot be a feature too.")
        others = [column for column in range(len(table.names)) if column not in reserved]
        unwanted |= table.only_if_asked - set(asked)
        profiles, rows = {column: Profile() for column in asked or others if column not in unwanted}, 0
        for chunk in table.chunks(list(profiles)) if profiles else ():
            rows += len(chunk.rows)
            for column, profile in profiles.items():
                profile.add(chunk, column)

        self.ignored = {column: "not asked for" for column in others if column not in profiles}
        if not asked:
            reasons = {column: profile.why_not(table.names[column], rows) for column, profile in profiles.items()}
            self.ignored |= {column: reason for column, reason in reasons.items() if reason}
        self.used = {column: profile for column, profile in profiles.items() if column not in self.ignored}
        self.table, self.fill, self.decimal = table, spec.fill_missing, spec.decimal or self._decimal_mark()
        self.width = sum(1 if profile.length is None else profile.length for profile in self.used.values())

    def ends_with_classes(self) -> bool:
        """Whether the table's last column is the only feature that holds small whole numbers."""
        small = [
            column
            for column, each in self.used.items()
            if each.counts["whole"] == each.counts["numbers"] and each.low >= -1 and each.high < 1000
        ]
        return small == [len(self.table.names) - 1]

    def _decimal_mark(self) -> str:
        evidence = {mark: sum(profile.counts[mark] for profile in self.used.values()) for mark in _NUMBERS}
        doubt = next((profile.doubt for profile in self.used.values() if profile.doubt), None)
        if doubt and not any(evidence.values()):
            raise InputError(
                f"{doubt} may have a decimal comma or a thousands separator. Say which with --decimal , or --decimal ."
            )
        return max(evidence, key=lambda mark: evidence[mark])

    @property
    def names(self) -> list[str]:
        names = []
        for column, profile in self.used.items():
            name = folded(self.table.names[column])
            names += [name] if profile.length is None else [f"{name}[{i}]" for i in range(profile.length)]
        return names

    def _parse(self, cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The values, with NaN for gaps and for text, and a mask of the text."""
        if (not _is_text(cells) or mark == ".") and (values := _floats(cells)) is not None:
            return values, None
        cells = cells.cast(pa.string()).fill_null("")
        number, true, false = (_matches(cells, pattern) for pattern in (_NUMBERS[mark], _TRUE, _FALSE))
        number = number & ~_matches(cells, r"^[+-]?(0|\d{4,})" + ("," if mark == "." else r"\."))
        plain = pc.replace_substring_regex(cells.filter(number), f"^\\+|[{_GROUPING}{',' if mark == '.' else '.'}]", "")
        values = np.where(true, 1.0, np.where(false, 0.0, np.nan))
        values[number] = _floats(pc.replace_substring(plain, ",", "."))
        return values, ~(number | true | false | _matches(cells, _GAP))

    def _column(self, chunk: Chunk, column: int, length: int | None) -> np.ndarray:
        cells, name = chunk.columns[column], self.table.names[column]
        leave_out = f"leave the column out with --ignore-columns {name if self.table.has_header else column + 1}"
        if pa.types.is_nested(cells.type.value_type if _is_list(cells) else cells.type):
            raise InputError(
                f"{chunk.at(0, column)}: {cells.type} is not a number or a list of numbers. Convert it, or {leave_out}."
            )
        if length is None and not _is_numeric(cells.type):
            cells = chunk.text(column)
        if length is not None:
            lists = _as_lists(cells)
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            if (uneven := lengths != length).any():
                i = int(uneven.argmax())
                raise InputError(
                    f"{chunk.at(i, column)}: the list has {lengths[i]} values, not {length}. Mend it, or {leave_out}."
                )
            cells = lists.flatten()
        values, text = self._parse(cells, self.decimal if length is None else ".")
        huge = np.abs(values) > np.finfo(np.float32).max
        if (bad := huge if text is None else huge | text).any():
            i = int(bad.argmax())
            shown = re.sub(r"\s", " ", str(cells[i]))[:40]
            raise InputError(
                f"{chunk.at(i // (length or 1), column)}: {shown} is not a finite number. Mend it, or {leave_out}."
            )
        if self.fill is None and (gaps := np.isnan(values)).any():
            i = int(gaps.argmax())
            raise InputError(
                f"{chunk.at(i // (length or 1), column)}: a value is missing. Add --fill-missing 0, or {leave_out}."
            )
        return np.where(np.isnan(values), self.fill or 0, values).astype(np.float32).reshape(len(chunk.rows), -1)

    def values(self, chunk: Chunk) -> np.ndarray:
        return np.hstack([self._column(chunk, column, profile.length) for column, profile in self.used.items()])

    def describe(self) -> dict[str, Any]:
        ignored = {
            self.table.names[column] or f"column {column + 1}": why for column, why in sorted(self.ignored.items())
        }
        return {"features": [self.table.names[column] for column in self.used], "ignored": ignored}
