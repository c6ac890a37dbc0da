"""What a source hands to the builder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from scalegcl.graph.sparse import SparseRows
from scalegcl.storage.manifests import Column, EdgeTable, NodeType, Notes

UNLABELLED = -1
SPLITS = {"train": 1, "valid": 2, "test": 3}  # 0 is none of them

EdgeChunk = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class RowChunk:
    """Rows of one edge table. NaN is a gap."""

    table: int
    ends: EdgeChunk
    weight: np.ndarray | None = None
    time: np.ndarray | None = None  # in seconds
    numbers: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class EdgeRows:
    """The same edges again, with what else their rows hold."""

    tables: list[EdgeTable]
    chunks: Callable[[], Iterable[RowChunk]]
    weighted: bool = False


@dataclass
class Source:
    """A graph to store, with nodes numbered from 0. Each callable streams chunks in order, and can be called again."""

    name: str
    num_nodes: int
    num_features: int
    edges: Callable[[], Iterable[EdgeChunk]]
    features: Callable[[], Iterable[np.ndarray]]
    labels: Callable[[], Iterable[np.ndarray]] | None = None
    split: Callable[[], Iterable[np.ndarray]] | None = None
    ids: Callable[[], pa.RecordBatchReader] | None = None
    has_separate_streams: bool = False  # whether edges and features may be read at once, on two threads
    num_edges: int | None = None
    edge_file: str = "the edges"
    feature_file: str = "the features"
    label_file: str = "the labels"
    feature_names: list[str] | None = None
    class_names: list[str] | None = None
    recipe: str = "default"
    notes: Notes = field(default_factory=Notes)
    types: list[NodeType] = field(default_factory=list)
    relations: list[tuple[str, str]] = field(default_factory=list)  # the types at the two ends of each edge table
    columns: list[Column] = field(default_factory=list)  # what `features` holds, unless it is plain numbers
    fields: list[Column] = field(default_factory=list)  # what `sparse` holds
    sparse: Callable[[], Iterable[SparseRows]] | None = None
    edge_rows: EdgeRows | None = None
    memberships: Callable[[], Iterable[np.ndarray]] | None = None  # nodes × classes, where a node may have several
    targets: Callable[[], Iterable[np.ndarray]] | None = None  # a numeric label, with NaN for none
    version_1: dict[str, Any] = field(default_factory=dict)  # for `migrations`

    @property
    def is_plain(self) -> bool:
        """Whether the features are finite numbers, which only ever get scaled."""
        return all(column["plain"] and "category" not in column["encoding"] for column in self.columns)
