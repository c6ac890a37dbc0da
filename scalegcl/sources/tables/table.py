"""A table in one file or a folder of parts, with columns found by name or number."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import InputError, suggestion
from scalegcl.columns.names import bare, folded
from scalegcl.sources.tables.foreign import json_array, refuse_if_foreign
from scalegcl.sources.tables.parts import TextPart
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.streams import unpacked
from scalegcl.sources.tables.typed_parts import JsonLinesPart, LoadedPart, ParquetPart, TypedPart
from scalegcl.sources.tables.workbooks import is_workbook
from scalegcl.storage.location import Location

ROUNDED_FROM = 10**11  # A spreadsheet rounds numbers of twelve digits.


def _refuse_unsafe(folder: Location, paths: list[str]) -> None:
    steps = {step for path in paths for step in path.split("/")}
    beside = (folder.parent / "metadata").names() if folder.name == "data" else []
    managed = {"Delta": "_delta_log" in steps, "Hudi": ".hoodie" in steps}
    managed["Iceberg"] = any(name.endswith(".metadata.json") for name in (*steps, *beside))
    if kind := next(filter(managed.get, managed), None):
        raise InputError(
            f"{folder} is a {kind} table, whose files include rows that have been deleted or replaced. "
            "Export a snapshot of it as plain Parquet."
        )
    begun = {
        step for step in steps if step.startswith("_started_") and step.replace("started", "committed") not in steps
    }
    unfinished = {
        step for step in steps if re.search(r"^_temporary$|^\.spark-staging|\.(inprogress|tmp)$|\._COPYING_$", step)
    }
    if marker := min(begun | unfinished, default=None):
        raise InputError(
            f"{folder} is half-written: it holds {marker}. Wait for the job that writes it, or run that again."
        )


def files_of(location: Location) -> dict[str, Location]:
    """A table's files, by their paths within it. Markers, such as _SUCCESS and .crc files, are left out."""
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    if location.is_file():
        return {location.name: location}
    paths = location.tree()
    _refuse_unsafe(location, paths)
    visible = [path for path in paths if not re.search(r"(^|/)[_.]|\.crc$|_\$folder\$$", path)]
    files = {path: location / path for path in visible if (location / path).is_file()}
    files = dict(sorted(files.items(), key=lambda item: "header" not in item[1].name.lower()))  # Neo4j's is apart.
    if not files:
        raise InputError(f"{location} holds no data files. Check the path.")
    return files


def _typed_part(file: Location) -> TypedPart | None:
    if is_workbook(file):
        return None
    with unpacked(file) as stream:
        head = stream.read(64)
    refuse_if_foreign(file, head)
    if re.match(rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"', head):
        return LoadedPart(str(file), json_array(file), typed=True)
    if file.name.lower().endswith((".parquet", ".pq")) or head.startswith(b"PAR1"):
        return ParquetPart(file)
    return JsonLinesPart(file) if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', head) else None


def _folder_columns(within: str, stored: list[str]) -> dict[str, str | None]:
    """The key=value steps of a part's path."""
    steps = (step.partition("=") for step in within.split("/")[:-1])
    found = {key: unquote(value) for key, equals, value in steps if equals and folded(key) not in map(folded, stored)}
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in found.items()}


@dataclass(frozen=True)
class Chunk:
    table: "Table"
    part: int
    rows: np.ndarray
    columns: dict[int, pa.Array]

    def at(self, index: int, column: int) -> str:
        return self.table.at(self.part, int(self.rows[index]), column)

    def only(self, kept: np.ndarray) -> "Chunk":
        """The rows that this mask keeps."""
        if kept.all():
            return self
        columns = {column: cells.filter(kept) for column, cells in self.columns.items()}
        return replace(self, rows=self.rows[kept], columns=columns)

    def text(self, column: int) -> pa.Array:
        try:
            return self.columns[column].cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            kind = self.columns[column].type
            raise InputError(
                f"{self.table}, column {self.table.names[column]}: its {kind} values are not UTF-8 text or numbers. "
                "Convert them, or leave the column out with --ignore-columns."
            ) from None


def _as_whole_numbers(ids: pa.Array) -> pa.Array:
    """pandas turns whole ids into floats once one is missing. Turn them back, unless they may have been rounded."""
    if not pa.types.is_float64(ids.type):
        return ids
    values = ids.to_numpy(zero_copy_only=False)
    is_missing = np.isnan(values)
    values = np.where(is_missing, 0, values)
    if (abs(values) >= ROUNDED_FROM).any() or (values % 1).any():
        return ids
    return pa.array(values.astype(np.int64), mask=is_missing)


