"""A table's columns, surveyed for their kinds and read as such. Node tables and edge tables both go this way."""

import re
from collections.abc import Callable, Iterable
from shlex import quote

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError, suggestion
from scalegcl.columns.kind import DenseKind
from scalegcl.columns.names import CODE_WORDS, NEUTRAL_WORDS, is_id_name, last_word, words
from scalegcl.columns.survey import Survey
from scalegcl.sources.tables.end_names import NUMBERING_WORDS
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Chunk, Table

ENCODINGS = "number", "amount", "number and category", "category", "list", "text", "vector", "date"
SPLIT_WORDS = {"split", "mask", "fold"}
PART_WORDS = {"train", "val", "valid", "validation", "test"}


def encodings_asked(table: Table, spec: Tables) -> dict[int, str]:
    """What `--encode` says of this table's columns."""
    asked = {}
    for entry in spec.encode:
        name, _, kind = map(str.strip, entry.rpartition("="))
        if not name or kind.lower() not in ENCODINGS:
            raise InputError(f"--encode {entry} must be COLUMN=ENCODING. {suggestion(kind.lower(), ENCODINGS)}")
        asked[table.column(name, "--encode")] = kind.lower()
    return asked


def surveyed(table: Table, columns: Iterable[int]) -> dict[int, Survey]:
    """Take the first look at these columns."""
    surveys = {column: Survey(table.names[column], f"{table}, column {table.option_for(column)}") for column in columns}
    for chunk in table.chunks(list(surveys)) if surveys else ():
        for column, survey in surveys.items():
            survey.first_look(chunk.columns[column])
            doubtful = survey.numbers.doubtful
            if doubtful is not None and survey.doubt is None:
                survey.doubt = f"{chunk.at(doubtful, column)}: {chunk.columns[column][doubtful]}"
    return surveys


def look_again(table: Table, surveys: dict[int, Survey], look: Callable[[Survey, pa.Array], None]) -> None:
    """Take another look at these columns."""
    for chunk in table.chunks(list(surveys)) if surveys else ():
        for column, survey in surveys.items():
            look(survey, chunk.columns[column])


def why_no_measure(survey: Survey) -> str | None:
    """Why a column is no plain number, going by its name and the first look. Stored models depend on the answer."""
    numbers = survey.numbers
    if is_id_name(survey.name):
        return "id-like"
    if last_word(survey.name) in SPLIT_WORDS:
        return "a split"
    if survey.vectors.fits:
        return None
    if not numbers.fits:
        return "text" if numbers.others or survey.vectors.matching else "empty"
    is_a_key = numbers.padded or (survey.rows > 20 and numbers.counts_up(survey.rows))
    is_a_code = numbers.others and last_word(survey.name) in NUMBERING_WORDS | CODE_WORDS  # 536365 beside C536379
    return "id-like" if is_a_key or is_a_code else None


def is_misnamed(survey: Survey) -> bool:
    """Whether it measures something, although its name ends as an id's or a split's does: h_index, face_mask."""
    *rest, last = words(survey.name) or [""]
    numbers = survey.numbers
    if not numbers.fits or numbers.padded or numbers.counts_up(survey.rows) or survey.name.startswith("__"):
        return False
    if last in ("index", "mask") and set(rest) - NEUTRAL_WORDS - {"row"} and not PART_WORDS & set(rest):
        return True
    return last in ("index", "mask", "key", "fold") and numbers.has_fractions


def read_column(chunk: Chunk, column: int, kind: DenseKind, spec: Tables, leave_out: str) -> np.ndarray:
    """A chunk's values of one column. A cell that is neither a value nor a gap is a question."""
    cells = chunk.columns[column]
    if kind.width == 1 and pa.types.is_binary(cells.type):
        cells = chunk.text(column)
    values, unreadable = kind.read(cells)
    if unreadable.any() and spec.unreadable_cells == "error":
        row = int(unreadable.argmax())
        shown = re.sub(r"\s", " ", str(cells[row]))[:40]
        raise InputError(
            f"{chunk.at(row, column)}: {shown} is not {kind.wanted}. Mend it, add --unreadable-cells gap to take "
            f"such cells as missing, or {leave_out.format(quote(chunk.table.option_for(column)))}."
        )
    return values
