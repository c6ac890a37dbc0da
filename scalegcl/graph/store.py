"""A prepared graph: memory-mapped arrays and a manifest. docs/formats.md describes the files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from scalegcl.base.errors import InputError
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH

if TYPE_CHECKING:
    from torch import Tensor

    from scalegcl.graph.adjacency import Adjacency

MANIFEST = "graph.json"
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
    def __init__(self, folder: Path) -> None:
        manifest = GRAPH.read(Location(folder) / MANIFEST)
        if manifest is None:
            raise InputError(f"{folder} is not a prepared graph: it has no {MANIFEST}. Make one with scalegcl prepare.")
        for name, size in manifest["files"].items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise InputError(f"{folder / name} is missing or truncated. Prepare the graph again.")
        self.folder = folder
        self.manifest = manifest
        self.name = manifest["name"]
        self.fingerprint = manifest["fingerprint"]
        self.shape = Shape(**manifest["shape"])
        self.num_nodes = self.shape.nodes
        self.indptr, self.indices, self.features = map(self._map, ("indptr", "indices", "features"))
        self.labels = self._map("labels") if "labels.npy" in manifest["files"] else None
        self.split = self._map("split") if "split.npy" in manifest["files"] else None

    def _map(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy", mmap_mode="r")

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

    @property
    def column_statistics(self) -> np.ndarray:
        """Four rows: each feature column's mean, standard deviation, minimum and maximum."""
        return np.array(self._map("columns"))

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        """Their numbers of neighbours, by which scores are broken down."""
        return self.indptr[nodes + 1] - self.indptr[nodes]

    @cached_property
    def _ids(self) -> pa.ChunkedArray | None:
        if "ids.arrow" not in self.manifest["files"]:
            return None
        return pa.ipc.open_file(pa.memory_map(str(self.folder / "ids.arrow"))).read_all().column(0)

    def ids(self, start: int, stop: int) -> pa.Array:
        """The original ids of a run of nodes."""
        return pa.array(np.arange(start, stop)) if self._ids is None else self._ids[start:stop].combine_chunks()
