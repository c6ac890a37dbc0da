"""One file of a table whose format has types: Parquet, JSON Lines, or what a library has loaded."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import json

from scalegcl.base.errors import InputError, first_line, is_passing
from scalegcl.columns.vectors import of_spark
from scalegcl.sources.tables.dialect import MOST_COLUMNS, too_wide
from scalegcl.sources.tables.parts import MAX_LINE_BYTES, Cells
from scalegcl.sources.tables.streams import unpacked
from scalegcl.storage.location import Location

BATCH_VALUES = 2**20
MOST_FIELDS = MOST_COLUMNS + 1  # A Parquet schema lists its root too.


class TypedPart(ABC):
    """A part whose format names its columns and gives their types."""

    typed = True

    def __init__(self, file: Any, names: list[str]) -> None:
        if len(names) > MOST_COLUMNS:
            raise too_wide(file)
        self.file, self.names, self.width = file, names, len(names)

    @abstractmethod
    def _read(self, names: list[str]) -> Iterator[pa.RecordBatch]: ...

    def batches(self, wanted: Sequence[int]) -> Iterator[Cells]:
        names, done = [self.names[i] for i in wanted], 0
        for batch in self._read(sorted(set(names))):
            columns = [batch[name] for name in names]
            decoded = [each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in columns]
            yield np.arange(done + 1, done + len(batch) + 1), list(map(of_spark, decoded))
            done += len(batch)


class ParquetPart(TypedPart):
    def __init__(self, file: Location) -> None:
        with self._open(file) as parquet:
            super().__init__(file, parquet.schema_arrow.names)

    @staticmethod
    @contextmanager
    def _open(file: Location) -> Iterator[pq.ParquetFile]:
        with file.open() as stream:
            try:
                # Opening a file takes some kB for each column, so the reader is told the limit.
                yield pq.ParquetFile(
                    stream, buffer_size=2**20, pre_buffer=False, thrift_container_size_limit=MOST_FIELDS
                )
            except (pa.ArrowInvalid, OSError) as error:
                if is_passing(error):
                    raise
                if "Exceeded size limit" in str(error):
                    raise too_wide(file) from error
                raise InputError(f"{file} is half-written, damaged or not Parquet: {first_line(error)}") from error

    def _read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open(self.file) as parquet:
            meta, values = parquet.metadata, 1
            if meta.num_row_groups:
                group = meta.row_group(0)
                values = sum(group.column(i).num_values for i in range(meta.num_columns)) // max(group.num_rows, 1)
            yield from parquet.iter_batches(max(1, BATCH_VALUES // max(values, 1)), columns=names)


class JsonLinesPart(TypedPart):
    def __init__(self, file: Location) -> None:
        with self._open(file) as reader:
            super().__init__(file, reader.schema.names)

    @staticmethod
    @contextmanager
    def _open(file: Location) -> Iterator[pa.RecordBatchReader]:
        with unpacked(file) as stream:
            try:
                yield json.open_json(stream, json.ReadOptions(use_threads=False, block_size=MAX_LINE_BYTES))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"{file} must hold a JSON object on each line, with the same keys and types: {first_line(error)}"
                ) from error

    def _read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open(self.file) as reader:
            yield from reader


class LoadedPart(TypedPart):
    def __init__(self, file: str, table: pa.Table, typed: bool) -> None:
        """Unless it is `typed`, its ids are integers if they all read as such, as a text table's are."""
        super().__init__(file, table.column_names)
        self.table, self.typed = table, typed

    def _read(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        return iter(self.table.to_batches(max(1, BATCH_VALUES // self.width)))
