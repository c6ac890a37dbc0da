"""OGB's headerless, gzipped tables of numbers, streamed by Arrow. They have one dialect, so nothing is detected."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from scalegcl.base.errors import InputError, first_line


def read_numbers(path: Path, kind: pa.DataType, width: int | None = None) -> Iterator[np.ndarray]:
    """Chunks of rows. Without a `width`, every row must be as long as the first."""
    rows = 0
    gaps = pa.types.is_floating(kind)

    def opened() -> pa.NativeFile:
        return pa.input_stream(pa.OSFile(os.fsencode(path)), "gzip")

    try:
        width = width or len(csv.open_csv(opened(), csv.ReadOptions(autogenerate_column_names=True)).schema)
        names = list(map(str, range(width)))
        reading = csv.ReadOptions(column_names=names, block_size=2**21, use_threads=False)
        converting = csv.ConvertOptions(column_types=dict.fromkeys(names, kind), null_values=[""] if gaps else [])
        for batch in csv.open_csv(opened(), reading, convert_options=converting):
            rows += len(batch)
            yield np.asarray(batch.to_tensor(null_to_nan=gaps))
    except OSError as error:
        cause = f"the file is truncated or damaged ({first_line(error)})"
        raise InputError(f"{path}, from row {rows + 1} on: {cause}. Download it again.") from error
    except pa.ArrowInvalid as error:
        if "Empty CSV file" not in str(error):
            cause = re.sub(r".*Row #", "row ", first_line(error))
            raise InputError(
                f"{path}, {cause}. OGB's files hold only numbers and commas; download it again."
            ) from error
