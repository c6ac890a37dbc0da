"""A hash for each original id, and the noise that stands in for features."""

import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numba import uint64

from scalegcl.graph.store import STRUCTURAL_NAMES, Graph
from scalegcl.kernels.jit import serial
from scalegcl.kernels.numba_draws import draw
from scalegcl.storage.ids import id_text
from scalegcl.storage.manifests import NodeType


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
        np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1], np.frombuffer(data or b"", np.uint8)
    )


def node_hashes(graph: Graph, start: int, stop: int) -> np.ndarray:
    """The hashes of a run of nodes' ids, with their types mixed in."""
    return typed_hashes(graph.ids(start, stop), graph.types, start)


def type_salt(name: str) -> int:
    """What a type mixes into its ids' hashes."""
    return zlib.crc32(name.encode())


def typed_hashes(ids: pa.Array, types: Sequence[NodeType], start: int) -> np.ndarray:
    """The hashes of the ids of the rows from `start` on, with their types mixed in."""
    hashes = id_hashes(ids)
    for kind in types:
        hashes[max(kind["start"] - start, 0) : max(kind["stop"] - start, 0)] ^= type_salt(kind["name"])
    return hashes


@serial
def tickets(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each pair of hashes, the same either way round."""
    out = np.empty(len(first))
    for i in range(len(out)):
        one = first[i]
        other = second[i]
        out[i] = (draw(draw(min(one, other), 0, 1) ^ max(one, other), 0, 2) >> np.uint64(11)) / 2.0**53
    return out


@serial
def noise(key: int, seeds: np.ndarray, width: int) -> np.ndarray:
    """A row for each seed, near enough to standard normal: every value is a sum of four uniform ones."""
    out = np.empty((len(seeds), width), np.float32)
    for i in range(len(seeds)):
        row_key = draw(key, 0, seeds[i])
        for c in range(width):
            bits = draw(row_key, 0, c)
            bits = (bits & uint64(0xFFFF0000FFFF)) + (bits >> uint64(16) & uint64(0xFFFF0000FFFF))
            total = np.int32((bits + (bits >> uint64(32))) & uint64(0xFFFFFFFF))
            out[i, c] = np.float32(total - 131070) * np.float32(3**0.5 / 65536)
    return out


def structural_features(hashes: np.ndarray, width: int = len(STRUCTURAL_NAMES)) -> np.ndarray:
    """Noise that stands in for features. Smoothed over the edges, a node's own noise places it."""
    return noise(np.uint64(0), hashes, width)
