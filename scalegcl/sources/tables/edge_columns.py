"""What an edge table holds beside its ends: a weight, a time, numbers to sum, and whether a row is a link at all."""

from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.columns.dates import Epochs
from scalegcl.columns.kind import DenseKind
from scalegcl.columns.names import (
    BIRTH_WORDS,
    MOMENT_WORDS,
    TIME_WORDS,
    folded,
    is_id_name,
    is_row_number,
    word_set,
    words,
)
from scalegcl.columns.survey import Survey, settle_decimal_marks
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.surveying import is_misnamed, look_again, read_column, surveyed, why_no_measure
from scalegcl.sources.tables.table import Chunk, Table

WEIGHT_NAMES = "weight", "weights", "edge_weight", "edge weight"
# A table's only amount is its weight if it has one of these names, and may be if its name has one among its words.
STRENGTH_WORDS = word_set("weight w wt score strength similarity sim confidence affinity count cnt freq frequency")
LINK_WORDS = word_set("label y class target link linked edge exists positive match interaction response converted")
LINK_WORDS |= word_set("click clicked liked purchased bought")
# A date with one of these in its name may be a node's, and not the edge's.
NODE_DATE_WORDS = word_set("signup registered registration joined release released founded expiry expires expiration")
_DIRECTED_WORDS = {"follower", "citing", "sender", "payer", "buyer", "caller", "parent"}
MOST_NUMBERS = 32


def _may_be_times(survey: Survey) -> bool:
    """Whether its numbers are as large as times are. Under a time's name, some may be 0 for unknown."""
    epochs = Epochs(survey.numbers)
    is_named = bool(MOMENT_WORDS & set(words(survey.name)))
    return not is_id_name(survey.name) and (epochs.fits or (is_named and epochs.reach_from(survey.numbers.high)))


