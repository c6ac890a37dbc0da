"""Which files make up an export. docs/formats.md describes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.storage.formats import read_manifest
from scalegcl.storage.location import Location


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

    def current(self, key: str) -> dict[str, Any] | None:
        """The manifest, if these files are a whole export made from `key`."""
        manifest = read_manifest("embeddings", self.manifest)
        if not manifest or not manifest["complete"] or manifest["key"] != key:
            return None
        return manifest if self.intact(manifest) else None

    def intact(self, manifest: dict[str, Any]) -> bool:
        sizes = (self.vectors, manifest["vector_bytes"]), (self.ids, manifest["id_bytes"])
        return all(file.exists() and file.size() == size for file, size in sizes)


def id_text(ids: pa.Array) -> pa.Array:
    if pa.types.is_binary(ids.type) or pa.types.is_fixed_size_binary(ids.type):
        return pa.array([value.hex() for value in ids.to_pylist()], pa.string())
    return pc.cast(ids, pa.string())


def ids_to_numpy(ids: pa.Array) -> np.ndarray:
    """Integers keep their type. Anything else becomes text, which an .npy holds without pickling."""
    return ids.to_numpy() if pa.types.is_integer(ids.type) else np.array(id_text(ids).to_pylist(), dtype=str)
