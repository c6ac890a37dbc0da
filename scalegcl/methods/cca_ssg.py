"""CCA-SSG (Zhang, Wu, Yan, Wipf and Yu, NeurIPS 2021): two views agree, and each one's columns are uncorrelated."""

import torch
from torch import Tensor

from scalegcl.base.settings import Positive, Section, Share, setting
from scalegcl.methods.base import EDGE_DROP, FEATURE_DROP, Method
from scalegcl.sampling.loader import Batch


class CCASSG(Method):
    """Canonical correlation analysis between two views."""

    class Options(Section):
        """The method's own settings."""

        feature_drop: Share = setting(0.1, FEATURE_DROP)
        edge_drop: Share = setting(0.4, EDGE_DROP)
        decorrelation: Positive = setting(1e-3, "The weight λ of the penalty on correlated columns")

    def loss(self, batch: Batch) -> Tensor:
        a, b = (batch.standardised(view.encode(self.encoder)) for view in self.two_views(batch))
        identity = torch.eye(self.encoder.width, device=a.device)
        redundancy = sum((z.T @ z / len(z) - identity).square().sum() for z in (a, b))
        return batch.mean(self.options.decorrelation * redundancy - (a * b).sum() / len(a))
