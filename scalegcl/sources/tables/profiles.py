"""What a whole column holds, and so how it is best encoded. docs/own-graph.md gives the rules."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.sources.tables import cells as parse
from scalegcl.sources.tables.cells import DATES, FALSE, GAP, NUMBERS, TRUE, is_list, is_numeric, is_text, matches
from scalegcl.sources.tables.dialect import NEUTRAL_WORDS, words
from scalegcl.sources.tables.items import Sketch, items
from scalegcl.sources.tables.table import Chunk

WITH_UNITS, UNCLEAR_DATES = "numbers with units or symbols", "dates that may have the day or the month first"
_DECORATED = r"^[^\w\s]?\s?[-+−(]?\d[\d.,\s]*\)?\s?([^\w\s]|[A-Za-z]{1,3})?$"  # $5, 5 %, 5 kg
_PLAIN_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_VECTOR = rf"^[(\[{{]?\s*{_PLAIN_NUMBER}([\s,;|]+{_PLAIN_NUMBER})+\s*[)\]}}]?$"
_ID_WORDS = {"id", "ids", "uuid", "guid", "key", "index", "idx", "unnamed"}
_SPLIT_WORDS, _PART_WORDS = {"split", "mask", "fold"}, {"train", "val", "valid", "validation", "test"}
_CODE_WORDS = {"code", "type", "kind", "category", "cat", "zip", "zipcode", "postcode", "mcc", "country", "region"}
HEAVY_RATIO, MOST_CODES, ROWS_A_CODE = 8, 64, 10


@dataclass
class Profile:
    """A first look, which tells numbers from the rest."""

    counts: Counter[str] = field(default_factory=Counter)
    low: float = np.inf
    high: float = -np.inf
    total: float = 0
    length: int | None = None  # of its lists
    doubt: str | None = None  # the place of a value such as 1,234

    def _add_lists(self, cells: pa.Array) -> None:
        text = is_text(cells)
        lists = parse.number_lists(cells.filter(matches(cells, r"^\[")) if text else cells).drop_null()
        numeric = text or is_numeric(cells.type.value_type)
        self.counts["numbers" if numeric else "text"] += len(lists)
        self.length = len(lists[0]) if self.length is None and len(lists) else self.length
        self.counts["uneven"] += int((pc.list_value_length(lists).to_numpy() != self.length).sum())
        whole = not matches(cells, r"[.eE]").any() if text else pa.types.is_integer(cells.type.value_type)
        self.counts["fractions"] += not whole

    def add(self, chunk: Chunk, column: int) -> None:
        cells, counts = chunk.columns[column], self.counts
        text = is_text(cells)
        if is_list(cells) or (text and 2 * matches(cells[:50], r"^\[[-+\d.eE,\s]+\]$").sum() > len(cells[:50])):
            self._add_lists(cells)
            return
        if not text and not is_numeric(cells.type):
            counts["text"] += len(cells) - cells.null_count
            return
        if text and pc.any(pc.starts_with(cells, "0")).as_py():
            counts["codes"] += matches(cells, r"^0\d+$").sum()
        if (values := parse.floats(cells)) is not None:
            known, whole = int((~np.isnan(values)).sum()), int((values == np.round(values)).sum())
            counts["numbers"] += known
            counts["whole"] += whole
            counts["fractions"] += known - whole
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
            self.total += values.sum()
            if (
                text
                and not counts["."]
                and (values != np.round(values)).any()
                and not matches(cells, NUMBERS[","]).all()
            ):
                counts["."] += 1
            return
        point, comma = (matches(cells, pattern) for pattern in NUMBERS.values())
        point = point & ~matches(cells, r"^[+-]?(0|\d{4,}),")  # no grouping of thousands
        numbers = point | comma | matches(cells, TRUE) | matches(cells, FALSE)
        counts.update({"numbers": numbers.sum(), ".": (point & ~comma).sum(), ",": (comma & ~point).sum()})
        counts["fractions"] += (numbers & matches(cells, r"[.,]\d*[1-9]")).sum()
        counts["text"] += (~numbers & ~matches(cells.fill_null(""), GAP)).sum()
        counts["decorated"] += (~numbers & matches(cells, _DECORATED)).sum()
        if self.doubt is None and (either := point & comma & matches(cells, ",")).any():
            i = int(either.argmax())
            self.doubt = f"{chunk.at(i, column)}: {cells[i]}"

    @property
    def is_numeric(self) -> bool:
        return self.counts["numbers"] >= max(self.counts["text"], 1)

    @property
    def lists_items(self) -> bool:
        """Whole numbers in lists of several lengths name things. They are no vector."""
        return bool(self.counts["uneven"]) and not self.counts["fractions"]

    def _counts_up(self, rows: int) -> bool:
        return (
            self.counts["whole"] == rows == self.high - self.low + 1 and self.total == rows * (self.low + self.high) / 2
        )

    def why_not(self, name: str, rows: int) -> str | None:
        """The reason that this column is not a plain number. Released models depend on it, so it must not change."""
        named = words(name) or [""]
        if named[-1] in _ID_WORDS or named[0] in ("id", "unnamed") or not name or name.startswith("__index_level"):
            return "id-like"
        if named[-1] in _SPLIT_WORDS:
            return "a split"
        if not self.is_numeric:
            if 2 * self.counts["decorated"] > self.counts["text"]:
                return WITH_UNITS
            return "text" if self.counts["text"] else "empty"
        return "id-like" if self.counts["codes"] or (rows > 20 and self._counts_up(rows)) else None

    def is_misnamed(self, name: str, rows: int) -> bool:
        """Whether it measures something, although its name ends as an id's or a split's does: h_index, face_mask."""
        *rest, last = words(name) or [""]
        if not self.is_numeric or self.counts["codes"] or self._counts_up(rows) or name.startswith("__"):
            return False
        of_something = bool(set(rest) - NEUTRAL_WORDS - {"row"}) and not _PART_WORDS & set(rest)
        return last in ("index", "mask", "key", "fold") and bool(
            self.counts["fractions"] or (of_something and last in ("index", "mask"))
        )


@dataclass
class TextProfile:
    """A second look at a column that is not a plain number."""

    dates_only: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    lengths: set[int] = field(default_factory=set)  # of its lists of numbers
    sketches: dict[str, Sketch] = field(
        default_factory=lambda: {kind: Sketch() for kind in ("category", "list", "text")}
    )

    def add(self, cells: pa.Array) -> None:
        self.counts["rows"] += len(cells)
        if parse.is_time(cells):
            self.counts.update(dict.fromkeys(("filled", "date"), len(cells) - cells.null_count))
            return
        try:
            if is_list(cells) and not self.dates_only:
                self.sketches["list"].add(items(cells, "list").keys)
                self.counts.update(dict.fromkeys(("filled", "delimited"), len(cells) - cells.null_count))
            else:
                self._add_text(cells.cast(pa.string()).drop_null())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            self.counts["opaque"] += 1

    def _add_text(self, cells: pa.Array) -> None:
        counts, filled = self.counts, cells.filter(~matches(cells, GAP))
        counts["filled"] += len(filled)
        if len(dated := filled.filter(matches(filled, r"^\w{1,9}[-/. ]+\w{1,9}[-/., ]+\d"))):
            found = {order: parse.seconds(dated, order) for order in DATES}
            counts.update({order: int((~np.isnan(each)).sum()) for order, each in found.items()})
            counts["unclear"] += int((np.abs(found["day-first"] - found["month-first"]) > 0).sum())
        if self.dates_only or 10 * len(dated) > 9 * len(filled) > 0 and max(counts[order] for order in DATES):
            return
        vectors = filled.filter(matches(filled, _VECTOR))
        self.lengths |= set(pc.list_value_length(parse.number_lists(vectors)).unique().to_pylist())
        patterns = {"delimited": r"[|;]|^\[.*\]$", "commas": ",", "blanks": r"\s", "digits": r"^[\d ]+$"}
        patterns["parts"] = f"(?i)^({'|'.join(_PART_WORDS)})(ing)?$"
        counts.update(
            {"vectors": len(vectors)} | {name: int(matches(filled, each).sum()) for name, each in patterns.items()}
        )
        for kind, sketch in self.sketches.items():
            sketch.add(items(cells, kind).keys)

    def date_order(self) -> str | None:
        order = max(DATES, key=lambda order: self.counts[order])
        if 10 * self.counts[order] < 9 * max(self.counts["filled"], 1):
            return None
        tied = order != "date" and self.counts["day-first"] == self.counts["month-first"] and self.counts["unclear"]
        return UNCLEAR_DATES if tied else order

    @property
    def length(self) -> int | None:
        return next(iter(self.lengths)) if len(self.lengths) == 1 else None

    def verdict(self, why: str) -> tuple[str | None, str]:
        """An encoding, or else the reason for none. `why` is what the first look gave."""
        counts, filled = self.counts, self.counts["filled"]
        category, listed, text = self.sketches.values()
        if counts["opaque"]:
            return None, "neither text nor numbers"
        if not filled or counts["parts"] == filled:
            return None, "a split" if filled else "empty"
        if order := self.date_order():
            return (None, order) if order == UNCLEAR_DATES else (order, why)
        # A few groups of digits are more likely a telephone number.
        if counts["vectors"] == filled and self.length and (self.length > 4 or counts["digits"] < filled):
            return "vector", why
        delimited = 10 * counts["delimited"] >= filled and text.total <= 3 * listed.total
        if listed.shared and (
            delimited or (3 * counts["commas"] >= filled and text.total <= 2 * listed.total and why != WITH_UNITS)
        ):
            return "list", why
        if why == WITH_UNITS and counts["vectors"] < filled / 2:
            return None, why
        if category.distinct == 1 and category.total == counts["rows"]:
            return None, "the same on every node"
        if category.mostly_shared and text.total <= 6 * category.total:
            return "category", why
        if why != "id-like" and 4 * counts["blanks"] >= filled and text.shared:
            return "text", why
        return None, why if why == "id-like" else "text that the nodes do not share"


@dataclass
class Spread:
    """A numeric column's values, as they are staged."""

    sizes: np.ndarray = field(default_factory=lambda: np.zeros(2**11, np.int64))  # in eighths of an octave
    values: Sketch = field(default_factory=Sketch)
    whole: bool = True
    gaps: bool = False

    def add(self, values: np.ndarray) -> None:
        known = values[~np.isnan(values)]
        self.gaps |= len(known) < values.size
        if values.shape[1] > 1:
            return
        self.sizes += np.bincount(np.abs(known[known != 0]).view(np.uint32) >> 20, minlength=len(self.sizes))
        self.whole = self.whole and bool((known == known.round()).all())
        if self.whole:  # Multiplying by an odd number shuffles 32 bits.
            self.values.add(known.clip(-(2**31), 2**31).astype(np.int64) * 2654435761 & (2**32 - 1))

    def encoding(self, name: str, few_columns: bool) -> str:
        """A table of many small whole numbers holds counts. A few such columns may each be a code, or a count."""
        codes = self.values
        if self.whole and (words(name) or [""])[-1] in _CODE_WORDS and codes.distinct > 2 and codes.mostly_shared:
            return "category"
        running = self.sizes.cumsum()
        median, top = np.searchsorted(running, np.array([0.5, 0.99]) * running[-1])
        if running[-1] >= 20 and top - median >= 8 * np.log2(HEAVY_RATIO):
            return "amount"
        few = 2 < codes.distinct <= min(MOST_CODES, codes.total / ROWS_A_CODE)
        return "number and category" if self.whole and few and few_columns else "number"