class EdgeColumns:
    """An edge table's further columns, each with its role."""

    def __init__(self, table: Table, spec: Tables, ends: tuple[int, int], stated_weight: int | None = None) -> None:
        """`stated_weight` is the column that the file's format has for one."""
        self.table = table
        self.spec = spec
        self.ends = ends
        self.warnings: list[str] = []
        self.ignored: dict[int, str] = {}
        self.gaps = 0
        self.weight = self._given(spec.weight_column, "--weight-column")
        self.time = self._given(spec.time_column, "--time-column")
        self.link = self._given(spec.link_column, "--link-column")
        self.asked = {self._given(name, "--edge-columns") for name in spec.edge_columns} - {None}
        usual = table.find(*WEIGHT_NAMES) if stated_weight is None else stated_weight
        if not spec.weight_column and usual not in (*ends, self.time, self.link):
            self.weight = usual
        others = [column for column in range(len(table.names)) if column not in ends]
        if spec.edge_columns:
            unwanted = set(others) - self.asked - {self.weight, self.time, self.link}
            self.ignored = dict.fromkeys(unwanted, "not asked for")
        self.surveys = surveyed(table, [column for column in others if column not in self.ignored])
        self.time_kind = self._find_time()
        self.numbers = [
            column for column in self.surveys if column not in (self.time, self.link) and self._is_summed(column)
        ]
        used = (column for column in (*self.numbers, self.weight, self.time) if column is not None)
        settle_decimal_marks([self.surveys[column] for column in used], spec.decimal)
        self._check_links()
        self._find_weight()
        # A column that is called weight has been used up. An amount that serves as one is worth its sums too.
        if self.weight is not None and self.weight in (usual, table.find("w")):
            self.numbers = [column for column in self.numbers if column != self.weight]
        self.ignored |= dict.fromkeys(self.numbers[MOST_NUMBERS:], f"beyond the first {MOST_NUMBERS}")
        self.numbers = self.numbers[:MOST_NUMBERS]

    def _given(self, name: str | None, option: str) -> int | None:
        column = self.table.role(name, option)
        if column in self.ends:
            raise InputError(f"{option} {name} is an end of the edges in {self.table}. Name another column.")
        return column

    def _option(self, column: int) -> str:
        return quote(self.table.option_for(column))

    def _as_time(self, survey: Survey) -> DenseKind | None:
        """The column as times, if it plainly holds some."""
        if not survey.numbers.fits:
            return survey.dates if survey.dates.fits else None
        named = set(words(survey.name))
        epochs = Epochs(survey.numbers)
        if survey.may_be_compact_dates and survey.compact_dates.fits:
            return survey.compact_dates
        if epochs.are_spreadsheet_days:
            return epochs
        if not self.table.has_header or (named & MOMENT_WORDS and epochs.fits):
            return epochs if epochs.fits else None
        return epochs if named and named <= TIME_WORDS else None

    def _find_time(self) -> DenseKind | None:
        if self.spec.time_column and self.time is None:
            return None
        surveys = {c: each for c, each in self.surveys.items() if self.time in (None, c) and c != self.weight}
        dated = {c: each for c, each in surveys.items() if not each.numbers.fits or each.may_be_compact_dates}
        look_again(self.table, dated, Survey.look_for_dates)
        if self.time is None:
            self.time = self._only_time(surveys)
        if self.time is None:
            return None
        survey = self.surveys[self.time]
        kind = survey.as_dates(self.spec.dates)
        if kind is None and survey.rows:
            raise InputError(f"--time-column {self.spec.time_column} holds neither dates nor numbers in {self.table}.")
        return kind or survey.dates

    def _only_time(self, surveys: dict[int, Survey]) -> int | None:
        """The one column of times. A date of birth is no edge's."""
        surveys = {c: each for c, each in surveys.items() if not BIRTH_WORDS & set(words(each.name))}
        timed = [column for column, survey in surveys.items() if self._as_time(survey)]
        timed = [column for column in timed if words(surveys[column].name) != ["year"]] or timed
        possible = [c for c, each in surveys.items() if c in timed or (_may_be_times(each) and c not in self.asked)]
        plain = [column for column in timed if not NODE_DATE_WORDS & set(words(surveys[column].name))]
        doubtful = [] if possible == plain[:1] else possible
        if doubtful:
            listed = " or ".join(self.table.names[column] for column in doubtful[:6])
            options = ", or ".join(f"--time-column {self._option(column)}" for column in doubtful[:6])
            raise InputError(
                f"{self.table}: {listed} may be the time of an edge. Add {options}, or --time-column none."
            )
        return timed[0] if timed else None

    def _is_summed(self, column: int) -> bool:
        survey = self.surveys[column]
        numbers = survey.numbers
        why = "id-like" if is_row_number(survey.name) else why_no_measure(survey)
        if column == self.weight or column in self.asked or is_misnamed(survey):
            why = None
        if not numbers.fits:
            why = why if why in ("id-like", "empty") else "neither a number nor the time"
        elif not why and numbers.low == numbers.high and column != self.weight:
            why = "the same on every row"
        if why:
            self.ignored[column] = why
        else:
            survey.as_numbers()
        return not why

    def _check_links(self) -> None:
        """Ask about a column of 0 and 1 that may say whether a row is a link."""
        for column in self.numbers if not self.spec.link_column else ():
            numbers = self.surveys[column].numbers
            named = set(words(numbers.name)) - {"is", "has"}
            is_flag = numbers.low in (0, -1) and numbers.high == 1 and not numbers.has_fractions
            if is_flag and named and named <= LINK_WORDS and column not in (*self.asked, self.weight):
                option = self._option(column)
                raise InputError(
                    f"{self.table}: the rows whose {numbers.name} is not 1 may be no links. Add --link-column {option} "
                    "to leave them out, or --link-column none if every row is a link."
                )

    def _unnamed_weight(self) -> int | None:
        """The weight of a table that has no column of that name."""
        amounts = [column for column in self.numbers if self.surveys[column].numbers.low >= 0]
        if not self.table.has_header:
            likely = amounts if len(self.table.names) == 3 else []
            is_plain = any(self.surveys[column].numbers.has_fractions for column in likely)
        else:
            named = {column: set(words(self.table.names[column])) - {"combined", "edge", "link"} for column in amounts}
            likely = [column for column in amounts if named[column] & STRENGTH_WORDS]
            is_plain = likely == self.numbers[:1] == self.numbers and all(named[c] <= STRENGTH_WORDS for c in likely)
            likely = [column for column in likely if not self.numbers[1:] or named[column] <= STRENGTH_WORDS]
        if likely and not is_plain:
            listed = " or ".join(self.table.names[column] for column in likely[:6])
            raise InputError(
                f"{self.table}: {listed} may say how much an edge counts. "
                f"Add --weight-column {self._option(likely[0])} if so, and otherwise --weight-column none."
            )
        return likely[0] if likely else None

    def _find_weight(self) -> None:
        if self.weight is None and not (self.spec.weight_column or self.spec.edge_columns):
            self.weight = self._unnamed_weight()
        if self.weight is None or not self.surveys[self.weight].rows:
            return
        numbers = self.surveys[self.weight].numbers
        if not numbers.fits and (self.spec.weight_column or numbers.others):
            raise InputError(
                f"{self.table}: the weight, {numbers.name}, is no number. Mend it, or add --weight-column none."
            )
        if numbers.low < 0:
            self.warnings.append(
                f"{numbers.name} has negative values, so it is not the edges' weight. Its sums and means are features."
            )
        if not numbers.fits or numbers.low < 0:
            self.weight = None

    @property
    def staged(self) -> dict[str, int]:
        """The columns that are kept, by the names that the join knows them under."""
        named = {"weight": self.weight, "time": self.time} | {f"value{i}": c for i, c in enumerate(self.numbers)}
        return {name: column for name, column in named.items() if column is not None}

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        """The staged columns' names and types."""
        return [(name, pa.float64()) for name in self.staged]

    @property
    def link_columns(self) -> list[int]:
        """The `--link-column`, if there is one."""
        return [] if self.link is None else [self.link]

    def are_links(self, chunk: Chunk) -> np.ndarray:
        """Whether each row's `--link-column` says that it is one."""
        assert self.link is not None
        numbers = self.surveys[self.link].numbers
        return read_column(chunk, self.link, numbers, self.spec, "name another --link-column")[:, 0] > 0

    def values(self, chunk: Chunk) -> list[np.ndarray]:
        """A chunk's staged columns."""
        values = {}
        for name, column in self.staged.items():
            kind = self.time_kind if name == "time" and self.time_kind else self.surveys[column].numbers
            leave_out = "name the columns to sum with --edge-columns"
            if name in ("weight", "time"):
                leave_out = f"add --{name}-column none"
            values[name] = read_column(chunk, column, kind, self.spec, leave_out)[:, 0]
        if "weight" in values:
            self.gaps += int(np.isnan(values["weight"]).sum())
            values["weight"] = np.nan_to_num(values["weight"], nan=1)
        return list(values.values())

    @property
    def directed(self) -> bool | None:
        """Whether the table says that its direction matters. None leaves it to the rows."""
        if self.spec.directed is not None:
            return self.spec.directed
        if self.numbers or self.time is not None or _DIRECTED_WORDS & set(words(self.table.names[self.ends[0]])):
            return True
        return None if self.weight is None else False

    @property
    def may_be_mirrored(self) -> bool:
        """Whether only its weight's sums make it directed, so that it is not if it lists every edge both ways."""
        return self.spec.directed is None and self.time is None and self.numbers == [self.weight]

    def name_of(self, column: int) -> str:
        """The name that a column's summaries go by."""
        return folded(self.table.names[column])

    def describe(self) -> dict[str, Any]:
        """The columns' roles, for the graph's manifest."""
        names = [name or f"column {column + 1}" for column, name in enumerate(self.table.names)]
        roles: dict[str, Any] = {role: names[c] for role, c in self.staged.items() if role in ("weight", "time")}
        if self.link is not None:
            roles["link"] = names[self.link]
        if self.gaps:
            roles["without_weight"] = self.gaps
        ignored = {names[column]: why for column, why in sorted(self.ignored.items())}
        return roles | {"summed": [names[column] for column in self.numbers], "ignored": ignored}
