"""SimGRACE (Xia, Wu, Chen, Hu and Li, WWW 2022): the second view comes from an encoder with noise in its weights."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from scalegcl import Batch, Method


class SimGRACE(Method):
    class Options:
        noise: float = 1.0
        temperature: float = 0.5

    def setup(self) -> None:
        width = self.encoder.width
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.perturbed = copy.deepcopy(self.encoder).requires_grad_(False)

    def loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            for clean, noisy in zip(self.encoder.parameters(), self.perturbed.parameters(), strict=True):
                noise = batch.noise(1, clean.numel()).view_as(clean)
                noisy.copy_(clean + self.options.noise * clean.std(correction=0) * noise)
        view = batch.view()
        a, b = (batch.gather(normalize(self.projector(view.encode(each)))) for each in (self.encoder, self.perturbed))
        return batch.mean(cross_entropy(a @ b.T / self.options.temperature, torch.arange(len(a), device=a.device)))
