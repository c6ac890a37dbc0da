"""Arrays that are computed from a graph, and cached in a folder that the caller names after their inputs."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from scalegcl.graph.builder import staging
from scalegcl.graph.store import MANIFEST
from scalegcl.storage.checksums import checksum, damaged, seems_whole, trust
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import DERIVED


def derived(folder: Path, build: Callable[[Path], object]) -> dict[str, np.ndarray]:
    """Run `build` unless `folder` is complete, and return its .npy files, memory-mapped, by name without the suffix.

    `build` writes them in a work folder that it is given.
    """
    manifest = Location(folder / MANIFEST)
    with staging(folder, DERIVED) as work:  # This locks the folder, so only one process builds.
        if not manifest.exists():
            build(work)
            files = []
            for path in sorted(work.glob("*.npy")):
                os.replace(path, folder / path.name)
                files.append(Location(folder / path.name))
            checksums = {file.name: checksum(file) for file in files}
            for file in files:
                trust(file, checksums[file.name])
            DERIVED.write(manifest, {"checksums": checksums})
    for name, expected in (DERIVED.read(manifest) or {}).get("checksums", {}).items():
        if not (folder / name).exists() or not seems_whole(Location(folder / name), expected):
            raise damaged(folder / name, "Remove its folder, which is only a cache")
    return {path.stem: np.load(path, mmap_mode="r") for path in folder.glob("*.npy")}
