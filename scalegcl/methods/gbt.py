"""Graph Barlow Twins (Bielak, Kajdanowicz and Chawla, 2022): two views' cross-correlation is the identity."""

from torch import Tensor

from scalegcl.base.settings import Section, Share, setting
from scalegcl.methods.base import EDGE_DROP, FEATURE_DROP, Method
from scalegcl.sampling.loader import Batch


class GBT(Method):
    """Graph Barlow Twins."""

    class Options(Section):
        """The method's own settings."""

        feature_drop: Share = setting(0.2, FEATURE_DROP)
        edge_drop: Share = setting(0.4, EDGE_DROP)

    def loss(self, batch: Batch) -> Tensor:
        a, b = (batch.standardised(view.encode(self.encoder)) for view in self.two_views(batch))
        correlation = a.T @ b / len(a)
        own = correlation.diagonal()
        return batch.mean((1 - own).square().sum() + (correlation.square().sum() - own.square().sum()) / len(own))
