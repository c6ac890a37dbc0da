"""The arrays in an .npz archive, streamed: a deflated member can be neither mapped nor held in memory."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.parallel import spans
from scalegcl.storage.npy import raw

CHUNK_VALUES = 2**20


class Member:
    """One array of an .npz archive."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self._row = 0
        with self._open():
            pass

    def __str__(self) -> str:
        return f"{self.path} ({self.name})"

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        from scalegcl.sources.inflating import InflateError, open_member  # Only this file format needs isal.

        try:
            with zipfile.ZipFile(self.path) as archive, open_member(archive, f"{self.name}.npy") as stream:
                old = npy_format.read_magic(stream) == (1, 0)
                if old:
                    read = npy_format.read_array_header_1_0
                else:
                    read = npy_format.read_array_header_2_0
                self.shape, self.fortran_order, self.dtype = read(stream)
                if self.dtype.kind not in "biuf":
                    raise InputError(f"{self} holds {self.dtype} values, not numbers.")
                yield stream
        except KeyError:
            raise InputError(f"{self.path} has no array named {self.name}. Download it again.") from None
        except (zipfile.BadZipFile, InflateError, EOFError, ValueError) as error:
            raise InputError(
                f"{self}, row {self._row + 1}: the file is truncated or damaged ({first_line(error)}). "
                "Download it again."
            ) from error

    def _read(self, stream: IO[bytes], rows: int, width: int) -> Iterator[np.ndarray]:
        """The stream's next `rows` runs of `width` values."""
        row_bytes = width * self.dtype.itemsize
        for low, high in spans(rows, max(1, CHUNK_VALUES // width)):
            self._row = low
            data = stream.read((high - low) * row_bytes)
            if len(data) < (high - low) * row_bytes:
                self._row += len(data) // row_bytes
                raise EOFError("the array ends early")
            yield np.frombuffer(data, self.dtype).reshape(-1, width)

    def _values(self, rows: int, width: int) -> Iterator[np.ndarray]:
        with self._open() as stream:
            yield from self._read(stream, rows, width)

    def rows(self, work: Path) -> Iterator[np.ndarray]:
        """Yield the array's rows in chunks. `work` is a folder for temporary files."""
        count = self.shape[0]
        width = prod(self.shape[1:])
        if not self.fortran_order or width == 1:
            yield from self._values(count, width)
            return
        # Column-major rows are spread over the whole stream, so inflate it to disk first.
        inflated = work / f"{self.name}.columns"
        with inflated.open("wb") as file:
            for chunk in self._values(count * width, 1):
                file.write(raw(chunk))
        columns = np.memmap(inflated, self.dtype, "r", shape=(width, count))
        for low, high in spans(count, max(1, CHUNK_VALUES // width)):
            yield np.ascontiguousarray(columns[:, low:high].T)
        inflated.unlink()

    def pairs(self, work: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The columns of a 2 × E array of integers."""
        if len(self.shape) != 2 or self.shape[0] != 2 or self.dtype.kind not in "iu":
            raise InputError(f"{self} must be 2 × E integers, but is {self.shape} {self.dtype}.")
        count = self.shape[1]
        if self.fortran_order:
            yield from ((chunk[:, 0], chunk[:, 1]) for chunk in self._values(count, 2))
            return
        # All sources come before any target, so they wait on disk.
        with self._open() as stream, tempfile.TemporaryFile(dir=work) as waiting:
            for sources in self._read(stream, count, 1):
                waiting.write(raw(self._narrowed(sources[:, 0])))
            waiting.seek(0)
            for targets in self._read(stream, count, 1):
                yield np.frombuffer(waiting.read(4 * len(targets)), np.int32), targets[:, 0]

    def _narrowed(self, ids: np.ndarray) -> np.ndarray:
        narrow = ids.astype(np.int32)
        wrong = np.flatnonzero(narrow != ids)
        if len(wrong):
            raise InputError(f"{self}, row {self._row + wrong[0] + 1}: node id {ids[wrong[0]]} is out of range.")
        return narrow
