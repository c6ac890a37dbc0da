"""MVGRL (Hassani and Khasahmadi, ICML 2020): a near view and a diffused one, each against the other's summary."""

from torch import Tensor, nn
from torch.nn.functional import softplus

from scalegcl import Batch, Method


class MVGRL(Method):
    class Options:
        hops: int = 3

    def setup(self) -> None:
        self.bilinear = nn.Linear(self.encoder.width, self.encoder.width, bias=False)

    def loss(self, batch: Batch) -> Tensor:
        # The row where a walk of n steps ends is one draw from the diffusion.
        views = batch.view(), batch.view(walk=self.options.hops)
        real = [view.encode(self.encoder) for view in views]
        fake = [view.corrupted().encode(self.encoder) for view in views]
        summaries = [self.bilinear(batch.gather(rows).mean(0).sigmoid()) for rows in reversed(real)]
        near, far = (softplus(-r @ s) + softplus(f @ s) for r, f, s in zip(real, fake, summaries, strict=True))
        return batch.mean(near + far) / 4
