"""Which kind each column is. Numbers need one look at a table, and only the other columns get a second."""

from collections.abc import Iterable

import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.columns.cells import GAP, as_text, is_list, is_time, matches
from scalegcl.columns.dates import CompactDates, Dates, Epochs
from scalegcl.columns.items import Categories, Lists, Texts
from scalegcl.columns.kind import DenseKind, Kind
from scalegcl.columns.names import MOMENT_WORDS, words
from scalegcl.columns.numbers import MARKS, Numbers
from scalegcl.columns.vectors import Vectors


class Survey:
    """One column, as each kind sees it."""

    def __init__(self, name: str, place: str) -> None:
        """`place` names the table and the column in a question."""
        self.name = name
        self.place = place
        self.numbers = Numbers(name)
        self.vectors = Vectors(name)
        self.dates = Dates(name)
        self.compact_dates = CompactDates(name)
        self.texts = Texts(name)
        self.categories = Categories(name, self.texts)
        self.lists = Lists(name, self.texts)
        self.rows = 0
        self.filled = 0  # as the second look counts them
        self.is_opaque = False  # whether its type has no spelling as text
        self.doubt: str | None = None  # the place of a cell such as 1,234

    def first_look(self, cells: pa.Array) -> None:
        """See whether the cells are numbers, or plainly lists of them."""
        self.rows += len(cells)
        if self.vectors.claims(cells):
            self.vectors.look(cells)
        else:
            self.numbers.look(cells)

    def look_for_dates(self, cells: pa.Array) -> None:
        """The part of the second look that an edge table needs."""
        if self.numbers.fits:
            self.compact_dates.look(cells)
        else:
            self.dates.look(cells)

    def second_look(self, cells: pa.Array) -> None:
        """See whether the cells are dates, categories, lists or texts."""
        if is_list(cells):
            self.is_opaque |= as_text(cells.flatten()) is None
            if not self.is_opaque:
                self.filled += len(cells) - cells.null_count
                self.lists.look(cells)
            return
        text = as_text(cells)
        if text is None:
            self.is_opaque = True
            return
        text = text.drop_null()
        self.filled += int((~matches(text, GAP)).sum())
        self.look_for_dates(cells if is_time(cells) else text)
        if self.dates.fits and 10 * self.dates.read_as[self.dates.order] > 9 * self.dates.filled:
            return
        if not (self.vectors.is_plain or self.vectors.is_printed):
            self.vectors.look(text)
        for kind in (self.texts, self.categories, self.lists):
            kind.look(text)

    @property
    def may_be_compact_dates(self) -> bool:
        """Whether its name and its size are those of dates such as 20251107."""
        return self.numbers.fits and CompactDates.may_be(self.numbers) and bool(MOMENT_WORDS & set(words(self.name)))

    def as_numbers(self) -> Numbers:
        """The column as numbers, or a question if they have several units."""
        if self.numbers.has_several_units:
            units = ", ".join(sorted(self.numbers.units)[:4])
            raise InputError(
                f"{self.place} holds numbers that are not all in one unit ({units}). Convert them, or add "
                f"--ignore-columns {self.name} or --encode {self.name}=category."
            )
        return self.numbers

    def as_dates(self, order: str | None) -> DenseKind | None:
        """The column as dates, if it can be read so. `order` is what the user has said of days and months."""
        if self.numbers.fits:
            return self.compact_dates if self.compact_dates.fits else Epochs(self.numbers)
        if not self.dates.fits:
            return None
        if self.dates.is_unclear:
            if order is None:
                raise InputError(
                    f"{self.place} holds dates that may have the day or the month first. "
                    "Say which with --dates day-first or --dates month-first."
                )
            self.dates.order = order
        return self.dates

    def as_asked(self, encoding: str, order: str | None) -> Kind | None:
        """The kind that has this name for `--encode`, if the column can be read so."""
        if self.is_opaque:
            return None
        if encoding == "date":
            return self.as_dates(order)
        if encoding == "vector":
            return self.vectors if self.vectors.length else None
        return {kind.encoding: kind for kind in (self.categories, self.lists, self.texts)}[encoding]


def settle_decimal_marks(surveys: Iterable[Survey], given: str | None) -> None:
    """A column's own cells tell its decimal mark, and otherwise the table's other numbers do."""
    numeric = [survey for survey in surveys if survey.numbers.fits]
    in_table = {mark: sum(survey.numbers.marks[mark] for survey in numeric) for mark in MARKS}
    for survey in numeric:
        evidence = survey.numbers.marks if survey.numbers.marks.total() else in_table
        if survey.doubt and not given and not any(evidence.values()):
            raise InputError(
                f"{survey.doubt} may have a decimal comma or a thousands separator. "
                "Say which with --decimal , or --decimal ."
            )
        survey.numbers.mark = given or max(MARKS, key=evidence.__getitem__)
