"""The space that a model's spectral columns lie in.

Eigenvectors are found only up to a rotation. The model keeps the rows of a few nodes, its anchors, and any graph's
eigenvectors are rotated onto them, so that tomorrow's vectors fit today's index.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.nn.functional import normalize

from scalegcl.base.parallel import spans
from scalegcl.graph.hashes import node_hashes, tickets
from scalegcl.graph.store import Graph
from scalegcl.storage.formats import digest

ANCHORS_A_COLUMN = 8
LEAST_ANCHORS = 4096
FEW_ANCHORS = 0.5  # With a smaller share of them, a rotation cannot be trusted.
ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Basis:
    """The eigenvectors' rows at a sample of nodes, the anchors, by which other graphs' are aligned."""

    damping: float  # τ
    values: Tensor  # the eigenvalues, from the largest down
    hashes: Tensor  # of the anchors' ids, in ascending order
    rows: Tensor

    @classmethod
    def of(cls, graph: Graph, vectors: np.ndarray, values: np.ndarray, damping: float) -> "Basis":
        """Choose the anchors.

        A node is drawn in proportion to its row's squared length, or small communities would have no anchor.
        """
        count = max(LEAST_ANCHORS, ANCHORS_A_COLUMN * len(values))
        nodes = np.empty(0, np.int64)
        hashes = np.empty(0, np.int64)
        ranks = np.empty(0)
        for start, stop in spans(graph.num_nodes, ROWS_AT_ONCE):
            own = node_hashes(graph, start, stop)
            sizes = torch.tensor(vectors[start:stop]).float().square().sum(1)
            ranks = np.append(ranks, tickets(own, own) / (sizes.numpy() + 1e-3))
            kept = ranks.argsort(kind="stable")[:count]
            nodes = np.append(nodes, np.arange(start, stop))[kept]
            hashes = np.append(hashes, own.view(np.int64))[kept]
            ranks = ranks[kept]
        order = hashes.argsort()
        return cls(damping, torch.tensor(values), torch.tensor(hashes[order]), torch.tensor(vectors[nodes[order]]))

    @property
    def count(self) -> int:
        """The number of eigenvectors."""
        return len(self.values)

    @cached_property
    def id(self) -> str:
        """A digest of the basis."""
        tensors = self.values, self.hashes, self.rows
        return digest(self.damping, [xxhash.xxh3_128_hexdigest(each.numpy().tobytes()) for each in tensors])

    def aligned(self, graph: Graph, vectors: np.ndarray) -> "Spectral":
        """Fit the rotation and the one scale that bring the anchors' new rows nearest to their old ones."""
        anchors = self.hashes.numpy()
        nodes = []
        places = []
        for start, stop in spans(graph.num_nodes, 2**20):
            hashes = node_hashes(graph, start, stop).view(np.int64)
            at = np.searchsorted(anchors, hashes).clip(max=len(anchors) - 1)
            found = np.flatnonzero(anchors[at] == hashes)
            nodes.append(start + found)
            places.append(at[found])
        new = torch.tensor(vectors[np.concatenate(nodes)]).double()
        old = self.rows[np.concatenate(places)].double()
        left, _, right = torch.linalg.svd(new.T @ old + 1e-6 * torch.eye(self.count))
        if new.norm() > 0:
            scale = old.norm() / new.norm()
        else:
            scale = 1
        return Spectral(self, vectors, (left @ right * scale).float(), len(new) / len(anchors))


@dataclass(frozen=True)
class Spectral:
    """A graph's eigenvectors, and the way into a model's space."""

    basis: Basis
    vectors: np.ndarray
    rotation: Tensor
    anchored: float  # the share of the anchors that the graph has

    def tapered(self, count: int) -> Tensor:
        """The map to the leading columns. Their weights fall towards 0, so the last ones, mostly noise, fade out."""
        values = self.basis.values[:count]
        floor = (values[-1] - (values[0] - values[-1]) / count - 1e-3).clamp(min=0)
        return self.rotation[:, :count] * (values - floor).clamp(min=0).sqrt()

    def singular(self, count: int) -> Tensor:
        """The map to columns whose inner products are the best approximation of the damped adjacency."""
        return self.rotation[:, :count] * self.basis.values[:count].clamp(min=0).sqrt()

    def unit_rows(self, nodes: slice, count: int) -> np.ndarray:
        """These nodes' leading spectral columns, at length 1."""
        return normalize(torch.tensor(self.vectors[nodes]).float() @ self.tapered(count)).numpy()
