"""The only code that turns edges into degrees, and degrees into normalised edge weights."""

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
    def _weighted_degrees(self) -> Tensor:
        """Summed in float64, so that nodes of high degree lose no precision, and in chunks, to bound the memory."""
        parts = (self.rows(*span) for span in self.spans(SUMMED_AT_ONCE))
        return torch.cat([_row_sums(part) for part in parts])

    def degrees(self) -> Tensor:
        """The sum of each node's weights."""
        if self.weights is None:
            return self.lengths().float()
        return self._weighted_degrees.clone()

    def scale(self) -> Tensor:
        """The diagonal of S = (D + I)^-1/2."""
        return self.degrees().add_(1).rsqrt_()

    def damped(self, damping: float | None = None) -> tuple[Tensor, Topology]:
        """Return the diagonal of R = (D + τ)^-1/2, scaled to a largest entry of 1, and the matrix R²A.

        That matrix takes R·X to R·(RAR)·X. τ is `damping`, or else the mean degree.
        """
        degrees = self.degrees()
        left = degrees.add_(damping or degrees.mean().clamp(min=1e-30)).reciprocal_()
        means = Topology(
            self.indptr, self.indices, left, right=None, loops=False, undirected=self.undirected, weights=self.weights
        )
        return (left / left.max()).sqrt_(), means

    def normalised(self, kind: Weighting | Literal["looped mean"] = "gcn") -> Topology:
        """The matrix that a hop multiplies by.

        `gcn` is Â = S (A + I) S, and `mean` is D⁻¹A. `looped mean` is S² (A + I), which takes S·X to S·Â·X.
        """
        with_scales = partial(Topology, self.indptr, self.indices, undirected=self.undirected, weights=self.weights)
        if kind == "gcn":
            scale = self.scale()
            return with_scales(scale, scale, loops=True)
        looped = kind == "looped mean"
        total = self.degrees()
        if looped:
            total = total.add_(1)
        else:
            total = total.masked_fill_(total < 1e-30, 1)
        return with_scales(total.reciprocal_(), None, loops=looped)
