"""What a source hands to the builder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from scalegcl.storage.manifests import Notes

UNLABELLED = -1
SPLITS = {"train": 1, "valid": 2, "test": 3}  # 0 is none of them

EdgeChunk = tuple[np.ndarray, np.ndarray]


@dataclass
class Source:
    """Nodes are numbered from 0. Each callable streams chunks in order, and can be called again."""

    name: str
    num_nodes: int
    num_features: int
    edges: Callable[[], Iterable[EdgeChunk]]
    features: Callable[[], Iterable[np.ndarray]]
    labels: Callable[[], Iterable[np.ndarray]] | None = None
    split: Callable[[], Iterable[np.ndarray]] | None = None
    ids: Callable[[], pa.RecordBatchReader] | None = None
    num_edges: int | None = None
    edge_file: str = "the edges"
    feature_file: str = "the features"
    label_file: str = "the labels"
    feature_names: list[str] | None = None
    class_names: list[str] | None = None
    recipe: str = "default"
    notes: Notes = field(default_factory=Notes)
