"""What the kernels sum over: a weighted adjacency, or a table of sampled neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Csr:
    """A sparse matrix whose row v lists the nodes that v sums from. A slice of rows starts at node `first`."""

    indptr: Tensor
    indices: Tensor
    first: int = field(default=0, kw_only=True)
    weights: Tensor | None = field(default=None, kw_only=True)

    @property
    def num_nodes(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return self.indptr.device

    def lengths(self, rows: Tensor | None = None) -> Tensor:
        """The number of entries in each of these rows, or in all."""
        if rows is None:
            return self.indptr.diff()
        return self.indptr[rows + 1] - self.indptr[rows]

    def moved(self, put: Callable[[Tensor], Tensor]) -> Self:
        """The same matrix, with `put` applied to each tensor."""
        if self.weights is None:
            weights = None
        else:
            weights = put(self.weights)
        return replace(self, indptr=put(self.indptr), indices=put(self.indices), weights=weights)

    def rows(self, start: int, stop: int) -> Self:
        """A slice of its rows."""
        indptr = self.indptr[start : stop + 1]
        low = int(indptr[0])
        high = int(indptr[-1])
        indices = self.indices[low:high]
        if self.weights is None:
            weights = None
        else:
            weights = self.weights[low:high]
        return replace(self, indptr=indptr - low, indices=indices, first=self.first + start, weights=weights)

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Runs of rows that hold about `size` edges and at most `size` rows each. No row is cut."""
        edge_marks = torch.arange(0, len(self.indices), size, device=self.device)
        cuts = {*torch.searchsorted(self.indptr, edge_marks).tolist(), *range(0, self.num_nodes, size)}
        bounds = sorted(cuts | {self.num_nodes})
        return list(zip(bounds, bounds[1:], strict=False))

    def edge_rows(self) -> Tensor:
        """The row of each entry of `indices`."""
        return torch.repeat_interleave(self.lengths(), output_size=len(self.indices)) + self.first


@dataclass(frozen=True, eq=False)
class Topology(Csr):
    """The matrix diag(left) (A + I) diag(right), or without I. In a slice of rows, `right` is still whole."""

    left: Tensor
    right: Tensor | None
    loops: bool
    undirected: bool

    def moved(self, put: Callable[[Tensor], Tensor]) -> Self:
        left = put(self.left)
        if self.right is self.left:
            right = left
        else:
            if self.right is None:
                right = None
            else:
                right = put(self.right)
        return replace(super().moved(put), left=left, right=right)

    def rows(self, start: int, stop: int) -> Self:
        return replace(super().rows(start, stop), left=self.left[start:stop])

    def at(self, nodes: Tensor) -> "Topology":
        """The rows of these nodes alone. Each one's self loop becomes an entry, since a row is no longer its node."""
        lengths = self.lengths(nodes) + int(self.loops)
        indptr = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        rows = torch.repeat_interleave(lengths)
        places = torch.arange(len(rows), device=self.device) - indptr[rows] + self.indptr[nodes][rows]
        is_edge = places < self.indptr[nodes + 1][rows]
        places = places[is_edge]
        indices = nodes[rows].to(self.indices.dtype)
        indices[is_edge] = self.indices[places]
        weights = None
        if self.weights is not None:
            weights = self.weights.new_ones(len(rows))
            weights[is_edge] = self.weights[places]
        return Topology(indptr, indices, self.left[nodes], self.right, False, False, weights=weights)

    @cached_property
    def transposed(self) -> "Topology":
        """The transposed matrix, for gradients."""
        indptr = self.indptr
        indices = self.indices
        weights = self.weights
        if not self.undirected:
            columns, order = torch.sort(self.indices, stable=True)
            nodes = torch.arange(self.num_nodes + 1, dtype=columns.dtype, device=self.device)
            indptr = torch.searchsorted(columns, nodes)
            indices = self.edge_rows()[order].int()
            if weights is None:
                weights = None
            else:
                weights = weights[order]
        if self.right is None:
            left = torch.ones_like(self.left)
        else:
            left = self.right
        return Topology(indptr, indices, left, self.left, self.loops, self.undirected, weights=weights)


@dataclass(frozen=True)
class Block:
    """One layer's sample: output row i is the sum over j of weight[i, j] times input row index[i, j].

    Slot 0 is the node itself, and an empty slot has weight 0. A padded block has no `index`: every slot has
    an input row of its own, in order.
    """

    weight: Tensor
    index: Tensor | None = None

    def own(self, x: Tensor) -> Tensor:
        """The input rows of the output's own nodes."""
        rows, slots = self.weight.shape
        if self.index is None:
            return x[::slots]
        return x[:rows]


@dataclass(frozen=True)
class Affine:
    """Input row u counts as (row_scale[u] * x[u] - shift) * gain."""

    shift: Tensor
    gain: Tensor
    row_scale: Tensor | None = None


@dataclass(frozen=True)
class Activation:
    """Input row u counts as prelu(x[u] + bias, slope). The slope is a single number."""

    bias: Tensor
    slope: Tensor


@dataclass(frozen=True)
class Hop:
    """out = gain · topology @ x + own · x + kept · out. Where `kept` is 0, `out` may hold anything."""

    gain: float = 1.0
    own: float = 0.0
    kept: float = 0.0


PLAIN_HOP = Hop()
