"""A prepared graph: memory-mapped arrays and a manifest. docs/formats.md describes the files."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalegcl.base.errors import Damaged, InputError
from scalegcl.graph import sparse
from scalegcl.graph.retiring import mark_in_use
from scalegcl.graph.sparse import SparseRows
from scalegcl.kernels.jit import serial
from scalegcl.storage.checksums import SMALL_BYTES, damaged, pieces
from scalegcl.storage.ids import id_text, range_of
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import GRAPH, Column, GraphManifest, NodeType
from scalegcl.storage.migrations.graphs import upgrade_graph

if TYPE_CHECKING:
    from torch import Tensor

    from scalegcl.graph.adjacency import Adjacency

MANIFEST = "graph.json"
REPAIR = "Prepare the graph again, or remove its folder if that is in the cache"
FILES = (
    *("indptr.npy", "indices.npy", "features.npy", "columns.npy", "labels.npy", "split.npy", "ids.arrow"),
    *("weights.npy", "edge-rows.npy", "memberships.npy", *sparse.FILES, "targets.npy"),
)  # in the order in which a fingerprint takes them
MAX_NODES = 2**31 - 1
LARGE_FROM_NODES = 2_000_000  # Above this, defaults are half as wide.
STRUCTURAL_NAMES = [f"structural[{column}]" for column in range(256)]  # of noise that stands in for features


@dataclass(frozen=True)
class Shape:
    """The sizes that recipes and plans go by. Edges are counted in both directions."""

    nodes: int
    edges: int
    features: int
    feature_bytes: int = 4
    labelled: int = 0
    fitted: int = 0  # the labelled nodes that a probe holds in memory
    classes: int = 0  # A numeric target has none.
    recipe: str = "default"
    weighted: bool = False
    spectral: int = 0  # those of a view's features that are spectral columns

    @property
    def usual_spectral(self) -> int:
        """The number of spectral columns that a graph of this size gets."""
        return 256 if self.nodes <= LARGE_FROM_NODES else 128

    @property
    def edge_bytes(self) -> int:
        """The size of the edges, with any weights."""
        return self.edges * (8 if self.weighted else 4)

    @property
    def tail_threshold(self) -> int:
        """A degree that leaves nodes on both sides of it, in a sparse graph or a dense one."""
        return max(2, round(self.edges / self.nodes))


@serial
def _places(indptr: np.ndarray, indices: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out = np.empty(len(first), np.int64)
    for i in range(len(out)):
        start = indptr[first[i]]
        stop = indptr[first[i] + 1]
        place = start + np.searchsorted(indices[start:stop], second[i])
        if place < stop and indices[place] == second[i]:
            out[i] = place
        else:
            out[i] = -1
    return out


class Graph:
    """An open store. It maps every file at once, so it stays one version even if the folder is prepared again."""

    types: Sequence[NodeType] = ()
    weights: np.ndarray | None = None

    def __init__(self, folder: Path) -> None:
        as_stored = GRAPH.read(Location(folder) / MANIFEST)
        if as_stored is None:
            raise InputError(f"{folder} is not a prepared graph: it has no {MANIFEST}. Make one with scalegcl prepare.")
        manifest: GraphManifest = upgrade_graph(as_stored)
        self.folder = folder
        self.manifest = manifest
        self.name = manifest["name"]
        self.fingerprint = manifest["fingerprint"]
        self.shape = Shape(**manifest["shape"])
        self.num_nodes = self.shape.nodes
        self.feature_names = manifest["feature_names"]
        self.types = manifest.get("types", [])
        self.fields = manifest.get("fields", [])
        self.stored = self  # A model's view of it has other features.
        try:
            self._open(manifest["files"])
        finally:  # A new store takes the manifest away before it touches a file.
            if GRAPH.read(Location(folder) / MANIFEST) != as_stored:
                raise InputError(f"{folder} is being prepared again. Run this command again once that has ended.")

    def _open(self, sizes: dict[str, int]) -> None:
        for name, size in sizes.items():
            if not Location(self.folder / name).is_file() or (self.folder / name).stat().st_size != size:
                raise Damaged(f"{self.folder / name} is missing or truncated. {REPAIR}.")
        self._in_use = mark_in_use(self.folder)
        self._unchecked = {name: np.memmap(self.folder / name, np.uint8, "r") for name in sizes}
        ids = self._unchecked.get("ids.arrow")
        self.check(SMALL_BYTES)
        try:
            arrays = {name[:-4]: np.load(self.folder / name, mmap_mode="r") for name in sizes if name.endswith(".npy")}
            if ids is None:
                self._ids = None
            else:
                self._ids = pa.ipc.open_file(pa.py_buffer(ids)).read_all().column(0)
        except Exception:
            self.check()  # Damage to a large file's header is the likely cause, and has the better message.
            raise
        self.indptr = arrays["indptr"]
        self.indices = arrays["indices"]
        self.features = arrays["features"]
        self.labels = arrays.get("labels")
        self.targets = arrays.get("targets")
        self.split = arrays.get("split")
        self.weights, self.edge_rows, self.memberships = map(arrays.get, ("weights", "edge-rows", "memberships"))
        self._sparse: SparseRows | None = None
        if self.fields:
            self._sparse = SparseRows(*(arrays[name[:-4]] for name in sparse.FILES))
        # Four rows: each feature column's mean, standard deviation, minimum and maximum.
        self.column_statistics = np.array(arrays["columns"])
        if not self.shape.features:  # The manifest decides, whatever the files hold.
            self.features = np.empty((self.num_nodes, 0), np.float32)
            self.column_statistics = np.empty((4, 0))

    def check(self, largest: float = math.inf) -> None:
        """Check once that no file up to this size is damaged. A job checks them all, since it will read them anyway."""
        checksums = self.manifest.get("checksums", {})
        for name, data in list(self._unchecked.items()):
            if len(data) <= largest:
                if name in checksums and pieces(data) != checksums[name]:
                    raise damaged(self.folder / name, REPAIR)
                del self._unchecked[name]

    @cached_property
    def dense_columns(self) -> list[Column]:
        """An entry for each column of features.npy."""
        width = self.features.shape[1]
        names = self.manifest["feature_names"]
        whole = Column(name="", encoding="number" if names else "array", width=width, type=None, plain=True)
        columns = [column for column in self.manifest.get("columns") or [whole] for _ in range(column["width"])]
        names = names or [f"features[{place}]" for place in range(width)]
        return [column | {"name": name, "width": 1} for column, name in zip(columns, names, strict=True)]

    @property
    def empty_columns(self) -> list[str]:
        """The columns that its node tables had, with nothing in them, or too little to be read."""
        tables = self.manifest["notes"].get("tables", {})
        return [name for table in tables.values() for name in table.get("empty", [])]

    def sparse_rows(self, nodes: np.ndarray) -> SparseRows:
        """These nodes' categories, words and sparse features."""
        if self._sparse is None:
            return SparseRows.empty(len(nodes))
        return self._sparse.take(nodes)

    @property
    def kinds(self) -> list[str | None]:
        """The types' names, or None alone."""
        if self.types:
            return [kind["name"] for kind in self.types]
        return [None]

    def range_of(self, kind: str | None) -> tuple[int, int]:
        """The nodes of a type. None is all of them."""
        if kind:
            return range_of(self.types, kind, self.name)
        return 0, self.num_nodes

    def edges_of(self, nodes: np.ndarray) -> np.ndarray:
        """The places in `indices` of these nodes' edges, one node after another."""
        lengths = self.degrees(nodes)
        return np.repeat(self.indptr[nodes] - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())

    def seen_with(
        self, features: np.ndarray, statistics: np.ndarray, names: list[str] | None, weighted: bool, spectral: int = 0
    ) -> "Graph":
        """A model's view: the same nodes and edges, with the features that it takes."""
        view = copy.copy(self)
        view.features = features
        view.column_statistics = statistics
        view.feature_names = names
        view.weights = self.weights if weighted else None
        sizes = {"features": features.shape[1], "feature_bytes": features.itemsize, "spectral": spectral}
        view.shape = replace(self.shape, weighted=view.weights is not None, **sizes)
        return view

    # These two load torch, which preparing a graph does not need.
    @property
    def x(self) -> "Tensor":
        """The features as a tensor."""
        from scalegcl.kernels.mapped import as_tensor

        return as_tensor(self.features)

    @property
    def adjacency(self) -> "Adjacency":
        """The edges as tensors."""
        from scalegcl.graph.adjacency import Adjacency
        from scalegcl.kernels.mapped import as_tensor

        if self.weights is None:
            weights = None
        else:
            weights = as_tensor(self.weights)
        return Adjacency(as_tensor(self.indptr), as_tensor(self.indices), weights=weights)

    @property
    def is_featureless(self) -> bool:
        """Whether the store has one type of node, and no columns for it."""
        return not self.types and not self.has_node_columns

    @property
    def has_noise(self) -> bool:
        """Whether some of the features, or all, are structural."""
        return STRUCTURAL_NAMES[0] in (self.feature_names or ())

    @property
    def has_users_and_items(self) -> bool:
        """Whether it has two types, and every edge joins one to the other."""
        relations = self.manifest.get("relations", [])
        return len(self.types) == 2 and bool(relations) and all(source != target for source, target in relations)

    @property
    def has_node_columns(self) -> bool:
        """Whether the store has any column for its nodes."""
        return bool(self.fields or self.stored.features.shape[1])

    def degrees(self, nodes: np.ndarray) -> np.ndarray:
        """These nodes' numbers of neighbours."""
        return self.indptr[nodes + 1] - self.indptr[nodes]

    def places_of(self, pairs: np.ndarray) -> np.ndarray:
        """Where `indices` has each pair's second node among its first's neighbours, or -1."""
        return _places(np.asarray(self.indptr), np.asarray(self.indices), pairs[:, 0], pairs[:, 1])

    def has_edges(self, pairs: np.ndarray) -> np.ndarray:
        """Whether each pair of nodes is linked."""
        return self.places_of(pairs) >= 0

    @property
    def has_times(self) -> bool:
        """Whether any table of edges has a time."""
        return any(table["time"] for table in self.manifest.get("edge_tables", []))

    @property
    def is_directed(self) -> bool:
        """Whether any table of edges has directions."""
        return any(table["directed"] for table in self.manifest.get("edge_tables", []))

    @property
    def has_labels(self) -> bool:
        """Whether it has a column of labels: classes, or a numeric target."""
        return self.labels is not None or self.targets is not None

    @property
    def label_name(self) -> str:
        """The name that the labels' column had."""
        tables = self.manifest["notes"].get("tables", {})
        return next((table["label"] for table in tables.values() if table.get("label")), "label")

    def _is_labelled(self, nodes: slice) -> np.ndarray:
        if self.targets is not None:
            return ~np.isnan(self.targets[nodes])
        assert self.labels is not None
        return self.labels[nodes] >= 0

    @property
    def labelled_type(self) -> str | None:
        """The type whose nodes have labels, in a graph with types."""
        if not self.has_labels:
            return None
        labelled = (each for each in self.types if self._is_labelled(slice(each["start"], each["stop"])).any())
        return next((each["name"] for each in labelled), None)

    def labelled_nodes(self) -> np.ndarray:
        """The nodes that have a label, in ascending order."""
        return np.flatnonzero(self._is_labelled(slice(None)))

    def truth(self, nodes: np.ndarray) -> np.ndarray:
        """These nodes' numbers or classes, or a flag for each class if a node may have several."""
        if self.targets is not None:
            return np.array(self.targets[nodes])
        assert self.labels is not None
        if self.memberships is None:
            return np.array(self.labels[nodes], np.int64)
        return np.unpackbits(self.memberships[nodes], axis=1, count=self.shape.classes).astype(bool)

    def ids(self, start: int, stop: int) -> pa.Array:
        """The original ids of a run of nodes."""
        if self._ids is not None:
            return self._ids[start:stop].combine_chunks()
        # pa.array would import pandas.
        return pa.Array.from_buffers(pa.int64(), stop - start, [None, pa.py_buffer(np.arange(start, stop))])

    def ids_as_stored(self, text: pa.Array, kind: NodeType | None) -> pa.Array:
        """Ids that were read as text, as integers if they and all of this type's ids are that."""
        are_integers = kind["integer_ids"] if kind else pa.types.is_integer(self.ids(0, 1).type)
        if are_integers and pc.all(pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,17})$"), min_count=0).as_py():
            return text.cast(pa.int64())
        return text

    def ids_of(self, nodes: np.ndarray, kind: NodeType | None) -> pa.Array:
        """The ids of some nodes of one type, as an export has them: integers, or else text."""
        if self._ids is None:
            return pa.array(nodes, pa.int64())
        ids = self._ids.take(nodes).combine_chunks()
        if pa.types.is_integer(ids.type):
            return ids
        text = id_text(ids)
        return text.cast(pa.int64()) if kind and kind["integer_ids"] else text
