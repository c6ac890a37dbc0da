"""What a store knows of some nodes, before a model has encoded it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalegcl.graph.sparse import SparseRows, field_key
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import summaries, summary_names


@dataclass(frozen=True)
class Raw:
    """Some nodes' stored columns."""

    numbers: np.ndarray  # NaN is a gap, or another type's column.
    places: dict[str, int]
    sparse: SparseRows

    def columns(self, names: Sequence[str]) -> np.ndarray:
        """The numeric columns that have these names."""
        return self.numbers[:, [self.places[name] for name in names]]

    def items(self, codes: Sequence[str]) -> SparseRows:
        """The sparse rows, and the values of these numeric columns as categories."""
        parts = [self.sparse]
        for name, values in zip(codes, self.columns(codes).T, strict=True):
            rows = np.flatnonzero(~np.isnan(values))
            keys = field_key(name) | (values[rows] + np.float32(0)).view(np.uint32).astype(np.int64)
            parts.append(SparseRows.of(len(values), rows, keys, np.ones(len(rows))))
        return SparseRows.beside(len(self.numbers), parts)


@dataclass(frozen=True)
class Reader:
    """Reads nodes' stored columns, with their edges' summaries."""

    graph: Graph

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each numeric column is, by its name."""
        names = [column["name"] for column in self.graph.dense_columns] + summary_names(self.graph)
        return {name: place for place, name in enumerate(names)}

    @cached_property
    def summaries(self) -> np.ndarray:
        """The edges' summaries of all the nodes."""
        return summaries(self.graph)

    def __call__(self, nodes: np.ndarray) -> Raw:
        numbers = np.hstack([self.graph.features[nodes], self.summaries[nodes]], dtype=np.float32)
        return Raw(numbers, self.places, self.graph.sparse_rows(nodes))
