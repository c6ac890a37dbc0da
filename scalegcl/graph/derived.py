"""Arrays that are computed from a graph, and kept in the cache under a key of what they depend on."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from scalegcl.graph.builder import staging
from scalegcl.graph.store import MANIFEST
from scalegcl.storage.checksums import checksum, damaged, seems_whole, trust
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import DERIVED


def derived(folder: Path, build: Callable[[Path], object]) -> dict[str, np.ndarray]:
    """The .npy files that `build` writes in the folder that it is given, mapped, by their stems."""
    manifest = Location(folder / MANIFEST)
    with staging(folder, DERIVED) as work:
        if not manifest.exists():
            build(work)
            files = [Location(path.replace(folder / path.name)) for path in sorted(work.glob("*.npy"))]
            checksums = {file.name: checksum(file) for file in files}
            for file in files:
                trust(file, checksums[file.name])
            DERIVED.write(manifest, {"checksums": checksums})
    for name, expected in (DERIVED.read(manifest) or {}).get("checksums", {}).items():
        if not (folder / name).exists() or not seems_whole(Location(folder / name), expected):
            raise damaged(folder / name, "Remove its folder, which is only a cache")
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
