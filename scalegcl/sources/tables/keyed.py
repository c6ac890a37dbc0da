"""Tables staged on disk by the text of their ids, for the join that numbers the nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.base.progress import track
from scalegcl.sources.tables.id_cells import as_whole_numbers
from scalegcl.sources.tables.table import Chunk, Table
from scalegcl.storage.ids import MAX_ID_BYTES, id_text, is_id_type

_PLACE = [("part", pa.int32()), ("line", pa.int64())]
EDGE_FIELDS = [("source", pa.string()), ("target", pa.string()), *_PLACE]
NODE_SCHEMA = pa.schema(
    [("id", pa.string()), ("position", pa.int64()), ("label", pa.string()), ("split", pa.int8()), *_PLACE]
)


def checked_ids(chunk: Chunk, column: int, if_empty: str = "") -> pa.Array:
    cells = chunk.columns[column]
    if not is_id_type(cells.type):
        raise InputError(
            f"{chunk.at(0, column)}: ids of type {cells.type} may have been rounded. Store them as integers or text."
        )
    text = id_text(cells)
    lengths = pc.binary_length(text).fill_null(0).to_numpy()
    broken = pc.match_substring_regex(text, "[\r\n\\x00]").fill_null(False).to_numpy(zero_copy_only=False)
    if (bad := (lengths == 0) | (lengths > MAX_ID_BYTES) | broken).any():
        i = int(bad.argmax())
        cause = f"longer than {MAX_ID_BYTES} bytes, or holds a line break or NUL, as after an unclosed quote"
        problem = f"{cause}. Mend or remove the row" if lengths[i] else f"empty. Mend or remove the row{if_empty}"
        raise InputError(f"{chunk.at(i, column)}: the id is {problem}.")
    return text


@dataclass
class Keyed:
    path: Path
    name: str
    table: Table | None = None
    id_columns: tuple[int, ...] = ()
    id_types: dict[int, pa.DataType] = field(default_factory=dict)  # by column, if the file's format has types
    label_encoding: str | None = None
    any_case: bool = False  # whether ids that differ only in letter case are one
    floats: set[int] = field(default_factory=set)  # the columns of ids that spell whole numbers as 1.0
    pinned: dict[str, str] = field(default_factory=dict)  # the `--encode` that reads each feature as it was read
    rows: int = 0
    report: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def at(self, part: int, line: int, end: int = 0) -> str:
        return self.table.at(part, line, self.id_columns[end]) if self.table else f"{self.name}, entry {line}"

    def ids(self, chunk: Chunk, column: int) -> pa.Array:
        if chunk.table.typed and not self.any_case:
            kind = chunk.columns[column].type  # Where the parts' types differ, the ids' own text decides.
            self.id_types[column] = kind if self.id_types.get(column, kind) == kind else pa.null()
        ids = checked_ids(chunk, column, ", or add --unknown-ids drop" if len(self.id_columns) == 2 else "")
        if column in self.floats:
            ids = as_whole_numbers(ids)
        return pc.utf8_lower(ids) if self.any_case else ids

    def write(self, schema: pa.Schema, batches: Iterable[list[Any]]) -> None:
        with (
            pq.ParquetWriter(self.path, schema, compression="lz4", use_dictionary=False) as writer,
            track(f"Reading {Path(self.name).name}", None, "rows") as meter,
        ):
            for columns in batches:
                writer.write_batch(pa.record_batch(columns, schema), row_group_size=2**16)
                self.rows += len(columns[0])
                meter.advance(len(columns[0]))


def place_of(chunk: Chunk) -> list[np.ndarray]:
    return [np.full(len(chunk.rows), chunk.part, np.int32), chunk.rows]
