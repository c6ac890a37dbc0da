"""A prepared graph: memory-mapped arrays and a manifest. docs/formats.md describes the files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import Damaged, InputError
from scalegcl.storage.checksums import SMALL_BYTES, damaged, pieces
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH

if TYPE_CHECKING:
    from torch import Tensor

    from scalegcl.graph.adjacency import Adjacency

MANIFEST = "graph.json"
REPAIR = "Prepare the graph again, or remove its folder if that is in the cache"
MAX_NODES = 2**31 - 1
STRUCTURAL_NAMES = [f"structural[{column}]" for column in range(256)]  # what a graph without features gets


@dataclass(frozen=True)
class Shape:
    """The sizes that recipes and plans go by. Edges are counted in both directions."""

    nodes: int
    edges: int
    features: int
    feature_bytes: int = 4
    labelled: int = 0
    fitted: int = 0  # the labelled nodes that a probe holds in memory
    classes: int = 0
    recipe: str = "default"

    @property
    def tail_threshold(self) -> int:
        """A degree that leaves nodes on both sides of it, in a sparse graph or a dense one."""
        return max(2, round(self.edges / self.nodes))


class Graph:
    """It opens every file at once, so it stays one version of the graph even if the folder is prepared again."""

    def __init__(self, folder: Path) -> None:
        manifest = GRAPH.read(Location(folder) / MANIFEST)
        if manifest is None:
            raise InputError(f"{folder} is not a prepared graph: it has no {MANIFEST}. Make one with scalegcl prepare.")
        self.folder, self.manifest = folder, manifest
        self.name, self.fingerprint = manifest["name"], manifest["fingerprint"]
        self.shape = Shape(**manifest["shape"])
        self.num_nodes = self.shape.nodes
        try:
            self._open(manifest["files"])
        finally:  # A new store takes the manifest away before it touches a file.
            if GRAPH.read(Location(folder) / MANIFEST) != manifest:
                raise InputError(f"{folder} is being prepared again. Run this command again once that has ended.")

    def _open(self, sizes: dict[str, int]) -> None:
        for name, size in sizes.items():
            if not Location(self.folder / name).is_file() or (self.folder / name).stat().st_size != size:
                raise Damaged(f"{self.folder / name} is missing or truncated. {REPAIR}.")
        self._unchecked = {name: np.memmap(self.folder / name, np.uint8, "r") for name in sizes}
        ids = self._unchecked.get("ids.arrow")
        self.check(SMALL_BYTES)
        try:
            arrays = {name[:-4]: np.load(self.folder / name, mmap_mode="r") for name in sizes if name.endswith(".npy")}
            self._ids = None if ids is None else pa.ipc.open_file(pa.py_buffer(ids)).read_all().column(0)
        except Exception:
            self.check()  # Damage to a large file's header is the likely cause, and has the better message.
            raise
        self.indptr, self.indices, self.features = arrays["indptr"], arrays["indices"], arrays["features"]
        self.labels, self.split = arrays.get("labels"), arrays.get("split")
        # Four rows: each feature column's mean, standard deviation, minimum and maximum.
        self.column_statistics = np.array(arrays["columns"])

    def check(self, largest: float = math.inf) -> None:
        """Hold the files to their checksums, once. A job checks the large ones too, since it will read them anyway."""
        checksums = self.manifest.get("checksums", {})
        for name, data in list(self._unchecked.items()):
            if len(data) <= largest:
                if name in checksums and pieces(data) != checksums[name]:
                    raise damaged(self.folder / name, REPAIR)
                del self._unchecked[name]

    # These two load torch, which preparing a graph does not need.
    @property
    def x(self) -> "Tensor":
        from scalegcl.kernels.mapped import as_tensor

        return as_tensor(self.features)

    @property
    def adjacency(self) -> "Adjacency":
        from scalegcl.graph.adjacency import Adjacency
        from scalegcl.kernels.mapped import as_tensor

        return Adjacency(as_tensor(self.indptr), as_tensor(self.indices))

    @property
    def is_featureless(self) -> bool:
        return self.manifest["feature_names"] == STRUCTURAL_NAMES

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        """Their numbers of neighbours, by which scores are broken down."""
        return self.indptr[nodes + 1] - self.indptr[nodes]

    def ids(self, start: int, stop: int) -> pa.Array:
        """The original ids of a run of nodes."""
        if self._ids is not None:
            return self._ids[start:stop].combine_chunks()
        # pa.array would import pandas.
        return pa.Array.from_buffers(pa.int64(), stop - start, [None, pa.py_buffer(np.arange(start, stop))])
