"""An export with any row at hand."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from scalegcl.exports.loading import load_embeddings
from scalegcl.storage.cache import temporary_folder
from scalegcl.storage.exports import NpyFiles, blocks_of, manifest_at
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import ExportManifest, NodeType
from scalegcl.storage.npy import write_rows


@dataclass(frozen=True)
class Mapped:
    """An export whose vectors and ids are mapped files."""

    manifest: ExportManifest
    vectors: np.ndarray
    all_ids: np.ndarray

    @classmethod
    @contextmanager
    def opened(cls, path: Location) -> Iterator["Mapped"]:
        """The export at `path`, for the length of the block."""
        with temporary_folder() as work:
            yield cls._of(path, work)

    @classmethod
    def _of(cls, path: Location, work: Path) -> "Mapped":
        """Map an export. Parquet, and whatever is remote, is first copied into `work`."""
        manifest = manifest_at(path)
        if "shards" not in manifest and not NpyFiles.at(path).vectors.remote:
            loaded = load_embeddings(path)
            return cls(manifest, loaded.vectors, loaded.ids)
        kind = max((ids.dtype for ids, _ in blocks_of(path, 2**22)), key=lambda kind: kind.itemsize)
        write_rows(work / "ids.npy", (ids for ids, _ in blocks_of(path, 2**22)), kind)
        vectors = (read() for _, read in blocks_of(path, 2**22))
        write_rows(work / "vectors.npy", vectors, manifest["precision"], (manifest["width"],))
        return cls(manifest, *(np.load(work / name, mmap_mode="r") for name in ("vectors.npy", "ids.npy")))

    def ids(self, rows: np.ndarray | slice, kinds: Iterable[NodeType | None] = (None,)) -> pa.Array:
        """The ids of these rows, as integers if they are that in all of these types."""
        ids = pa.array(self.all_ids[rows])
        as_text = pa.types.is_string(ids.type)
        if as_text and all(kind and kind["integer_ids"] for kind in kinds):
            return ids.cast(pa.int64())
        return ids
