"""A hash for each original id."""

import numpy as np
import pyarrow as pa

from scalegcl.kernels.numba_code import draw, serial
from scalegcl.storage.ids import id_text


@serial
def _hash_strings(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    out = np.zeros(len(offsets) - 1, np.uint64)
    for i in range(len(out)):
        for position in range(offsets[i], offsets[i + 1]):
            out[i] = draw(out[i], 1, data[position])
    return out


def id_hashes(ids: pa.Array) -> np.ndarray:
    """64 bits for each id. Structural features are made from them, so they must never change."""
    text = id_text(ids)
    _, offsets, data = text.buffers()
    return _hash_strings(
        np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1], np.frombuffer(data, np.uint8)
    )
