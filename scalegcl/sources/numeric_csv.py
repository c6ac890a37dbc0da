"""OGB's headerless, gzipped tables of numbers, streamed."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from scalegcl.base.errors import InputError, first_line

BLOCK_BYTES = 2**21


def _readable_rows(path: Path) -> int:
    rows = 0
    with suppress(EOFError, OSError, zlib.error), gzip.open(path) as file:
        for _ in file:
            rows += 1
    return rows


def _explain(path: Path, error: Exception) -> InputError:
    if isinstance(error, OSError):
        row, cause = _readable_rows(path) + 1, f"the file is truncated or damaged ({first_line(error)})"
    else:
        place = re.search(r"Row #(\d+): (.*)", first_line(error))
        row, cause = (int(place[1]), place[2]) if place else (1, first_line(error))
    return InputError(f"{path}, row {row}: {cause}. OGB's files hold only numbers and commas; download it again.")


def read_numbers(path: Path, kind: pa.DataType, width: int | None = None) -> Iterator[np.ndarray]:
    """Chunks of rows. Without a `width`, every row must be as long as the first."""
    try:
        if width is None:
            with pa.input_stream(path) as stream:
                width = stream.read(BLOCK_BYTES).lstrip().partition(b"\n")[0].count(b",") + 1
        with pa.input_stream(path) as stream:
            if not stream.read(BLOCK_BYTES).strip():
                return
        names = [str(column) for column in range(width)]
        reader = csv.open_csv(
            path,
            read_options=csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
            convert_options=csv.ConvertOptions(
                column_types=dict.fromkeys(names, kind), null_values=[""] if pa.types.is_floating(kind) else []
            ),
        )
        for batch in reader:
            yield np.asarray(batch.to_tensor(null_to_nan=pa.types.is_floating(kind)))
    except (pa.ArrowInvalid, OSError) as error:
        raise _explain(path, error) from error
