"""The only code that turns edges into degrees, and degrees into the weights of a sum."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor

from scalegcl.kernels.topology import Csr, Topology

Weighting = Literal["gcn", "mean"]
SUMMED_AT_ONCE = 2**20


def _row_sums(part: Csr) -> Tensor:
    assert part.weights is not None
    return torch.segment_reduce(part.weights.double(), "sum", offsets=part.indptr, unsafe=True).float()


@dataclass(frozen=True, eq=False)
class Adjacency(Csr):
    """The matrix A, with degrees D."""

    undirected: bool = True

    @cached_property
    def _strengths(self) -> Tensor:
        """The sums of the weights. Double precision keeps a hub's digits, and pieces bound the memory."""
        parts = (self.rows(*span) for span in self.spans(SUMMED_AT_ONCE))
        return torch.cat([_row_sums(part) for part in parts])

    def degrees(self) -> Tensor:
        """The sum of each node's weights."""
        if self.weights is None:
            return self.lengths().float()
        return self._strengths.clone()

    def scale(self) -> Tensor:
        """The diagonal of S = (D + I)^-1/2."""
        return self.degrees().add_(1).rsqrt_()

    def damped(self, damping: float | None = None) -> tuple[Tensor, Topology]:
        """The diagonal of R = (D + τ)^-1/2, and R²A, which takes R·X to R·(RAR)·X. τ defaults to the mean degree."""
        degrees = self.degrees()
        left = degrees.add_(damping or degrees.mean().clamp(min=1e-30)).reciprocal_()
        means = Topology(self.indptr, self.indices, left, None, False, self.undirected, weights=self.weights)
        return (left / left.max()).sqrt_(), means

    def normalised(self, kind: Weighting | Literal["looped mean"] = "gcn") -> Topology:
        """The matrix that a hop multiplies by.

        `gcn` is Â = S (A + I) S, and `mean` is D⁻¹A. `looped mean` is S² (A + I), which takes S·H to S·Â·H.
        """
        between = partial(Topology, self.indptr, self.indices, undirected=self.undirected, weights=self.weights)
        if kind == "gcn":
            scale = self.scale()
            return between(scale, scale, loops=True)
        looped = kind == "looped mean"
        total = self.degrees()
        if looped:
            total = total.add_(1)
        else:
            total = total.masked_fill_(total < 1e-30, 1)
        return between(total.reciprocal_(), None, loops=looped)
