"""Exports, read back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.lib import format as npy_format

from scalegcl.errors import InputError, explained
from scalegcl.exports.layout import NpyFiles
from scalegcl.storage.formats import read_manifest
from scalegcl.storage.location import Location, PathLike

REMOTE_BYTES = 2**26


@dataclass(frozen=True)
class Embeddings:
    """Row i of `vectors` belongs to `ids[i]`. `manifest` says which model and graph made them."""

    ids: np.ndarray
    vectors: np.ndarray
    manifest: dict[str, Any]


def whole_manifest(file: Location, path: Location) -> dict[str, Any]:
    manifest = read_manifest("embeddings", file)
    if manifest is None:
        raise InputError(f"{path} holds no finished embeddings. Make them with scalegcl run or scalegcl embed.")
    if not manifest["complete"]:
        raise InputError(f"The export in {path} was interrupted. Run the same command again to finish it.")
    return manifest


def _array(file: Location) -> np.ndarray:
    if not file.remote:
        return np.load(file.url, mmap_mode="r")
    with file.open() as stream:
        return npy_format.read_array(stream)


def load_embeddings(path: PathLike) -> Embeddings:
    """Open the embeddings of a run or an export. Local .npy files are mapped, not read."""
    with explained():
        location = Location(path)
        files = NpyFiles.at(location)
        manifest = whole_manifest(files.manifest, location)
        if not files.intact(manifest):
            raise InputError(f"{files.vectors} or its ids are missing or truncated. Export them again.")
        return Embeddings(_array(files.ids), _array(files.vectors), manifest)


def read_rows(file: Location, nodes: np.ndarray) -> torch.Tensor:
    """Some rows of an .npy file, given in ascending order, without reading the rest."""
    if not file.remote:
        return torch.from_numpy(np.asarray(_array(file)[nodes], np.float32))
    with file.open() as stream:
        npy_format.read_magic(stream)
        (_, width), _, dtype = npy_format.read_array_header_1_0(stream)
        start, row_bytes = stream.tell(), width * dtype.itemsize
        out, done = np.empty((len(nodes), width), np.float32), 0
        while done < len(nodes):
            near = nodes[done : np.searchsorted(nodes, nodes[done] + REMOTE_BYTES // row_bytes + 1)]
            stream.seek(start + int(near[0]) * row_bytes)
            rows = np.frombuffer(stream.read(int(near[-1] - near[0] + 1) * row_bytes), dtype).reshape(-1, width)
            out[done : done + len(near)] = rows[near - near[0]]
            done += len(near)
    return torch.from_numpy(out)
