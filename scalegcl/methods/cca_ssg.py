"""CCA-SSG (Zhang, Wu, Yan, Wipf and Yu, NeurIPS 2021): two views agree, and each one's columns are uncorrelated."""

import torch
from torch import Tensor

from scalegcl.base.settings import Positive, Section, Share
from scalegcl.methods.base import Method
from scalegcl.sampling.loader import Batch


class CCASSG(Method):
    class Options(Section):
        feature_drop: Share = 0.1
        edge_drop: Share = 0.4
        decorrelation: Positive = 1e-3

    def loss(self, batch: Batch) -> Tensor:
        a, b = (batch.standardised(view.encode(self.encoder)) for view in self.two_views(batch))
        identity = torch.eye(self.encoder.width, device=a.device)
        redundancy = sum((z.T @ z / len(z) - identity).square().sum() for z in (a, b))
        return batch.mean(self.options.decorrelation * redundancy - (a * b).sum() / len(a))
