"""The only code that turns edges into degrees, and degrees into the weights of a sum."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from scalegcl.kernels.topology import Csr, Topology

Weighting = Literal["gcn", "mean"]


@dataclass(frozen=True, eq=False)
class Adjacency(Csr):
    """The matrix A, with degrees D."""

    undirected: bool = True

    def degrees(self) -> Tensor:
        return self.lengths().float()

    def scale(self) -> Tensor:
        """The diagonal of S = (D + I)^-1/2."""
        return self.degrees().add_(1).rsqrt_()

    def normalised(self, kind: Weighting | Literal["looped mean"] = "gcn") -> Topology:
        """`gcn` is Â = S (A + I) S, and `mean` is D⁻¹A. `looped mean` is S² (A + I), which takes S·H to S·Â·H."""
        if kind == "gcn":
            scale = self.scale()
            return Topology(self.indptr, self.indices, scale, scale, True, self.undirected)
        looped = kind == "looped mean"
        total = self.degrees().add_(1) if looped else self.degrees().clamp_(min=1)
        return Topology(self.indptr, self.indices, total.reciprocal_(), None, looped, self.undirected)
