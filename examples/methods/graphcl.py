"""GraphCL (You, Chen, Sui, Chen, Wang and Shen, NeurIPS 2020): two augmented views of a node must find each other."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from scalegcl import Batch, Method


class GraphCL(Method):
    class Options:
        feature_drop: float = 0.3
        edge_drop: float = 0.3
        temperature: float = 0.5

    def setup(self) -> None:
        width = self.encoder.width
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def loss(self, batch: Batch) -> Tensor:
        views = (batch.view(self.options.feature_drop, self.options.edge_drop) for _ in range(2))
        a, b = (batch.gather(normalize(self.projector(view.encode(self.encoder)))) for view in views)
        return batch.mean(cross_entropy(a @ b.T / self.options.temperature, torch.arange(len(a), device=a.device)))
