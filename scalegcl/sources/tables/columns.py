"""The columns of a node table as features: how each is encoded, and its values."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError, suggestion
from scalegcl.graph.sparse import SparseRows, field_key
from scalegcl.sources.tables import cells as parse
from scalegcl.sources.tables.cells import DATES, DAY, NUMBERS
from scalegcl.sources.tables.dialect import folded
from scalegcl.sources.tables.ends import is_row_number
from scalegcl.sources.tables.items import items
from scalegcl.sources.tables.profiles import UNCLEAR_DATES, Profile, Spread, TextProfile
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.manifests import Column

SPARSE = "category", "list", "text"
ENCODINGS = "number", "amount", *SPARSE, "vector", "date"
FEW_COLUMNS = 32
FEW_CELLS = 10  # So few cannot show what kind of column theirs is, so it counts as empty.


def profiles_of(table: Table, columns: Sequence[int]) -> tuple[dict[int, Profile], int]:
    """One pass over the table, which counts its rows too."""
    profiles, rows = {column: Profile() for column in columns}, 0
    for chunk in table.chunks(columns) if columns else ():
        rows += len(chunk.rows)
        for column, profile in profiles.items():
            profile.add(chunk, column)
    return profiles, rows


def text_profiles_of(table: Table, columns: Sequence[int], dates_only: bool = False) -> dict[int, TextProfile]:
    profiles = {column: TextProfile(dates_only) for column in columns}
    for chunk in table.chunks(columns) if columns else ():
        for column, profile in profiles.items():
            profile.add(chunk.columns[column])
    return profiles


def decimal_mark(profiles: Iterable[Profile]) -> str:
    profiles = list(profiles)
    evidence = {mark: sum(profile.counts[mark] for profile in profiles) for mark in NUMBERS}
    doubt = next((profile.doubt for profile in profiles if profile.doubt), None)
    if doubt and not any(evidence.values()):
        raise InputError(
            f"{doubt} may have a decimal comma or a thousands separator. Say which with --decimal , or --decimal ."
        )
    return max(evidence, key=lambda mark: evidence[mark])


def encodings_asked(table: Table, spec: Tables) -> dict[int, str]:
    asked = {}
    for entry in spec.encode:
        name, _, kind = map(str.strip, entry.rpartition("="))
        if not name or kind.lower() not in ENCODINGS:
            raise InputError(f"--encode {entry} must be COLUMN=ENCODING. {suggestion(kind.lower(), ENCODINGS)}")
        asked[table.column(name, "--encode")] = kind.lower()
    return asked


@dataclass
class _Dense:
    """A column that the store holds as numbers."""

    plain: bool  # whether it is plain numbers. Only such a column is refused for a gap.
    asked: str | None = None
    length: int | None = None
    spread: Spread = field(default_factory=Spread)
    unread: str | None = None  # the place of a cell that was taken as a gap


class FeatureColumns:
    def __init__(self, table: Table, spec: Tables, reserved: set[int], prefix: str = "") -> None:
        """The `reserved` columns never become features. `prefix` goes before each one's name."""
        asked = [table.column(name, "--feature-columns") for name in spec.feature_columns]
        unwanted = {table.column(name, "--ignore-columns") for name in spec.ignore_columns}
        if taken := reserved.intersection(asked):
            column = min(taken)
            raise InputError(f"{table.names[column]} is the id, the label or the split, so it cannot be a feature too.")
        self.table, self.spec, self.prefix, self.encodings = table, spec, prefix, encodings_asked(table, spec)
        others = [column for column in range(len(table.names)) if column not in reserved]
        unwanted |= table.only_if_asked - set(asked) - self.encodings.keys()
        self.profiles, self.rows = profiles_of(table, [column for column in asked or others if column not in unwanted])
        self.ignored = {column: "not asked for" for column in others if column not in self.profiles}
        self.nearly_empty: set[int] = set()
        self.dense: dict[int, _Dense] = {}
        self.sparse: dict[int, tuple[str, int]] = {}  # each one's encoding, and its number of shared items
        self.reasons = {column: self._why_not(column, bool(asked)) for column in self.profiles}

    def _why_not(self, column: int, asked: bool) -> str | None:
        profile = self.profiles[column]
        if profile.lists_items and self.encodings.get(column) != "vector":
            return "text"
        if asked:
            return "text" if profile.counts["text"] and not profile.counts["numbers"] else None
        return profile.why_not(self.table.names[column], self.rows)

    def _is_plain(self, column: int) -> bool:
        """A numeric column stays one even if it is a category, since a released model may take it so."""
        asked, profile = self.encodings.get(column), self.profiles[column]
        as_code = asked == "category" and not profile.counts["text"] and profile.length is None
        exact = max(-profile.low, profile.high) <= 2**24  # in float32
        return not self.reasons[column] and (asked in (None, "number", "amount", "vector") or (as_code and exact))

    def settle(self) -> None:
        """Take a second look at the columns that are not plain numbers."""
        names, doubtful = self.table.names, []
        for column, profile in self.profiles.items():
            asked, why = self.encodings.get(column), self.reasons[column]
            if self._is_plain(column):
                self.dense[column] = _Dense(True, asked, profile.length)
            elif asked in ("number", "amount") or (not asked and profile.is_misnamed(names[column], self.rows)):
                self.dense[column] = _Dense(False, asked, profile.length)
            elif not asked and why and (why in ("a split", "empty") or is_row_number(names[column])):
                self.ignored[column] = why
            else:
                doubtful.append(column)
        for column, look in text_profiles_of(self.table, doubtful).items():
            self._settle_text(column, look)
        numeric = [self.profiles[column] for column, each in self.dense.items() if each.plain]
        others = [self.profiles[column] for column, each in self.dense.items() if each.asked not in (*DATES, "vector")]
        decimal_mark(numeric if not self.spec.decimal else [])
        evidence = {mark: sum(each.counts[mark] for each in numeric or others) for mark in NUMBERS}
        self.decimal: str = self.spec.decimal or max(evidence, key=lambda mark: evidence[mark])

    def _settle_text(self, column: int, look: TextProfile) -> None:
        kind, why = look.verdict(self.reasons[column] or "text")
        kind, name = self.encodings.get(column, kind), self.table.names[column]
        if kind == "date" and column in self.encodings:
            kind, why = (order, order) if (order := look.date_order()) else (None, "no date")
        if why == UNCLEAR_DATES and kind not in ENCODINGS:
            kind = self.spec.dates
        wanted = column in self.encodings or self.spec.feature_columns
        if look.counts["opaque"] or (kind == "vector" and not look.length) or kind not in (*ENCODINGS, *DATES):
            if wanted:
                if look.counts["opaque"]:
                    for chunk in self.table.chunks([column]):
                        chunk.text(column)  # It names the type of such values.
                found = "not a number or a list of numbers, nor text" if look.counts["opaque"] else why
                raise InputError(
                    f"{self.table}, column {name}: it is {found}. Say what it holds, as in --encode {name}=category, "
                    f"or for dates with --dates, or leave it out."
                )
            self.ignored[column] = why
            if look.counts["filled"] < min(FEW_CELLS, self.rows / 10) and not look.counts["opaque"]:
                self.nearly_empty.add(column)
        elif kind in SPARSE:
            self.sparse[column] = kind, look.sketches[kind].shared
        else:
            self.dense[column] = _Dense(False, kind, look.length if kind == "vector" else None)

    @property
    def last_is_the_only_text(self) -> bool:
        return self.ignored | {c: why for c, why in self.reasons.items() if why} == {len(self.table.names) - 1: "text"}

    def ends_with_classes(self) -> bool:
        """Whether the table's last column is the only feature that holds small whole numbers."""
        small = [
            column
            for column, each in self.profiles.items()
            if column in self.dense
            and each.counts["whole"] == each.counts["numbers"] > 0
            and each.low >= -1
            and each.high < 1000
        ]
        return small == [len(self.table.names) - 1]

    @property
    def width(self) -> int:
        return sum(1 if each.length is None else each.length for each in self.dense.values())

    def _name(self, column: int) -> str:
        return self.prefix + folded(self.table.names[column])

    @property
    def names(self) -> list[str]:
        names = []
        for column, each in self.dense.items():
            name = self._name(column)
            names += [name] if each.length is None else [f"{name}[{i}]" for i in range(each.length)]
        return names

    def _encoding(self, column: int) -> str:
        each = self.dense[column]
        if each.length is not None or each.asked in DATES:
            return "date" if each.length is None else "vector"
        return each.asked or each.spread.encoding(self.table.names[column], len(self.dense) <= FEW_COLUMNS)

    def columns(self, kind: str | None) -> list[Column]:
        """Once all the values have been read."""
        return [
            Column(
                name=self._name(column),
                encoding=self._encoding(column),
                width=1 if each.length is None else each.length,
                type=kind,
                plain=each.plain and not each.spread.gaps and not self.prefix,
            )
            for column, each in self.dense.items()
        ]

    def fields(self, kind: str | None) -> list[Column]:
        return [
            Column(name=self._name(column), encoding=encoding, width=shared, type=kind, plain=False)
            for column, (encoding, shared) in self.sparse.items()
        ]

    def _lenient(self, chunk: Chunk, column: int) -> np.ndarray:
        each, cells = self.dense[column], chunk.columns[column]
        if each.asked in DATES:
            values = parse.seconds(cells, str(each.asked))[:, None] / DAY
        elif each.length is None:
            values = parse.numbers(cells, self.decimal)[0][:, None]
        else:
            lists, values = parse.number_lists(cells), np.full((len(cells), each.length), np.nan)
            whole = pc.list_value_length(lists).fill_null(0).to_numpy() == each.length
            values[whole] = parse.numbers(lists.filter(whole).flatten(), ".")[0].reshape(-1, each.length)
        values = np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)
        if parse.is_text(cells) and not each.unread:
            unread = np.isnan(values).all(1) & ~parse.matches(cells.fill_null(""), parse.GAP)
            each.unread = chunk.at(int(unread.argmax()), column) if unread.any() else None
        return values

    def _strict(self, chunk: Chunk, column: int) -> np.ndarray:
        cells, name, length = chunk.columns[column], self.table.names[column], self.dense[column].length
        leave_out = f"leave the column out with --ignore-columns {name if self.table.has_header else column + 1}"
        if pa.types.is_nested(cells.type.value_type if parse.is_list(cells) else cells.type):
            raise InputError(
                f"{chunk.at(0, column)}: {cells.type} is not a number or a list of numbers. Convert it, or {leave_out}."
            )
        if length is None and not parse.is_numeric(cells.type):
            cells = chunk.text(column)
        if length is not None:
            lists = parse.number_lists(cells)
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
            if (uneven := lengths != length).any():
                i = int(uneven.argmax())
                raise InputError(
                    f"{chunk.at(i, column)}: the list has {lengths[i]} values, not {length}. Mend it, or {leave_out}."
                )
            cells = lists.flatten()
        values, text = parse.numbers(cells, self.decimal if length is None else ".")
        huge, fill = np.abs(values) > np.finfo(np.float32).max, self.spec.fill_missing
        if (bad := huge if text is None else huge | text).any():
            i = int(bad.argmax())
            shown = re.sub(r"\s", " ", str(cells[i]))[:40]
            raise InputError(
                f"{chunk.at(i // (length or 1), column)}: {shown} is not a finite number. Mend it, say what the column "
                f"holds with --encode, or {leave_out}."
            )
        if fill is None and self.dense[column].asked != "category" and (gaps := np.isnan(values)).any():
            raise InputError(
                f"{chunk.at(int(gaps.argmax()) // (length or 1), column)}: a value is missing. "
                f"Add --fill-missing 0 or --fill-missing median, or {leave_out}."
            )
        return np.where(np.isnan(values), np.nan if fill is None else self.spec.gap, values).reshape(
            len(chunk.rows), -1
        )

    def values(self, chunk: Chunk) -> np.ndarray:
        blocks = []
        for column, each in self.dense.items():
            blocks.append((self._strict if each.plain else self._lenient)(chunk, column).astype(np.float32))
            each.spread.add(blocks[-1])
        return np.hstack(blocks)

    def items(self, chunk: Chunk) -> SparseRows:
        parts = []
        for column, (encoding, _) in self.sparse.items():
            cells = chunk.columns[column] if parse.is_list(chunk.columns[column]) else chunk.text(column)
            parts.append(items(cells, encoding, field_key(self._name(column))))
        return SparseRows.beside(len(chunk.rows), parts)

    def warnings(self) -> list[str]:
        unread = ((each.unread, self._encoding(column)) for column, each in self.dense.items() if each.unread)
        return [f"{place} is no {encoding}, so it is taken as missing." for place, encoding in unread]

    def describe(self) -> dict[str, Any]:
        names = self.table.names
        ignored = {names[column] or f"column {column + 1}": why for column, why in sorted(self.ignored.items())}
        encodings = {column: kind for column, (kind, _) in self.sparse.items()}
        for column, each in self.dense.items():
            encodings[column] = self._encoding(column) + (", with gaps" if each.spread.gaps else "")
        used = {names[column]: encodings[column] for column in self.profiles if column in encodings}
        blank = self.nearly_empty | {column for column, why in self.ignored.items() if why == "empty"}
        empty = list(map(self._name, sorted(blank)))
        return {"features": list(used), "encodings": used, "ignored": ignored, "empty": empty}
