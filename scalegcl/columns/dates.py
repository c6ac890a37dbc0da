"""Dates and times, as seconds since 1970. Arrow reads ISO 8601, and dateutil every other spelling.

dateutil takes 50 µs for a value. So a cell is cut into its day, its clock and its zone, of which few are distinct.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from scalegcl.columns.cells import floats, has_value, is_text, is_time, matches
from scalegcl.columns.kind import DenseKind, Values
from scalegcl.columns.names import BIRTH_WORDS, words
from scalegcl.columns.numbers import Numbers, read_numbers

DAY = 86_400
ORDERS = "day-first", "month-first"
YEARS_AHEAD = 10  # A year of two digits is the latest that lies no further ahead than this. A birth never does.
EPOCH_RANGE = 6e8, 2.2e9  # from 1989 to 2039, in seconds
SERIAL_RANGE = 30_000, 60_000  # A spreadsheet counts the days since 1900. These are from 1982 to 2064.
SERIAL_OF_1970 = 25_569
# Hours east of UTC. Mail's standard gives the American ones, and the others have no second meaning.
ZONES = {"": 0, "z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2}
ZONES |= {"eest": 3, "msk": 3, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_MONTH = r"(\d\d?|[a-z]{3,9})"
_DAY_NUMBER = r"\d\d?(st|nd|rd|th)?"
_YEAR = r"(\d{4}|\d\d)"
_STARTS_WITH_A_DAY = (
    rf"(?i)^([a-z]{{3,9}},? )?(\d{{4}}[-/.]{_MONTH}[-/.]\d\d?|{_DAY_NUMBER}[-/. ]+{_MONTH}[-/., ]+{_YEAR}"
    rf"|{_MONTH}[-/ .]+{_DAY_NUMBER}([-/, ]+{_YEAR}| \d\d:.* \d{{4}}))($|[T ,]+(at )?\d\d?:\d\d)"
)
_PARTS = (
    r"(?i)^(?P<day>[^:]*?)(?:[T ,]+(?:at )?(?P<clock>\d\d?:\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]?(?P<half>[AP]\.?M\b\.?)? ?(?P<zone>.*?)(?P<year> \d{4})?)?$"
)
_COMPACT = r"^((?:19|20|99)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)Z?)?(?:\.0)?$"


class _Calendar(parser.parserinfo):
    def __init__(self, day_first: bool, latest_year: int) -> None:
        super().__init__(dayfirst=day_first)
        self.latest_year = latest_year

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if century_specified or year >= 100:
            return year
        return self.latest_year - (self.latest_year - year) % 100


_calendar = lru_cache(_Calendar)


@lru_cache(2**17)
def _day(text: str, order: str, latest_year: int) -> float:
    """When a day begins. dateutil would swap a day and a month that do not fit the order, so that is checked."""
    numeric = re.fullmatch(r"(?:\D+ )?(\d+)(\D+)(\d+)\W+\d+", text)
    is_year_first = bool(numeric and len(numeric[1]) == 4)
    is_day_first = not is_year_first and order == "day-first"
    calendar = _calendar(is_day_first, latest_year)
    try:
        day, again = (parser.parse(text, calendar, default=datetime(2000 + n, n, n)) for n in (1, 3))
    except (ValueError, OverflowError):
        return np.nan
    if day != again:  # A part was missing.
        return np.nan
    if numeric and day.month != int(numeric[3] if is_year_first or is_day_first else numeric[1]):
        return np.nan
    return day.replace(tzinfo=UTC).timestamp()


@lru_cache(2**13)
def _clock(text: str) -> float:
    try:
        time = parser.parse(text or "0:00")
    except ValueError:
        return np.nan
    return 3600 * time.hour + 60 * time.minute


def _offset(text: str) -> float:
    """Seconds east of UTC, for an offset or an abbreviation. A name in brackets after an offset adds nothing."""
    found = re.fullmatch(r"(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?(?: ?[(\[].*| [a-z]+)?", text.lower())
    if not found:
        return 3600 * ZONES.get(text.lower(), np.nan)
    return int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3] or 0))


def _each_distinct(cells: pa.Array, parse: Callable[[str], float]) -> np.ndarray:
    coded = cells.dictionary_encode()
    return np.array(list(map(parse, coded.dictionary.to_pylist())), float)[coded.indices.to_numpy()]


def _of_timestamps(cells: pa.Array) -> np.ndarray:
    micro = cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), safe=False)
    return micro.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6


def _of_iso(cells: pa.Array) -> np.ndarray | None:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return _of_timestamps(cells.cast(pa.timestamp("us", zone)))
    return None


def _in_utc(local: np.ndarray, zones: pa.Array) -> np.ndarray:
    seconds = local - _each_distinct(zones, _offset)
    for name in zones.filter(matches(zones, r"^\pL+/")).unique().to_pylist():  # such as Europe/Berlin
        own = pc.equal(zones, name).to_numpy(zero_copy_only=False) & ~np.isnan(local)
        naive = pa.array((local[own] * 1e6).round().astype("datetime64[us]"))
        with suppress(pa.ArrowInvalid):
            seconds[own] = _of_timestamps(pc.assume_timezone(naive, name, ambiguous="earliest", nonexistent="latest"))
    return seconds


def _of_spellings(cells: pa.Array, latest_year: int) -> dict[str, np.ndarray]:
    """The cells' times under each order of day and month. A time without a zone is taken as UTC."""
    is_dated = matches(cells, _STARTS_WITH_A_DAY) & ~matches(cells, "\n")
    found = pc.extract_regex(cells.filter(is_dated), _PARTS)
    part = {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}
    days = pc.binary_join_element_wise(part["day"], part["year"], "")
    clocks = _each_distinct(pc.binary_join_element_wise(part["clock"], part["half"], ""), _clock)
    clocks += floats(pc.binary_join_element_wise("0", pc.replace_substring(part["second"], ",", "."), ""))
    times = {}
    for order in ORDERS:
        local = _each_distinct(days, partial(_day, order=order, latest_year=latest_year)) + clocks
        times[order] = np.full(len(cells), np.nan)
        times[order][is_dated] = _in_utc(local, part["zone"])
    return times


