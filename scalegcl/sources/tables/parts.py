"""One text file of a table, as batches of cells with their row numbers."""

import csv as strict_csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from scalegcl.base.errors import InputError
from scalegcl.sources.tables.dialect import (
    ATTRIBUTES,
    COMMENT,
    DECORATION,
    SPACES,
    WEIGHT,
    WHOLE_LINES,
    hash_is_ambiguous,
    ragged,
    sniff,
)
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.streams import encoding_of, not_text, unpacked
from scalegcl.sources.tables.workbooks import is_workbook, sheet_as_text
from scalegcl.storage.location import Location

MAX_LINE_BYTES = 2**22

Cells = tuple[np.ndarray, list[pa.Array]]


def _too_long(file: Location) -> InputError:
    return InputError(
        f"{file} has a line longer than the limit of {MAX_LINE_BYTES:,} bytes, or a quote that is never closed. "
        "Mend it, or use Parquet."
    )


class TextPart:
    typed = False

    def __init__(
        self,
        file: Location,
        spec: Tables,
        expected: Sequence[str],
        narrowest: int,
        header: bool | None,
        is_id: Callable[[str], bool] | None,
    ) -> None:
        self.file = file
        self.comments = spec.comments
        self.ids_first = True
        self.sheet: bytes | None = None
        self.encoding = "utf_8"
        separator = spec.separator
        if is_workbook(file):
            self.sheet = sheet_as_text(file, spec.sheet, "edges" if narrowest > 1 else "nodes")
            separator = "\t"
        text = self._head()
        if "\0" in text:
            raise not_text(file)
        self.dialect = sniff(
            text,
            file,
            separator=separator,
            header=header,
            comments=spec.comments,
            expected=expected,
            narrowest=narrowest,
            is_id=is_id,
        )
        self.width = self.dialect.width if self.dialect else 0
        self.names = self.dialect.header if self.dialect else None
        if self.dialect and self.dialect.weighted:
            self.width, self.names = 3, ["source", "target", "weight"]

    def _head(self) -> str:
        """Settle the file's encoding, and return its first whole lines."""
        with self._stream() as stream:
            head = stream.read(MAX_LINE_BYTES + 1)
        if len(head) > MAX_LINE_BYTES:
            # UTF-16 has a 0 beside each line break's byte, and must be cut between characters.
            end = max(head.rfind(b"\n"), head.rfind(b"\r"), 0)
            head = head[: end - end % 2 * (head[end - 1] == 0)]
            if head.count(b"\n") + head.count(b"\r") < 1 and len(head) < MAX_LINE_BYTES // 4:
                raise _too_long(self.file)
        self.encoding = encoding_of(self.file, head)
        return head.decode(self.encoding).removeprefix("\ufeff")

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        """The file's text, in UTF-8."""
        with unpacked(self.file) if self.sheet is None else pa.BufferReader(self.sheet) as stream:
            try:
                if self.encoding == "utf_8":
                    yield stream
                else:
                    yield pa.transcoding_input_stream(pa.input_stream(stream), self.encoding, "utf_8")
            except UnicodeError as error:
                raise not_text(self.file, "unknown") from error
            except pa.ArrowInvalid as error:
                if "straddl" in str(error):
                    raise _too_long(self.file) from error
                if "UTF8" in str(error):
                    raise not_text(self.file, [*re.findall(r"Row #(\d+)", str(error)), "unknown"][0]) from error
                raise

    def _parsed(self) -> Iterator[Cells]:
        assert self.dialect is not None
        separator, skipped = self.dialect.separator, self.dialect.skipped_lines
        spaced = separator == SPACES or len(separator) > 1  # Arrow splits at one character only.
        names, odd = [str(column) for column in range(1 if spaced else self.width)], []
        delimiter = WHOLE_LINES if spaced else separator

        def on_odd_row(row: Any) -> str:
            odd.append(row)
            return "skip"

        with self._stream() as stream:
            reader = csv.open_csv(
                stream,
                csv.ReadOptions(column_names=names, skip_rows=skipped, block_size=MAX_LINE_BYTES, use_threads=False),
                csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char=False if delimiter == WHOLE_LINES else '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            following = skipped + 1
            for batch in reader:
                self._check_odd(odd)
                rows = np.arange(following, following + len(batch) + len(odd))
                rows = np.setdiff1d(rows, [row.number for row in odd])[: len(batch)] if odd else rows
                following = int(rows[-1]) + 1 if len(rows) else following
                odd[:] = [row for row in odd if row.number >= following]
                yield self._split(rows, batch.column(0)) if spaced else (rows, list(map(_trimmed, batch.columns)))
            self._check_odd(odd)

    def _check_odd(self, odd: list[Any]) -> None:
        for row in odd:
            if row.text.lstrip().startswith("#") and "\n" in row.text:
                raise self._unclosed(row.number)
            if re.match(DECORATION, row.text.strip()):
                continue
            if row.text.strip(" \t,;|") and not (self.comments is not False and row.text.lstrip().startswith("#")):
                raise ragged(self.file, row.number, row.actual_columns, self.width)

    def _unclosed(self, row: int) -> InputError:
        return InputError(f"{self.file}, row {row}: an unclosed quote runs on into the rows below. Close or remove it.")

    def _check_quotes(self, rows: np.ndarray, columns: list[pa.Array]) -> None:
        """A quoted cell may hold line breaks. One that has swallowed a row of this table was never closed."""
        assert self.dialect is not None
        separator = self.dialect.separator
        for column in columns:
            if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
                continue
            for i in np.flatnonzero(_mask(pc.match_substring(column, "\n"))):
                cells = column[i].as_py().splitlines()[1].split(separator)
                if len(cells) != self.width:
                    continue
                form, own_form = (re.sub(r"\d+", "9", cell) for cell in (cells[0], columns[0][i].as_py()))
                if ("9" in form and form == own_form) or not self._is_valid_csv:
                    raise self._unclosed(rows[i])

    @cached_property
    def _is_valid_csv(self) -> bool:
        """Arrow takes any quotes. Python's reader can be strict, and is slow."""
        assert self.dialect is not None
        with self._stream() as stream:
            lines = islice(io.TextIOWrapper(stream, "utf-8-sig", newline=""), self.dialect.skipped_lines, None)
            try:
                deque(strict_csv.reader(lines, delimiter=self.dialect.separator, strict=True), maxlen=0)
            except strict_csv.Error:
                return False
        return True

    def _split(self, rows: np.ndarray, lines: pa.Array) -> Cells:
        lines = pc.utf8_trim_whitespace(lines)
        assert self.dialect is not None
        spaced = self.dialect.separator == SPACES
        weights = pc.struct_field(pc.extract_regex(lines, WEIGHT), 0).fill_null("1") if self.dialect.weighted else None
        if spaced and _mask(pc.ends_with(lines, "}")).any():
            lines = pc.replace_substring_regex(lines, ATTRIBUTES, "")
        if weights is not None:
            lines = pc.if_else(pc.equal(lines, ""), lines, pc.binary_join_element_wise(lines, weights, " "))
        cells = pc.utf8_split_whitespace(lines) if spaced else pc.split_pattern(lines, self.dialect.separator)
        widths = pc.list_value_length(cells).to_numpy()
        ignorable = _mask(pc.match_substring_regex(lines, "^$" if self.comments is False else "^(#|$)"))
        is_decoration = _mask(pc.match_substring_regex(lines, DECORATION))
        uneven = (widths != self.width) & ~ignorable & ~is_decoration
        if uneven.any():
            i = uneven.argmax()
            raise ragged(self.file, rows[i], widths[i], self.width)
        kept = (widths == self.width) & ~is_decoration
        cells = cells.filter(kept)
        return rows[kept], [pc.utf8_trim(pc.list_element(cells, i), '" ') for i in range(self.width)]

    def batches(self, wanted: Sequence[int]) -> Iterator[Cells]:
        if self.dialect is None or not self.has_data():
            return
        for rows, columns in self._parsed():
            self._check_quotes(rows, columns)
            if _mask(pc.starts_with(columns[0], "\ufeff")).any():  # Files that were joined end to end keep their marks.
                columns[0] = pc.replace_substring_regex(columns[0], '^\ufeff(?:"(.*)"$)?', r"\1")
            drop = _all(pc.equal(column, "") for column in columns)
            if self.names:  # They repeat their header too.
                named = zip(columns, self.names, strict=True)
                drop |= _all(_is_named(column, name, any_case=self.width > 1) for column, name in named)
            drop |= _all(pc.starts_with(column, "---") for column in columns)  # a rule under the header
            if (hashed := self._hashed(columns)).any():
                sure = _mask(pc.match_substring_regex(columns[0], COMMENT))
                if not self.comments and (doubtful := hashed & ~sure).any():
                    raise hash_is_ambiguous(self.file, rows[doubtful.argmax()])
                drop |= hashed
            yield rows[~drop], [columns[i].filter(~drop) if drop.any() else columns[i] for i in wanted]

    def _hashed(self, columns: list[pa.Array]) -> np.ndarray:
        """The rows that may be comments. In a column of free text, # is a character like any other."""
        first = columns[0]
        hashed = _mask(pc.starts_with(first, "#")) & (self.comments is not False)
        if not hashed.any() or self.ids_first or self.comments:
            return hashed
        others = first.filter(~hashed)
        if not _mask(pc.match_substring_regex(others, r"\pL\pL")).any():
            return hashed
        switched_off = _mask(pc.is_in(pc.utf8_ltrim(first, "# "), others))
        return hashed & (switched_off | _all(pc.equal(column, "") for column in columns[1:]))

    def has_data(self) -> bool:
        """Arrow refuses to skip a header that no line break follows."""
        assert self.dialect is not None
        with self._stream() as stream:
            head = stream.read(MAX_LINE_BYTES)
        return len(head) == MAX_LINE_BYTES or len(head.splitlines()) > self.dialect.skipped_lines


def _mask(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def _is_named(column: pa.Array, name: str, any_case: bool) -> pa.Array:
    if any_case and name.isascii():
        return pc.equal(pc.ascii_lower(column), name.lower())
    return pc.equal(column, name)


def _all(tests: Iterator[pa.Array]) -> np.ndarray:
    result = _mask(next(tests))
    while result.any() and (test := next(tests, None)) is not None:
        result = result & _mask(test)
    return result


def _trimmed(column: pa.Array) -> pa.Array:
    if pc.any(pc.starts_with(column, '="')).as_py():  # It keeps Excel from taking 007 for a number.
        column = pc.replace_substring_regex(column, '^="(.*)"$', r"\1")
    trimmed = pc.utf8_trim_whitespace(column)
    if trimmed.equals(column):
        return column
    # After `, ` a quote is not at the start of its field, so the parser has left it in.
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r'^\s+"(.*)"\s*$', r"\1"))
