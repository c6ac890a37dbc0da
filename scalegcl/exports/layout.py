"""Which files make up an export. docs/formats.md describes them."""

from dataclasses import dataclass

from scalegcl.storage.location import Location

PARQUET_MANIFEST = "_scalegcl.json"  # Readers of Parquet folders skip names that start with _.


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
