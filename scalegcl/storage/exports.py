"""Which files make up an export, and reading them back. docs/formats.md describes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import IO

import numpy as np
import pyarrow.parquet as pq
from numpy.lib import format as npy_format

from scalegcl.base.errors import Damaged, InputError
from scalegcl.base.parallel import spans
from scalegcl.storage.checksums import Checksum, damaged, seems_whole
from scalegcl.storage.ids import ids_to_numpy
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT, ExportManifest

PARQUET_MANIFEST = "_scalegcl.json"  # Readers of Parquet folders skip names that start with _.
PARQUET_GONE = "_gone.csv"
PARQUET_GONE_FOLDER = "_gone"  # A pattern for the shards, *.parquet, must not match what it holds.
PARQUET_CHANGES_MADE = "_changes.json"


class NoExport(InputError):
    """There is no finished export here. Exporting again would mend it."""


@dataclass(frozen=True)
class NpyFiles:
    """The files of an .npy export."""

    vectors: Location

    @classmethod
    def at(cls, path: Location) -> "NpyFiles":
        """The export at `path`, which is the .npy file, or a folder for embeddings.npy."""
        named = cls(path if path.name.lower().endswith(".npy") else path / "embeddings.npy")
        # A link to an .npy file stands for that file's export, unless it has a manifest of its own beside it.
        real = named.vectors.resolved()
        if named.vectors.is_link() and real.name.lower().endswith(".npy") and not named.manifest.exists():
            return cls(real)
        return named

    @property
    def ids(self) -> Location:
        """The file of its ids."""
        return self.beside("ids.npy")

    def beside(self, ending: str) -> Location:
        """The file that has this ending in place of .npy."""
        return self.vectors.parent / f"{self.vectors.name[:-4]}.{ending}"

    @property
    def manifest(self) -> Location:
        """The file of its manifest."""
        return self.beside("manifest.json")


@dataclass(frozen=True)
class Part:
    """One file of an export, with the size and checksum that it should have."""

    file: Location
    size: int | None
    checksum: Checksum | None


def manifest_file(path: Location) -> Location:
    """The manifest's file, for either kind of export.

    A folder may hold both kinds. Parquet never joins other files, so the .npy export is then the newer.
    """
    npy = NpyFiles.at(path).manifest
    if (path / PARQUET_MANIFEST).exists() and not npy.exists():
        return path / PARQUET_MANIFEST
    return npy


def gone_files(path: Location, is_parquet: bool) -> dict[str, Location]:
    """The two files of the ids that have gone, by their checksums' names: CSV for people, and Parquet for programs."""
    if is_parquet:
        return {"gone": path / PARQUET_GONE, "gone table": path / PARQUET_GONE_FOLDER / "gone.parquet"}
    files = NpyFiles.at(path)
    return {"gone": files.beside("gone.csv"), "gone table": files.beside("gone.parquet")}


def changes_made_file(path: Location, manifest: ExportManifest) -> Location:
    """The file that lists the changes made from a whole export."""
    if "shards" in manifest:
        return path / PARQUET_CHANGES_MADE
    return NpyFiles.at(path).beside("changes.json")


def parts_of(path: Location, manifest: ExportManifest) -> list[Part]:
    """Every file of an export but its manifest."""
    files = NpyFiles.at(path)
    checksums = manifest.get("checksums", {})
    sizes = {"gone": manifest.get("gone_bytes"), "gone table": manifest.get("gone_table_bytes")}
    gone = [
        Part(file, sizes[name], checksums[name])
        for name, file in gone_files(path, "shards" in manifest).items()
        if name in checksums
    ]
    if "shards" in manifest:
        return [*(Part(path / name, size, checksums.get(name)) for name, size in manifest["shards"].items()), *gone]
    return [
        Part(files.vectors, manifest.get("vector_bytes"), checksums.get("vectors")),
        Part(files.ids, manifest.get("id_bytes"), checksums.get("ids")),
        *gone,
    ]


def finished_manifest(path: Location) -> ExportManifest:
    """The manifest of the export at `path`, which must have finished. Its other files are not read."""
    manifest = EXPORT.read(manifest_file(path))
    if manifest is None:
        raise NoExport(f"{path} holds no finished embeddings. Make them with scalegcl run or scalegcl embed.")
    if not manifest["complete"]:
        raise NoExport(f"The export in {path} was interrupted. Run the same command again to finish it.")
    return manifest


def manifest_at(path: Location) -> ExportManifest:
    """The manifest of the export at `path`, which must be whole."""
    manifest = finished_manifest(path)
    for part in parts_of(path, manifest):
        if not part.file.exists() or part.file.size() != part.size:
            raise Damaged(f"{part.file} is missing or truncated. Export it again.")
        if not seems_whole(part.file, part.checksum):
            raise damaged(part.file, "Export it again")
    return manifest


def key_at(path: Location) -> str | None:
    """The key of the export at `path`, if there is a whole one."""
    try:
        return manifest_at(path)["key"]
    except (NoExport, Damaged):
        return None


def open_array(file: Location) -> np.ndarray:
    """Map a local .npy file, or download a remote one."""
    if not file.remote:
        return np.load(file.url, mmap_mode="r")
    with file.open() as stream:
        npy_format.read_magic(stream)
        shape, _, dtype = npy_format.read_array_header_1_0(stream)
        first = stream.tell()
    data = np.empty(file.size(), np.uint8)
    done = 0
    for piece in file.pieces():
        data[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
        done += len(piece)
    return data[first:].view(dtype).reshape(shape)


def _row_reader(stream: IO[bytes]) -> Callable[[int, int], np.ndarray]:
    """Reads a run of rows from an open .npy file."""
    npy_format.read_magic(stream)
    shape, _, dtype = npy_format.read_array_header_1_0(stream)
    first = stream.tell()
    row_bytes = prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> np.ndarray:
        stream.seek(first + start * row_bytes)
        return np.frombuffer(stream.read((stop - start) * row_bytes), dtype).reshape(-1, *shape[1:])

    return read


def blocks_of(path: Location, values: int) -> Iterator[tuple[np.ndarray, Callable[[], np.ndarray]]]:
    """An export in blocks of about that many values: their ids, and a function that gives their vectors."""
    manifest = manifest_at(path)
    files = NpyFiles.at(path)
    rows = max(1, values // manifest["width"])
    if "shards" not in manifest:
        with files.ids.open() as id_file, files.vectors.open() as vector_file:
            ids = _row_reader(id_file)
            vectors = _row_reader(vector_file)
            yield from ((ids(*span), partial(vectors, *span)) for span in spans(manifest["rows"], rows))
    else:
        yield from shard_blocks(path, manifest, rows)


def shard_blocks(
    path: Location, manifest: ExportManifest, rows: int
) -> Iterator[tuple[np.ndarray, Callable[[], np.ndarray]]]:
    """A Parquet export in blocks of so many rows, as `blocks_of` gives them."""
    width = manifest["width"]
    for name in manifest["shards"]:
        with (path / name).open() as file:
            for batch in pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(rows):
                yield (
                    ids_to_numpy(batch["id"]),
                    partial(np.reshape, batch["embedding"].flatten().to_numpy(), (-1, width)),
                )
