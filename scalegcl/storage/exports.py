"""Which files make up an export, and reading them back. docs/formats.md describes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import IO, Any

import numpy as np
import pyarrow.parquet as pq
from numpy.lib import format as npy_format

from scalegcl.base.errors import InputError, explained
from scalegcl.base.parallel import spans
from scalegcl.storage.ids import ids_to_numpy
from scalegcl.storage.location import Location, PathLike
from scalegcl.storage.manifests import EXPORT, ExportManifest

REMOTE_GAP, REMOTE_ROWS = 2**12, 2**16
PARQUET_MANIFEST = "_scalegcl.json"  # Readers of Parquet folders skip names that start with _.


class NoExport(InputError):
    """Exporting again would mend it."""


@dataclass(frozen=True)
class NpyFiles:
    vectors: Location

    @classmethod
    def at(cls, path: Location) -> "NpyFiles":
        """`path` is the .npy file, or a folder for embeddings.npy."""
        return cls(path if path.name.lower().endswith(".npy") else path / "embeddings.npy")

    @property
    def ids(self) -> Location:
        return self.vectors.parent / f"{self.vectors.name[:-4]}.ids.npy"

    @property
    def manifest(self) -> Location:
        return self.vectors.parent / f"{self.vectors.name[:-4]}.manifest.json"


@dataclass(frozen=True)
class Embeddings:
    """Row i of `vectors` belongs to `ids[i]`. `manifest` says which model and graph made them."""

    ids: np.ndarray
    vectors: np.ndarray
    manifest: dict[str, Any]


def manifest_at(path: Location) -> ExportManifest:
    """The manifest of the export at `path`, which must be whole."""
    files, sharded = NpyFiles.at(path), (path / PARQUET_MANIFEST).exists()
    manifest = EXPORT.read(path / PARQUET_MANIFEST if sharded else files.manifest)
    if manifest is None:
        raise NoExport(f"{path} holds no finished embeddings. Make them with scalegcl run or scalegcl embed.")
    if not manifest["complete"]:
        raise NoExport(f"The export in {path} was interrupted. Run the same command again to finish it.")
    sizes = [(files.vectors, manifest.get("vector_bytes")), (files.ids, manifest.get("id_bytes"))]
    sizes = [(path / name, size) for name, size in manifest["shards"].items()] if sharded else sizes
    if damaged := [file for file, size in sizes if not file.exists() or file.size() != size]:
        raise NoExport(f"{damaged[0]} is missing or truncated. Export it again.")
    return manifest


def key_at(path: Location) -> str | None:
    """The key of the export at `path`, if there is a whole one."""
    try:
        return manifest_at(path)["key"]
    except NoExport:
        return None


def _array(file: Location) -> np.ndarray:
    if not file.remote:
        return np.load(file.url, mmap_mode="r")
    with file.open() as stream:
        return npy_format.read_array(stream)


def _row_reader(stream: IO[bytes]) -> Callable[[int, int], np.ndarray]:
    """Reads a run of rows from an open .npy file."""
    npy_format.read_magic(stream)
    shape, _, dtype = npy_format.read_array_header_1_0(stream)
    first, row_bytes = stream.tell(), prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> np.ndarray:
        stream.seek(first + start * row_bytes)
        return np.frombuffer(stream.read((stop - start) * row_bytes), dtype).reshape(-1, *shape[1:])

    return read


def blocks_of(path: Location, values: int) -> Iterator[tuple[np.ndarray, Callable[[], np.ndarray]]]:
    """An export in blocks of about that many values: their ids, and a function that gives their vectors."""
    manifest, files = manifest_at(path), NpyFiles.at(path)
    width = manifest["width"]
    rows = max(1, values // width)
    if "shards" not in manifest:
        with files.ids.open() as id_file, files.vectors.open() as vector_file:
            ids, vectors = _row_reader(id_file), _row_reader(vector_file)
            yield from ((ids(*span), partial(vectors, *span)) for span in spans(manifest["rows"], rows))
        return
    for name in manifest["shards"]:
        with (path / name).open() as file:
            for batch in pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(rows):
                yield (
                    ids_to_numpy(batch["id"]),
                    partial(np.reshape, batch["embedding"].flatten().to_numpy(), (-1, width)),
                )


def load_embeddings(path: PathLike) -> Embeddings:
    """Open the embeddings of a run or an export. Local .npy files are mapped; anything else is read into memory."""
    with explained():
        location = Location(path)
        manifest, files = manifest_at(location), NpyFiles.at(location)
        if "shards" not in manifest:
            return Embeddings(_array(files.ids), _array(files.vectors), dict(manifest))
        ids, vectors, done = [], np.empty((manifest["rows"], manifest["width"]), manifest["precision"]), 0
        for block, read in blocks_of(location, 2**23):
            vectors[done : done + len(block)] = read()
            ids.append(block)
            done += len(block)
        return Embeddings(np.concatenate(ids), vectors, dict(manifest))


def read_rows(file: Location, nodes: np.ndarray) -> np.ndarray:
    """Some rows of an .npy file, given in ascending order, without reading the rest."""
    if not file.remote:
        return np.asarray(_array(file)[nodes], np.float32)
    with file.open() as stream:
        read = _row_reader(stream)
        # Rows that lie close together come in one request.
        runs = np.split(nodes, np.flatnonzero((np.diff(nodes) > REMOTE_GAP) | (np.diff(nodes // REMOTE_ROWS) > 0)) + 1)
        rows = [read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs]
    return np.concatenate(rows, dtype=np.float32)
