"""For a node without edges: the linked nodes whose columns are most like its own."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scalegcl.answers.table import Table
from scalegcl.graph.store import Graph
from scalegcl.model.raw import Reader

COMPARED = 2**13  # a sample, so that the cost stays linear
NEAREST = 50


@dataclass(frozen=True)
class Lookalikes:
    """Finds them among a sample of one type's linked nodes. Without columns, it finds none."""

    read: Reader
    table: Table | None
    nodes: np.ndarray
    rows: Tensor

    @classmethod
    def of(cls, graph: Graph, kind: str | None) -> Self:
        """Those of a type's nodes."""
        read = Reader(graph, {})
        nodes = np.arange(*graph.range_of(kind))
        nodes = np.sort(np.random.default_rng(0).permutation(nodes[graph.degrees(nodes) > 0])[:COMPARED])
        if not len(nodes) or all(column["type"] != kind for column in (*graph.dense_columns, *graph.fields)):
            return cls(read, None, nodes, torch.empty(0))
        table = Table.of(graph, only_numbers=False, with_edges=False)
        rows = torch.from_numpy(table.rows(read, nodes))
        return cls(read, table if (rows != rows[0]).any() else None, nodes, rows)

    def __call__(self, askers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each asker's lookalikes, and their weights. A busy node's choices count for less each."""
        if self.table is None:
            return np.empty((len(askers), 0), np.int64), np.empty((len(askers), 0), np.float32)
        distances = torch.cdist(torch.from_numpy(self.table.rows(self.read, askers)), self.rows)
        distances[torch.from_numpy(askers[:, None] == self.nodes)] = torch.inf
        nearest = self.nodes[distances.topk(min(NEAREST, len(self.nodes)), largest=False).indices.numpy()]
        return nearest, (self.read.graph.degrees(nearest) ** -0.5).astype(np.float32)
