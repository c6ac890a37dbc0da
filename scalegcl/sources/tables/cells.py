"""Cells as numbers and as times."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GAP = r"(?i)^(|na|n/a|#n/a|nan|nat|null|none|\\N|-|\?)$"
TRUE, FALSE = r"(?i)^(true|yes)$", r"(?i)^(false|no)$"
_NUMBER = r"(?i)^[+-]?((\d+(G\d{3})*(D\d*)?|D\d+)(e[+-]?\d+)?|inf|infinity)$"
_GROUPING = " '’\u00a0\u202f"  # between thousands, beside the mark that is not the decimal one
NUMBERS = {
    ".": _NUMBER.replace("G", f"[,{_GROUPING}]").replace("D", r"\."),
    ",": _NUMBER.replace("G", f"[.{_GROUPING}]").replace("D", ","),
}
_CLOCK = (
    r"(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?|[a-z]{3,9})", r"(?P<year>\d{4}|\d\d)"
# The encodings of dates, by the order of their parts.
DATES = {
    "date": rf"(?i)^(?P<year>\d{{4}})[-/.]{_MONTH}[-/.]{_DAY}{_CLOCK}",
    "day-first": rf"(?i)^{_DAY}[-/. ]+{_MONTH}[-/. ]+{_YEAR}{_CLOCK}",
    "month-first": rf"(?i)^{_MONTH}[-/ ]{_DAY}(?:[-/]|, ?| ){_YEAR}{_CLOCK}",
}
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
DAY = 86_400


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def is_list(cells: pa.Array) -> bool:
    return any(test(cells.type) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def is_time(cells: pa.Array) -> bool:
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def is_numeric(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def floats(cells: pa.Array) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def number_lists(cells: pa.Array) -> pa.Array:
    """A text table spells a list as [1, 2], [1 2], 1;2 and so on."""
    return cells if is_list(cells) else pc.split_pattern_regex(pc.utf8_trim(cells, "[](){} \n"), r"[\s,;|]+")


def numbers(cells: pa.Array, mark: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, with NaN for gaps and for text, and a mask of the text."""
    if (not is_text(cells) or mark == ".") and (values := floats(cells)) is not None:
        return values, None
    cells = cells.cast(pa.string()).fill_null("")
    number, true, false = (matches(cells, pattern) for pattern in (NUMBERS[mark], TRUE, FALSE))
    number = number & ~matches(cells, r"^[+-]?(0|\d{4,})" + ("," if mark == "." else r"\."))
    plain = pc.replace_substring_regex(cells.filter(number), f"^\\+|[{_GROUPING}{',' if mark == '.' else '.'}]", "")
    values = np.where(true, 1.0, np.where(false, 0.0, np.nan))
    values[number] = floats(pc.replace_substring(plain, ",", "."))
    return values, ~(number | true | false | matches(cells, GAP))


def _of_timestamps(cells: pa.Array) -> np.ndarray:
    micro = cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), safe=False)
    return micro.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6


def seconds(cells: pa.Array, order: str) -> np.ndarray:
    """Since 1970, with NaN for whatever is no date in that order. A time without a zone is taken as UTC."""
    if is_time(cells):
        return _of_timestamps(cells)
    try:
        return _of_timestamps(cells.cast(pa.timestamp("us")))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass  # Arrow reads ISO dates alone, and refuses a whole column for one gap.
    found = pc.extract_regex(cells.cast(pa.string()), DATES[order])
    parts = {field.name: pc.utf8_lower(pc.struct_field(found, field.name)).fill_null("") for field in found.type}

    def whole(name: str) -> Any:
        return floats(pc.if_else(matches(parts[name], r"^\d"), parts[name], "0"))

    named = pc.index_in(pc.utf8_slice_codeunits(parts["month"], 0, 3), pa.array(_MONTHS)).fill_null(-1).to_numpy()
    year, month, day = whole("year"), whole("month") + named + 1, whole("day")
    year = year + np.select([year < 69, year < 100], [2000, 1900], 0)
    first = (12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
    hour = np.where(matches(parts["half"], "m"), whole("hour") % 12 + 12 * matches(parts["half"], "p"), whole("hour"))
    zone = np.where(matches(parts["sign"], "-"), -60, 60) * (60 * whole("hours") + whole("minutes"))
    total = DAY * (first.astype(np.int64) + day - 1) + 3600 * hour + 60 * whole("minute") + whole("second") - zone
    return np.where((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31), total, np.nan)
