"""What a store knows of some nodes, before a model has encoded it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalegcl.graph.sparse import ITEM, SparseRows, field_key
from scalegcl.graph.store import Graph
from scalegcl.graph.summaries import Levels, summaries, summary_names

SAMPLED_VALUES = 2**22
SAMPLED_NODES = 2**17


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
    levels: Levels

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each numeric column is, by its name. An empty column of any kind is one of gaps."""
        names = [column["name"] for column in self.graph.dense_columns] + summary_names(self.graph)
        return {name: place for place, name in enumerate(names + self.graph.empty_columns)}

    @cached_property
    def summaries(self) -> np.ndarray:
        """The edges' summaries of all the nodes."""
        return summaries(self.graph, self.levels)

    def __call__(self, nodes: np.ndarray) -> Raw:
        gaps = np.full((len(nodes), len(self.graph.empty_columns)), np.nan, np.float32)
        numbers = np.hstack([self.graph.features[nodes], self.summaries[nodes], gaps], dtype=np.float32)
        return Raw(numbers, self.places, self.graph.sparse_rows(nodes))

    def _some_nodes(self, kind: str | None, values_a_node: float) -> np.ndarray:
        start, stop = self.graph.range_of(kind)
        count = int(min(stop - start, SAMPLED_NODES, max(SAMPLED_VALUES / max(values_a_node, 1), 2**10)))
        return start + np.sort(np.random.default_rng(0).choice(stop - start, count, replace=False))

    def by_type(self, names: Sequence[str]) -> dict[str | None, list[str]]:
        """These columns, by the type of node that has them. The edges' summaries are every node's."""
        kinds = {column["name"]: column["type"] for column in (*self.graph.dense_columns, *self.graph.fields)}
        grouped: dict[str | None, list[str]] = {}
        for name in names:
            grouped.setdefault(kinds.get(name), []).append(name)
        return grouped

    def sampled_items(self, kind: str | None, codes: Sequence[str]) -> SparseRows:
        """`Raw.items` for a sample of a type's nodes."""
        trial = self.graph.sparse_rows(self._some_nodes(kind, SAMPLED_VALUES))
        return self(self._some_nodes(kind, max(len(trial.keys) / len(trial), len(self.places)))).items(codes)

    def sampled_numbers(self, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """A sample of each of these columns that the graph has."""
        for kind, own in self.by_type([name for name in names if name in self.places]).items():
            numbers = self(self._some_nodes(kind, len(self.places))).numbers
            yield from ((name, numbers[:, self.places[name]]) for name in own)

    def sampled_matrices(self, names: Sequence[str]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """A sample of the entries of each of these sparse matrices that the graph has: their columns and values."""
        for matrix in self.graph.fields:
            if matrix["encoding"] == "matrix" and matrix["name"] in names:
                items = self.sampled_items(matrix["type"], [])
                is_own = items.are_of(matrix["name"])
                yield matrix["name"], items.keys[is_own] & ITEM, items.values[is_own]
