""".npy files, streamed. Plain writes turn a full disk into an error; through a map it would be a SIGBUS."""

import io
from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import DTypeLike

from scalegcl.base.parallel import spans


def header(shape: tuple[int, ...], dtype: DTypeLike) -> bytes:
    """The bytes that start an .npy file of this shape and type."""
    buffer = io.BytesIO()
    fields = {"descr": npy_format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


def raw(array: np.ndarray) -> Any:
    """An array's bytes, without a copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def allocate(path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A mapped file of zeros, for scattered writes. Writing them out first claims the room on the disk."""
    with path.open("wb") as file:
        file.write(header(shape, dtype))
        for start, stop in spans(prod(shape) * np.dtype(dtype).itemsize, 2**22):
            file.write(bytes(stop - start))
    return np.asarray(np.load(path, mmap_mode="r+"))


def write_rows(path: Path, chunks: Iterable[np.ndarray], dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> int:
    """Write chunks of rows whose total is not known beforehand, and return it."""
    rows = 0
    with path.open("wb") as file:
        file.write(header((0, *row_shape), dtype))  # NumPy pads a header so that its first axis can grow.
        for chunk in chunks:
            file.write(raw(chunk.astype(dtype, copy=False)))
            rows += len(chunk)
        file.seek(0)
        file.write(header((rows, *row_shape), dtype))
    return rows
