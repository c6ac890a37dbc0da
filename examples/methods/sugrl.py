"""SUGRL (Mo, Peng, Xu, Shi and Zhu, AAAI 2022): two triplet losses, and a bound on how far a negative may lie."""

from torch import Tensor
from torch.nn.functional import normalize

from scalegcl import Batch, Method


class SUGRL(Method):
    class Options:
        feature_drop: float = 0.3
        margin: float = 0.8
        bound: float = 0.4

    def loss(self, batch: Batch) -> Tensor:
        drop = self.options.feature_drop
        margin = self.options.margin
        views = batch.view(drop, edge_drop=0.5), batch.view(drop), batch.view(drop, walk=1)
        anchor, whole, neighbour = (batch.gather(normalize(view.encode(self.encoder))) for view in views)
        near, nearby, far = ((anchor - other).square().sum(1) for other in (whole, neighbour, anchor.roll(1, 0)))
        triplets = (near - far + margin).relu() + (nearby - far + margin).relu()
        return batch.mean((triplets + (far - near.detach() - margin - self.options.bound).relu()).mean())
