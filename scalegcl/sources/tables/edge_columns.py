"""What an edge table holds beside its ends: a weight, a time, and numbers to sum."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.sources.tables import cells as parse
from scalegcl.sources.tables.columns import decimal_mark, profiles_of, text_profiles_of
from scalegcl.sources.tables.dialect import folded, words
from scalegcl.sources.tables.ends import is_row_number
from scalegcl.sources.tables.profiles import UNCLEAR_DATES
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table

WEIGHT_NAMES = "weight", "weights", "edge_weight", "edge weight"
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "year", "at", "unix"}
_DIRECTED_WORDS = {"follower", "citing", "sender", "payer", "buyer", "caller", "parent"}
EPOCHS = (10**9, 2.2 * 10**9), (10**12, 2.2 * 10**12)  # from 2001 to 2039, in seconds and in milliseconds
MOST_NUMBERS = 32


class EdgeColumns:
    """An edge table's further columns. Only one that the user has named can cause a refusal."""

    def __init__(self, table: Table, spec: Tables, ends: tuple[int, int], weight: int | None = None) -> None:
        """`weight` is the column that the file's format has for one."""
        self.table, self.spec, self.ends = table, spec, ends
        self.warnings: list[str] = []
        self.ignored: dict[int, str] = {}
        self.unread: Counter[int] = Counter()
        self.weight = self._named(
            spec.weight_column, "--weight-column", table.find(*WEIGHT_NAMES) if weight is None else weight
        )
        self.time = self._named(spec.time_column, "--time-column")
        self.gaps = 0
        self.order: str | None = None  # of its dates
        others = [column for column in range(len(table.names)) if column not in ends]
        if spec.edge_columns:
            asked = {self._named(name, "--edge-columns") for name in spec.edge_columns if name.lower() != "none"}
            self.ignored = dict.fromkeys(set(others) - asked - {self.weight, self.time}, "not asked for")
        self.profiles, self.rows = profiles_of(table, [column for column in others if column not in self.ignored])
        self._find_time()
        self._find_decimal_mark()
        self._check_weight()
        # A column that is called weight has been used up. An amount that serves as one is worth its sums too.
        spent = {self.time, self.weight if self.weight in (weight, table.find(*WEIGHT_NAMES, "w")) else None}
        self.numbers = [column for column in self.profiles if column not in spent and self._is_summed(column)]
        self.ignored |= dict.fromkeys(self.numbers[MOST_NUMBERS:], f"beyond the first {MOST_NUMBERS}")
        self.numbers = self.numbers[:MOST_NUMBERS]

    def _named(self, name: str | None, option: str, usual: int | None = None) -> int | None:
        if not name:
            return None if usual in self.ends else usual
        if (column := self.table.column(name, option)) in self.ends:
            raise InputError(f"{option} {name} is an end of the edges in {self.table}. Name another column.")
        return column

    def _is_number(self, column: int) -> bool:
        return self.profiles[column].is_numeric and self.profiles[column].length is None

    def _is_timed(self, column: int) -> bool:
        profile, named = self.profiles[column], words(self.table.names[column])
        epoch = any(low <= profile.low <= profile.high <= high for low, high in EPOCHS)
        if not self.table.has_header:
            return epoch
        return bool(named) and (set(named) <= _TIME_WORDS or (named[-1] in _TIME_WORDS and epoch))

    def _find_time(self) -> None:
        candidates = [c for c in self.profiles if c != self.weight] if self.time is None else [self.time]
        looks = text_profiles_of(self.table, [c for c in candidates if not self._is_number(c)], dates_only=True)
        for column in candidates:
            order = looks[column].date_order() if column in looks else None
            if order == UNCLEAR_DATES and self.spec.dates is None:
                name, fix = self.table.names[column], "Say which with --dates day-first or --dates month-first."
                if self.time is not None:
                    raise InputError(f"{self.table}, column {name} holds {order}. {fix}")
                self.ignored[column] = order
            elif order or (self._is_number(column) and (self.time is not None or self._is_timed(column))):
                self.time, self.order = column, self.spec.dates if order == UNCLEAR_DATES else order
                return
        if self.time is not None and self.rows:
            raise InputError(f"--time-column {self.spec.time_column} holds neither dates nor numbers in {self.table}.")

    def _find_decimal_mark(self) -> None:
        numeric = {column: each for column, each in self.profiles.items() if self._is_number(column)}
        try:
            self.decimal = self.spec.decimal or decimal_mark(numeric.values())
        except InputError as error:
            self.decimal, unclear = ".", [column for column, profile in numeric.items() if profile.doubt]
            if self.time in unclear or (self.weight in unclear and self.spec.weight_column):
                raise
            self.ignored |= dict.fromkeys(unclear, "its decimal mark is unclear")
            self.warnings.append(f"{error} Until then the column is ignored.")

    def _check_weight(self) -> None:
        if self.weight is None or not self.rows:
            return
        name = self.table.names[self.weight]
        if self._is_number(self.weight) and self.weight not in self.ignored:
            lowest = min(
                np.nanmin(self._numbers(chunk, self.weight), initial=0) for chunk in self.table.chunks([self.weight])
            )
            if lowest >= 0:
                return
            self.warnings.append(
                f"{name} has negative values, so it is not the edges' weight. Its sums and means are features."
            )
        elif self.spec.weight_column:
            raise InputError(f"--weight-column {self.spec.weight_column} does not hold numbers in {self.table}.")
        elif self.weight not in self.ignored:
            self.warnings.append(f"{name} does not hold numbers, so it is not the edges' weight.")
        self.weight = None

    def _is_summed(self, column: int) -> bool:
        profile, name = self.profiles[column], self.table.names[column]
        why = "id-like" if is_row_number(name) else profile.why_not(name, self.rows)
        asked = column == self.weight or (self.spec.edge_columns and self._is_number(column))
        if asked or profile.is_misnamed(name, self.rows):
            why = None
        if why == "text" or profile.length is not None:
            why = "neither a number nor the time"
        elif not why and profile.low == profile.high and column != self.weight:
            why = "the same on every row"
        if why:
            self.ignored.setdefault(column, why)
        return column not in self.ignored

    def _numbers(self, chunk: Chunk, column: int) -> np.ndarray:
        values = parse.numbers(chunk.columns[column], self.decimal)[0]
        return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)

    @property
    def staged(self) -> dict[str, int]:
        """The columns that are kept, by the names that the join knows them under."""
        named = {"weight": self.weight, "time": self.time} | {f"value{i}": c for i, c in enumerate(self.numbers)}
        return {name: column for name, column in named.items() if column is not None}

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        return [(name, pa.float64()) for name in self.staged]

    def values(self, chunk: Chunk) -> list[np.ndarray]:
        values = {}
        for name, column in self.staged.items():
            dated = name == "time" and self.order
            values[name] = (
                parse.seconds(chunk.columns[column], str(self.order)) if dated else self._numbers(chunk, column)
            )
        for number, column in enumerate(self.numbers):
            if np.isnan(values[f"value{number}"]).any():
                text = parse.numbers(chunk.columns[column], self.decimal)[1]
                self.unread[column] += 0 if text is None else int(text.sum())
        if "weight" in values:
            self.gaps += int(np.isnan(values["weight"]).sum())
            values["weight"] = np.nan_to_num(values["weight"], nan=1)
        if "time" in values and not self.order:  # Counts of milli-, micro- and nanoseconds
            values["time"] = values["time"] / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], values["time"])
        return list(values.values())

    @property
    def directed(self) -> bool | None:
        """Whether the table says that its direction matters. None leaves it to the rows."""
        if self.spec.directed is not None:
            return self.spec.directed
        said = self.numbers or self.time is not None or _DIRECTED_WORDS & set(words(self.table.names[self.ends[0]]))
        if said:
            return True
        return None if self.weight is None else False

    def name_of(self, column: int) -> str:
        return folded(self.table.names[column])

    def describe(self) -> dict[str, Any]:
        names = [name or f"column {column + 1}" for column, name in enumerate(self.table.names)]
        if self.gaps:
            self.warnings.append(f"{self.gaps:,} rows of {self.table} have no number for a weight, and weigh 1.")
        for column in sorted(+self.unread):
            self.warnings.append(f"{self.unread[column]:,} cells of {names[column]} are no numbers, and count as gaps.")
        roles = {role: names[column] for role, column in self.staged.items() if role in ("weight", "time")}
        ignored = {names[column]: why for column, why in sorted(self.ignored.items())}
        return roles | {"summed": [names[column] for column in self.numbers], "ignored": ignored}