class Dates(DenseKind):
    """A date or a time in each cell."""

    encoding = "date"
    wanted = "a date"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.latest_year = datetime.now(UTC).year + (0 if BIRTH_WORDS & set(words(name)) else YEARS_AHEAD)
        self.order = ORDERS[0]  # which the survey settles
        self.filled = 0
        self.read_as: Counter[str] = Counter()
        self.differing = 0  # the cells that are other dates under the other order

    def _times(self, cells: pa.Array) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The seconds under each order, and whether each cell holds anything."""
        if is_time(cells):
            seconds = _of_timestamps(cells)
            return dict.fromkeys(ORDERS, seconds), ~np.isnan(seconds)
        cells = cells.cast(pa.string())
        iso = _of_iso(pc.if_else(pc.equal(cells, ""), None, cells))
        if iso is not None:
            return dict.fromkeys(ORDERS, iso), ~np.isnan(iso)
        return _of_spellings(cells.fill_null(""), self.latest_year), has_value(cells)

    def look(self, cells: pa.Array) -> None:
        if not (is_text(cells) or is_time(cells)):
            return
        times, filled = self._times(cells)
        self.filled += int(filled.sum())
        self.read_as.update({order: int((~np.isnan(times[order])).sum()) for order in ORDERS})
        differ = np.abs(times["day-first"] - times["month-first"]) > 0
        if differ.any():  # Where nothing else tells, 03.04.2026 has its day first.
            self.differing += int((~matches(cells.filter(differ), r"^\d\d?\.")).sum())
        self.order = max(ORDERS, key=self.read_as.__getitem__)

    @property
    def fits(self) -> bool:
        return 2 * self.read_as[self.order] > self.filled

    @property
    def is_unclear(self) -> bool:
        """Whether nothing tells if the day or the month comes first."""
        return bool(self.differing) and self.read_as["day-first"] == self.read_as["month-first"]

    def read(self, cells: pa.Array) -> Values:
        times, filled = self._times(cells)
        return Values(times[self.order][:, None], filled & np.isnan(times[self.order]))


class CompactDates(Dates):
    """Dates that are written as one number, such as 20251107."""

    @staticmethod
    def may_be(numbers: Numbers) -> bool:
        """Whether a column of numbers has the size of such dates, with their times or without."""
        in_range = any(19e6 * unit < numbers.low <= numbers.high < 1e8 * unit for unit in (1, 1e6))
        return in_range and not numbers.has_fractions

    def _times(self, cells: pa.Array) -> tuple[dict[str, np.ndarray], np.ndarray]:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.int64(), safe=False)
        spelled = pc.replace_substring_regex(cells.cast(pa.string()), _COMPACT, r"\1-\2-\3 \4:\5:\6")
        return super()._times(pc.replace_substring(spelled, " ::", ""))

    def look(self, cells: pa.Array) -> None:
        times, filled = self._times(cells)
        self.filled += int(filled.sum())
        self.read_as[self.order] += int((~np.isnan(times[self.order])).sum())


class Epochs(DenseKind):
    """Times that are numbers already: seconds since 1970, a fraction of those, or a spreadsheet's days."""

    encoding = "date"
    wanted = "a time"

    def __init__(self, numbers: Numbers) -> None:
        super().__init__(numbers.name)
        self.numbers = numbers

    def look(self, cells: pa.Array) -> None:
        """Its column's `Numbers` have seen all that it needs."""

    def reach_from(self, lowest: float) -> bool:
        """Whether all numbers from this one up to the column's highest are times in one unit."""
        low, high = EPOCH_RANGE
        units = 1, 1e3, 1e6, 1e9
        return self.numbers.fits and any(low <= lowest / unit <= self.numbers.high / unit <= high for unit in units)

    @property
    def fits(self) -> bool:
        return self.reach_from(self.numbers.low)

    @property
    def are_spreadsheet_days(self) -> bool:
        """Whether they are dates that a spreadsheet has lost the format of."""
        low, high = SERIAL_RANGE
        return "date" in words(self.name) and low <= self.numbers.low <= self.numbers.high <= high

    def read(self, cells: pa.Array) -> Values:
        values, unreadable = read_numbers(cells, self.numbers.mark)
        if self.are_spreadsheet_days:
            return Values(((values - SERIAL_OF_1970) * DAY).round()[:, None], unreadable)
        units = 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], values)
        return Values((values / units)[:, None], unreadable)
