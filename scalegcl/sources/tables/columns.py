"""The columns of a node table as features: the kind of each, and its values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalegcl.base.errors import InputError
from scalegcl.columns.dates import DAY
from scalegcl.columns.kind import DenseKind, Kind, SparseKind
from scalegcl.columns.names import CODE_WORDS, folded, is_id_name, is_row_number, last_word, stated_type
from scalegcl.columns.numbers import EXACT_UP_TO
from scalegcl.columns.spread import Spread
from scalegcl.columns.survey import Survey, settle_decimal_marks
from scalegcl.graph.sparse import SparseRows, field_key
from scalegcl.sources.tables.end_names import NUMBERING_WORDS
from scalegcl.sources.tables.node_roles import PARTS
from scalegcl.sources.tables.sample import all_match, sample_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.surveying import (
    encodings_asked,
    is_misnamed,
    look_again,
    read_column,
    surveyed,
    why_no_measure,
)
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.manifests import Column

NUMERIC = "number", "amount", "number and category"
STATED_ENCODINGS = {"token": "category", "token_seq": "list", "string[]": "list", "float_seq": "vector"}
FEW_COLUMNS = 32
FEW_CELLS = 10  # So few cannot show what kind of column theirs is, so it counts as empty.
LEAVE_OUT = "say what the column holds with --encode, or leave it out with --ignore-columns {}"


@dataclass
class Dense:
    """A column that the store holds as numbers."""

    kind: DenseKind
    is_plain: bool  # whether a model that encodes nothing takes it
    encoding: str | None = None  # unless its values are to tell
    spread: Spread = field(default_factory=Spread)


def _is_a_run_by_chance(survey: Survey) -> bool:
    """Whether numbers that each come once, such as years, are still no key: those start at 0 or 1, or are long."""
    numbers = survey.numbers
    is_named_as_key = is_id_name(survey.name) or last_word(survey.name) in NUMBERING_WORDS | {"row", "line", "seq"}
    is_a_run = numbers.counts_up(survey.rows) and 1 < numbers.low < numbers.high < 10_000
    return is_a_run and not (is_named_as_key or numbers.padded)


class FeatureColumns:
    """Decides each column's kind, and reads it so."""

    def __init__(self, table: Table, spec: Tables, reserved: set[int], prefix: str = "") -> None:
        """The `reserved` columns never become features. `prefix` goes before each one's name."""
        self.table = table
        self.spec = spec
        self.prefix = prefix
        self.listed = [table.column(name, "--feature-columns") for name in spec.feature_columns]
        self.encodings = encodings_asked(table, spec)
        taken = reserved.intersection(self.listed)
        if taken:
            name = table.names[min(taken)]
            raise InputError(f"{name} is the id, the label or the split, so it cannot be a feature too.")
        unwanted = {table.column(name, "--ignore-columns") for name in spec.ignore_columns}
        unwanted |= table.only_if_asked - set(self.listed) - self.encodings.keys()
        others = [column for column in range(len(table.names)) if column not in reserved]
        self.surveys = surveyed(table, [column for column in self.listed or others if column not in unwanted])
        self.ignored = {column: "not asked for" for column in others if column not in self.surveys}
        self.nearly_empty: set[int] = set()
        self.new_to_features: set[int] = set()  # those that a stored model may not have, so that none is plain
        self.dense: dict[int, Dense] = {}
        self.sparse: dict[int, SparseKind] = {}

    @property
    def unasked(self) -> list[int]:
        """The columns of which the user has said nothing."""
        return [column for column in self.surveys if column not in self.encodings and not self.listed]

    def ignore(self, column: int, why: str) -> None:
        """Leave a column out, before the kinds are settled."""
        self.surveys.pop(column, None)
        self.ignored[column] = why

    def _why_not(self, column: int) -> str | None:
        survey = self.surveys[column]
        if self.listed:
            return None if survey.numbers.numbers or survey.vectors.fits or not survey.numbers.others else "text"
        return why_no_measure(survey)

    def _asked(self, column: int) -> str | None:
        stated = STATED_ENCODINGS.get(stated_type(self.table.names[column]))
        if stated and why_no_measure(self.surveys[column]) != "id-like":
            return self.encodings.get(column, stated)
        return self.encodings.get(column)

    def _at_first_look(self, column: int) -> Dense | None:
        """The column as numbers or as vectors, if that is plain already."""
        survey = self.surveys[column]
        numbers = survey.numbers
        asked = self._asked(column)
        is_measure = not self._why_not(column)
        if survey.vectors.matching and (asked == "vector" or (asked is None and is_measure and survey.vectors.fits)):
            return Dense(survey.vectors, is_measure and survey.vectors.is_plain, "vector")
        is_exact = max(-numbers.low, numbers.high) <= EXACT_UP_TO and not (numbers.others or numbers.decorated)
        if asked == "category" and is_measure and numbers.fits and is_exact:
            return Dense(numbers, True, asked)  # It stays a number in the store, since a stored model may take it so.
        may_be_measure = is_measure or is_misnamed(survey) or _is_a_run_by_chance(survey)
        is_number = asked is None and may_be_measure and not survey.vectors.matching
        if asked in NUMERIC or is_number:
            is_plain = is_measure and not numbers.decorated and column not in self.new_to_features
            return Dense(survey.as_numbers(), is_plain, asked)
        return None

    def _may_be_more(self, column: int) -> bool:
        """Whether a column of numbers may be dates, or codes that float32 would merge."""
        numbers = self.surveys[column].numbers
        is_long = numbers.high > EXACT_UP_TO and not (numbers.has_fractions or numbers.decorated)
        return is_long and self._asked(column) is None

    def _recognised(self, survey: Survey, why: str) -> Kind | str:
        """The kind of a column that holds no plain numbers, or else the reason for none."""
        if survey.is_opaque:
            return "neither text nor numbers"
        if not survey.filled:
            return "empty"
        dates = None if survey.numbers.fits else survey.as_dates(self.spec.dates)
        if dates:
            return dates
        for kind in (survey.vectors, survey.lists):
            if kind.fits:
                return kind
        if survey.categories.sketch.distinct == 1 and survey.categories.sketch.total == survey.rows:
            return "the same on every node"
        if survey.categories.fits:
            return survey.categories
        if why == "id-like":
            return why
        return survey.texts if survey.texts.fits else "text that the nodes do not share"

    def _at_second_look(self, column: int) -> None:
        survey = self.surveys[column]
        asked = self._asked(column)
        if asked:
            found = survey.as_asked(asked, self.spec.dates) or f"no {asked}"
        else:
            found = self._recognised(survey, self._why_not(column) or "text")
        if isinstance(found, SparseKind):
            self.sparse[column] = found
        elif isinstance(found, DenseKind):
            self.dense[column] = Dense(found, False, found.encoding)
        elif survey.filled or survey.is_opaque:
            self._refuse_if_wanted(column, str(found))
        if column not in self.dense and column not in self.sparse:
            self.ignored[column] = str(found)
            if survey.filled < min(FEW_CELLS, survey.rows / 10) and not survey.is_opaque:
                self.nearly_empty.add(column)

    def _refuse_if_wanted(self, column: int, why: str) -> None:
        if column not in self.encodings and not self.listed:
            return
        for chunk in self.table.chunks([column]) if self.surveys[column].is_opaque else ():
            chunk.text(column)  # It names the type of such values.
        name = self.table.option_for(column)
        raise InputError(
            f"{self.table}, column {name}: it is {why}. Say what it holds, as in --encode {name}=category, "
            "or leave it out."
        )

    def _long_numbers(self, column: int) -> None:
        survey = self.surveys[column]
        codes = survey.categories
        if survey.may_be_compact_dates and survey.compact_dates.fits:
            self.dense[column] = Dense(survey.compact_dates, False, "date")
            return
        is_named = last_word(survey.name) in CODE_WORDS | {"no", "nr", "number"}
        are_close = survey.numbers.high - survey.numbers.low < survey.numbers.high * 1e-4
        if (is_named or are_close) and codes.sketch.distinct > 2 and codes.sketch.mostly_shared:
            self.sparse[column] = codes
            self.dense[column].encoding = "number"  # A stored model may take it so.

    def _is_a_split(self, column: int, sample: dict[int, list[str]]) -> bool:
        return self._why_not(column) == "a split" or all_match(sample.get(column, []), f"(?i){'|'.join(PARTS)}")

    def settle(self) -> None:
        """Decide every column's kind."""
        for column in self.surveys:
            dense = self._at_first_look(column)
            if dense:
                self.dense[column] = dense
        long = [column for column in self.dense if self._may_be_more(column)]
        rest = [column for column in self.surveys if column not in self.dense]
        sample = sample_of(self.table, rest) if rest else {}
        for column in (each for each in rest if self._asked(each) is None):
            if self._is_a_split(column, sample):
                self.ignored[column] = "a split"
            elif self._why_not(column) == "empty":
                self.ignored[column] = "empty"
            elif is_row_number(self.table.names[column]) and not self.listed:
                self.ignored[column] = "id-like"
        rest = [column for column in rest if column not in self.ignored]
        look_again(self.table, {column: self.surveys[column] for column in long + rest}, Survey.second_look)
        for column in long:
            self._long_numbers(column)
        for column in rest:
            self._at_second_look(column)
        numeric = [column for column, each in self.dense.items() if each.encoding not in ("date", "vector")]
        settle_decimal_marks([self.surveys[column] for column in numeric], self.spec.decimal)

    @property
    def last_is_the_only_text(self) -> bool:
        """Whether every column but the last holds plain numbers."""
        reasons = {column: why for column in self.surveys if (why := self._why_not(column))}
        return self.ignored | reasons == {len(self.table.names) - 1: "text"}

    @property
    def may_end_with_classes(self) -> bool:
        """Whether the last column is the only one that holds a few small whole numbers."""
        numeric = {column: survey.numbers for column, survey in self.surveys.items() if not self._why_not(column)}
        small = [c for c, each in numeric.items() if not each.has_fractions and -1 <= each.low <= each.high < 1000]
        return small == [len(self.table.names) - 1] and numeric[small[0]].low <= 1

    @property
    def used(self) -> set[int]:
        """The columns that become features."""
        return {*self.dense, *self.sparse}

    @property
    def width(self) -> int:
        """The number of dense features."""
        return sum(each.kind.width for each in self.dense.values())

    def _name(self, column: int) -> str:
        return self.prefix + folded(self.table.names[column])

    @property
    def names(self) -> list[str]:
        """The dense features' names."""
        names = []
        for column, each in self.dense.items():
            if each.encoding == "vector":
                names += [f"{self._name(column)}[{i}]" for i in range(each.kind.width)]
            else:
                names.append(self._name(column))
        return names

    def _encoding(self, column: int) -> str:
        each = self.dense[column]
        return each.encoding or each.spread.encoding(self.table.names[column], len(self.dense) <= FEW_COLUMNS)

    def columns(self, kind: str | None) -> list[Column]:
        """The dense columns, once all their values have been read. `kind` is their nodes' type."""
        return [
            Column(
                name=self._name(column),
                encoding=self._encoding(column),
                width=each.kind.width,
                type=kind,
                plain=each.is_plain and not each.spread.gaps and not self.prefix,
            )
            for column, each in self.dense.items()
        ]

    def fields(self, kind: str | None) -> list[Column]:
        """The sparse columns."""
        return [
            Column(name=self._name(column), encoding=each.encoding, width=each.width, type=kind, plain=False)
            for column, each in self.sparse.items()
        ]

    def values(self, chunk: Chunk) -> np.ndarray:
        """A chunk's dense features. Dates are in days."""
        blocks = []
        for column, each in self.dense.items():
            values = read_column(chunk, column, each.kind, self.spec, LEAVE_OUT)
            if each.encoding == "date":
                values = values / DAY
            elif each.encoding != "category":
                values = np.where(np.isnan(values), self.spec.gap, values)
            blocks.append(values.astype(np.float32))
            each.spread.add(blocks[-1])
        return np.hstack(blocks)

    def items(self, chunk: Chunk) -> SparseRows:
        """A chunk's sparse features."""
        parts = [
            each.read(chunk.columns[column], field_key(self._name(column))) for column, each in self.sparse.items()
        ]
        return SparseRows.beside(len(chunk.rows), parts)

    @property
    def pinned(self) -> dict[str, str]:
        """The encoding that reads each column as it was read. Long codes, which are stored twice, have none."""
        dense = {column: self._encoding(column) for column in self.dense if column not in self.sparse}
        sparse = {column: each.encoding for column, each in self.sparse.items() if column not in self.dense}
        return {self.table.names[column]: encoding for column, encoding in sorted((dense | sparse).items())}

    def describe(self) -> dict[str, Any]:
        """What became of each column, for the graph's manifest."""
        names = self.table.names
        ignored = {names[column] or f"column {column + 1}": why for column, why in sorted(self.ignored.items())}
        encodings = {c: self._encoding(c) + ", with gaps" * each.spread.gaps for c, each in self.dense.items()}
        encodings |= {column: each.encoding for column, each in self.sparse.items()}
        used = {names[column]: encodings[column] for column in self.surveys if column in encodings}
        blank = self.nearly_empty | {column for column, why in self.ignored.items() if why == "empty"}
        empty = list(map(self._name, sorted(blank)))
        return {"features": list(used), "encodings": used, "ignored": ignored, "empty": empty}
