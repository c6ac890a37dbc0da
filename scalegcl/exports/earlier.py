"""An earlier export beside today's graph: which node each of its rows is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.graph.hashes import node_hashes, typed_hashes
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding
from scalegcl.storage.exports import blocks_of, manifest_at
from scalegcl.storage.location import Location

BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Matched:
    """A block of the export."""

    start: int
    ids: np.ndarray
    hashes: np.ndarray
    nodes: np.ndarray  # each row's node in the graph, or -1
    read: Callable[[], np.ndarray]

    def vectors(self, rows: np.ndarray) -> Tensor:
        """These rows of the block, in float32."""
        return torch.from_numpy(self.read()[rows].astype(np.float32))


class Finder:
    """Finds a graph's nodes by the hashes of their ids."""

    def __init__(self, graph: Graph) -> None:
        self.hashes = np.concatenate([node_hashes(graph, *span) for span in spans(graph.num_nodes, 2**20)])
        self.nodes = self.hashes.argsort().astype(np.int32)
        self.hashes.sort()

    def __call__(self, hashes: np.ndarray) -> np.ndarray:
        """Each hash's node, or -1."""
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.nodes[places], -1)


def matched(path: Location, find: Finder) -> Iterator[Matched]:
    """Read an export a block at a time, and find each row's node in the graph."""
    types = manifest_at(path).get("types", [])
    start = 0
    for ids, read in blocks_of(path, BLOCK_VALUES):
        hashes = typed_hashes(pa.array(ids), types, start)
        yield Matched(start, ids, hashes, find(hashes), read)
        start += len(ids)


def rows_of(embedding: Embedding, nodes: np.ndarray) -> Tensor:
    """The vectors of these nodes, which may be in any order."""
    order = nodes.argsort()
    return embedding.take(nodes[order].astype(np.int64))[order.argsort()]
