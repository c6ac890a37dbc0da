"""A file of answers about nodes, as Parquet or CSV. It appears whole, and replaces only a file of its own kind."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalegcl.base.errors import InputError
from scalegcl.exports.gone import as_spreadsheet
from scalegcl.storage.location import Location

MARK = b"scalegcl-answers"
# CSV has no room for a mark, so our files are known by how their headers begin.
HEADERS = {
    "predict": (b'"id","prediction","probability"', b'"id","prediction","learnt_from"'),
    "neighbors": (b'"id","neighbor","rank","score"',),
    "recommend": (b'"id","neighbor","rank","score"', b'"id","neighbor","score","linked"'),
}


def _is_csv(file: Location) -> bool:
    return file.name.lower().endswith(".csv")


def _is_written_by(file: Location, command: str) -> bool:
    with file.open() as stream:
        if _is_csv(file):
            return stream.read(64).startswith(HEADERS[command])
        try:
            about = (pq.read_schema(stream).metadata or {}).get(MARK)
        except pa.ArrowInvalid:
            return False
    if about is None:
        return False
    described = json.loads(about)
    return command == described.get("command", "neighbors" if "searches" in described else "predict")


def check_answers(out: Location, command: str) -> None:
    """Refuse a target that is neither Parquet nor CSV, or a file that this command did not write."""
    if not out.name.lower().endswith((".parquet", ".csv")) or (out.exists() and not out.is_file()):
        raise InputError(f"--out {out} must be a file whose name ends in .parquet or .csv.")
    if out.exists() and out.size() and not _is_written_by(out, command):
        raise InputError(f"{out} exists, and scalegcl {command} did not write it. Choose another --out, or remove it.")


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    return column


def _write_csv(file: IO[bytes], tables: Iterator[pa.Table]) -> None:
    for number, table in enumerate(tables):
        file.write(as_spreadsheet(pa.table(list(map(_flat, table.columns)), table.column_names), not number))


def _write_parquet(file: IO[bytes], tables: Iterator[pa.Table], about: str) -> None:
    first = next(tables)
    with pq.ParquetWriter(file, first.schema.with_metadata({MARK: about})) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_answers(out: Location, tables: Iterable[pa.Table], about: str) -> int:
    """Write at least one table, and return the number of rows. Parquet gets `about` in its metadata."""
    rows = 0

    def counted() -> Iterator[pa.Table]:
        nonlocal rows
        for table in tables:
            rows += len(table)
            yield table

    target = out.resolved()
    target.parent.remove_partials(f"{target.name}.")
    with target.writing() as file:
        if _is_csv(out):
            _write_csv(file, counted())
        else:
            _write_parquet(file, counted(), about)
    return rows


def copy_answers(file: Location, out: Location) -> None:
    """Write a local Parquet file of answers again, in the form that `out` asks for."""
    table = pq.read_table(file.url)
    write_answers(out, [table], table.schema.metadata[MARK].decode())
