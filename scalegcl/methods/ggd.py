"""Graph Group Discrimination (Zheng, Pan, Lee, Zheng and Yu, NeurIPS 2022)."""

from typing import Any, Literal

from torch import Tensor, nn
from torch.nn.functional import softplus

from scalegcl.methods.base import Context, Method
from scalegcl.methods.encoder import Encoder
from scalegcl.sampling.loader import Batch
from scalegcl.sampling.views import View
from scalegcl.settings import Section, Share, Whole


class GGD(Method):
    class Options(Section):
        feature_drop: Share = 0.2
        edge_drop: Share = 0.0
        projector_layers: Whole = 1
        logit: Literal["sum", "mean", "min", "max", "linear"] = "sum"

    def __init__(self, encoder: Encoder, options: Options, context: Context) -> None:
        super().__init__(encoder, options, context)
        width = encoder.width
        self.projector: Any = nn.Sequential(*(nn.Linear(width, width) for _ in range(options.projector_layers)))
        if options.logit == "linear":
            self.projector.append(nn.Linear(width, 1))

    def loss(self, batch: Batch) -> Tensor:
        view = batch.view(feature_drop=self.options.feature_drop, edge_drop=self.options.edge_drop)
        real, fake = self.score(view), self.score(view.corrupted())
        return batch.mean(softplus(-real) + softplus(fake)) / 2

    def score(self, view: View) -> Tensor:
        h, logit = view.encode(self.encoder), self.options.logit
        if logit in ("min", "max"):
            return self.projector(h).amin(1) if logit == "min" else self.projector(h).amax(1)
        # projector(h).sum(1), multiplied from the right: the same gradients from vector products alone.
        width = 1 if logit == "linear" else h.shape[1]
        direction, offset = h.new_full((width,), 1 / width if logit == "mean" else 1), h.new_zeros(())
        for linear in reversed(self.projector):
            direction, offset = direction @ linear.weight, offset + direction @ linear.bias
        return h @ direction + offset