class Table:
    def __init__(
        self,
        path: str,
        spec: Tables,
        named: Sequence[str | None],
        narrowest: int,
        is_id: Callable[[str], bool] | None = None,
        loaded: pa.Table | None = None,
        typed_ids: bool = False,
    ) -> None:
        """`named` are the columns that the user has asked for, which help to find a header."""
        self.location = Location(path)
        expected = [name for name in named if name and not re.fullmatch(r"(?i)-?\d+|none", name)]
        self.parts: list[TextPart | TypedPart] = []
        self.constants: list[dict[str, str | None]] = []
        self.is_loaded = loaded is not None
        self._id_columns: set[int] = set()
        empty = []
        self.title = str(self.location) if loaded is None else path
        for within, file in (files_of(self.location) if loaded is None else {"": self.location}).items():
            header = spec.header
            if self.parts:  # The first part has settled whether there is a header.
                expected = self.parts[0].names or []
                header = None if expected and not self._has_header_file else False
            typed = _typed_part(file) if loaded is None else LoadedPart(path, loaded, typed_ids)
            part = typed or TextPart(file, spec, expected, narrowest, header, is_id)
            if not part.width:
                empty.append(within)
                continue
            self.parts.append(part)
            # Beside a text table of edges, one more column could only make its ends unclear.
            self.constants.append(
                _folder_columns(within, part.names) if part.names and (typed or narrowest < 2) else {}
            )
        if empty and self.parts and not (self.location / "_SUCCESS").exists():
            raise InputError(
                f"{self} has empty parts, such as {empty[0]}, as a job that failed leaves them. Write them again, "
                "or if no rows are missing, remove them or add an empty file named _SUCCESS."
            )
        first = self.parts[0] if self.parts else None
        self.has_header, self.typed = bool(first and first.names), bool(first and first.typed)
        self.names = self._names_in(0) if first else []
        # The folders of a text table are its label or split, and are ids or features only when asked for.
        self.only_if_asked = set(range(first.width, len(self.names))) if first and not self.typed else set()
        for number, part in enumerate(self.parts):
            names = self._names_in(number)
            if len(names) != len(self.names) or (
                part.names and sorted(map(folded, names)) != sorted(map(folded, self.names))
            ):
                raise InputError(f"{part.file} has other columns than {self.parts[0].file}. Give one table's parts.")
        counts = Counter(folded(name) for name in self.names if name)
        if narrowest > 1 and not self.typed and len(set(map(folded, self.names[:2]))) == 1:
            counts[folded(self.names[0])] -= 1  # An edge's ends may both be called node_id.
        if name := next((key for key, count in counts.items() if count > 1), None):
            raise InputError(f"{self} has two columns named {name}. Rename one.")
        # Only the rows that have something in this column are the table's.
        self._required = None
        if self.holds_both:
            self._required = self.find("_start" if narrowest > 1 else "_id")

    @property
    def _has_header_file(self) -> bool:
        first = self.parts[0]
        return isinstance(first, TextPart) and "header" in first.file.name.lower() and not first.has_data()

    @property
    def holds_both(self) -> bool:
        """Whether it has rows for nodes and rows for edges, as Neo4j's APOC exports them."""
        return {"_id", "_labels", "_start", "_end"} <= set(self.names)

    def _names_in(self, number: int) -> list[str]:
        part = self.parts[number]
        return [*(part.names or [f"column {i + 1}" for i in range(part.width)]), *self.constants[number]]

    def keep_ids_in(self, columns: Sequence[int]) -> None:
        self._id_columns = set(columns)
        for part in self.parts:
            if isinstance(part, TextPart):
                part.ids_first = 0 in columns

    def __str__(self) -> str:
        return self.title

    @property
    def titles(self) -> list[str]:
        return [
            title for part in self.parts if isinstance(part, TextPart) and part.dialect for title in part.dialect.titles
        ]

    def at(self, part: int, row: int, column: int) -> str:
        return f"{self.parts[part].file}, row {row}, column {self.names[column] if self.has_header else column + 1}"

    def find(self, *names: str) -> int | None:
        """The first column that has one of these names, with its stated type or without."""
        return next((self._places[folded(name)] for name in names if folded(name) in self._places), None)

    @cached_property
    def _places(self) -> dict[str, int]:
        backwards = list(enumerate(self.names))[::-1]
        return {folded(spell(name)): column for spell in (bare, str) for column, name in backwards}

    def option_for(self, column: int) -> str:
        """What names this column in an option."""
        name = self.names[column]
        return name if self.has_header and name and self.find(name) == column else str(column + 1)

    def role(self, name: str | None, option: str) -> int | None:
        """The column that an option names. `none` names none."""
        if not name or (name.lower() == "none" and self.find(name) is None):
            return None
        return self.column(name, option)

    def column(self, name: str, option: str) -> int:
        """By name in any case, or by number from 1, or from -1 at the end."""
        found = self.find(name)
        if found is None and re.fullmatch(r"-?\d+", name) and 0 < abs(int(name)) <= len(self.names):
            found = int(name) - 1 if int(name) > 0 else len(self.names) + int(name)
        if found is None:
            numbered = f"It has no header, so give a number from 1 to {len(self.names)}."
            advice = suggestion(name, self.names[:40]) if self.has_header else numbered
            raise InputError(f"{option} {name}: {self} has no such column. {advice}")
        return found

    def chunks(self, wanted: Sequence[int]) -> Generator[Chunk, None, None]:
        """The table's rows, some at a time, with these columns."""
        if self._required is None:
            yield from self._all_chunks(wanted)
            return
        for chunk in self._all_chunks(sorted({*wanted, self._required})):
            is_own = pc.binary_length(chunk.text(self._required)).fill_null(0).to_numpy() > 0
            if is_own.any():
                yield chunk.only(is_own)

    def _all_chunks(self, wanted: Sequence[int]) -> Generator[Chunk, None, None]:
        for number, part in enumerate(self.parts):
            keys = list(map(folded, self._names_in(number) if part.names else self.names))
            same, places = keys == list(map(folded, self.names)), {key: place for place, key in enumerate(keys)}
            where = {i: i if same else places[folded(self.names[i])] for i in wanted}
            stored, constants = [i for i in where if where[i] < part.width], list(self.constants[number].values())
            for rows, cells in part.batches([where[i] for i in stored]):
                columns = dict(zip(stored, cells, strict=True))
                for i in where.keys() - columns.keys():
                    columns[i] = pa.repeat(pa.scalar(constants[where[i] - part.width], pa.string()), len(rows))
                for i in self._id_columns & columns.keys():
                    columns[i] = _as_whole_numbers(columns[i])
                if len(rows):
                    yield Chunk(self, number, rows, columns)
