"""Arrays in temporary files of the cache, for data that need not fit in memory. A kill leaves nothing of them."""

from collections.abc import Iterable
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from scalegcl.storage.cache import temporary_file
from scalegcl.storage.npy import raw


def mapped(file: IO[bytes], dtype: DTypeLike) -> np.ndarray:
    """All that has been written to the file. The map outlives it."""
    file.flush()
    if not file.tell():
        return np.empty(0, dtype)
    return np.memmap(file, dtype, "r")


def spilled(chunks: Iterable[np.ndarray], dtype: DTypeLike) -> np.ndarray:
    """The chunks' values, one after another, in a mapped temporary file."""
    with temporary_file() as file:
        file.writelines(map(raw, chunks))
        return mapped(file, dtype)


def places_among(kept: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The position of each node in `kept`, which is in ascending order and must hold them all."""
    places = np.searchsorted(kept, nodes)
    assert np.array_equal(kept[places], nodes), "a row was asked for that was not kept"
    return places
