"""SimGCL (Yu, Yin, Xia, Chen, Cui and Nguyen, SIGIR 2022): the two views are one row, with two draws of noise."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, softplus

from scalegcl import Batch, Method


class SimGCL(Method):
    class Options:
        noise: float = 0.1
        temperature: float = 0.2
        contrast: float = 0.2

    def loss(self, batch: Batch) -> Tensor:
        rows, linked = (batch.gather(normalize(batch.view(walk=steps).encode(self.encoder))) for steps in (0, 1))
        ranking = softplus((rows * (linked.roll(1, 0) - linked)).sum(1) / self.options.temperature).mean()
        nudges = (rows.sign() * normalize(batch.noise(*rows.shape).abs()) for _ in range(2))
        a, b = (normalize(rows + self.options.noise * nudge) for nudge in nudges)
        contrast = cross_entropy(a @ b.T / self.options.temperature, torch.arange(len(a), device=a.device))
        return batch.mean(ranking + self.options.contrast * contrast)
