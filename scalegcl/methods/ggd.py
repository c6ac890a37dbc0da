"""Graph Group Discrimination (Zheng, Pan, Lee, Zheng and Yu, NeurIPS 2022), and our optional contrast."""

from functools import reduce
from operator import add
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from scalegcl.base.settings import Section, Settings, Share, Whole, setting
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.methods.base import EDGE_DROP, FEATURE_DROP, Context, Cost, Method
from scalegcl.methods.contrast import Temperature, contrast_bytes, contrastive_loss
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch
from scalegcl.sampling.views import halves

SHORTEST_ROW = 1e-2  # If all walks end at one hub, the centred rows are rounding errors, which must stay small.


class GGD(Method):
    """Tells the real graph from one whose features are permuted."""

    class Options(Section):
        """The method's own settings."""

        feature_drop: Share = setting(0.2, FEATURE_DROP)
        edge_drop: Share = setting(0.0, EDGE_DROP)
        projector_layers: Whole = setting(1, "Affine maps between the encoder and the logit, with nothing between them")
        logit: Literal["sum", "mean", "min", "max", "linear"] = setting(
            "sum", "How the projected vector becomes one number: `sum`, `mean`, `min`, `max` or `linear`"
        )
        contrast: Annotated[float, Field(ge=0)] = setting(
            0.0, "The weight of [the contrast](methods.md#the-contrast). 0 is the paper's loss"
        )
        contrast_group: Whole = setting(
            0, "Contrast a seed with the others in a group of at most this many. 0 is the whole batch"
        )
        walk: Whole = setting(0, "The random steps from a seed to the node that it is contrasted with")
        temperature: Temperature = setting(0.2, "The contrast's temperature, from 0.03")

    def __init__(self, encoder: Encoder, options: Options, context: Context) -> None:
        super().__init__(encoder, options, context)
        width = encoder.width
        self.projector: Any = nn.Sequential(*(nn.Linear(width, width) for _ in range(options.projector_layers)))
        if options.logit == "linear":
            self.projector.append(nn.Linear(width, 1))

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        width = settings.encoder.widths[-1]
        head = 4 * options.projector_layers * width**2
        if not options.contrast:
            return Cost((2,), head)
        return Cost((2, 1), head, contrast_bytes(settings, shape, width, device, options.contrast_group))

    def loss(self, batch: Batch) -> Tensor:
        options = self.options
        view = batch.view(options.feature_drop, options.edge_drop)
        rows = view.encode_both(self.encoder)
        real, fake = halves([self.score(h) for h in rows])
        loss = batch.mean(softplus(-real) + softplus(fake)) / 2
        if not options.contrast:
            return loss
        nearby = batch.view(options.feature_drop, options.edge_drop, walk=options.walk).encode(self.encoder)
        pairs = torch.stack([halves(rows)[0], nearby], 1)
        # Discrimination gives all real rows one large direction, which would swamp their cosines.
        pairs = normalize(pairs - batch.centre(pairs), dim=2, eps=SHORTEST_ROW)
        contrast = contrastive_loss(batch, pairs, options.temperature, options.contrast_group)
        return loss.add(contrast, alpha=options.contrast)

    def score(self, h: Tensor) -> Tensor:
        """Each row's logit for being real."""
        logit = self.options.logit
        if logit in ("min", "max"):
            if logit == "min":
                return self.projector(h).amin(1)
            return self.projector(h).amax(1)
        # projector(h).sum(1), multiplied from the right: the same gradients from vector products alone.
        width = 1 if logit == "linear" else h.shape[1]
        direction = h.new_full((width,), 1 / width if logit == "mean" else 1)
        offsets: list[Tensor] = []
        for linear in reversed(self.projector):
            direction, offsets = direction @ linear.weight, [*offsets, direction @ linear.bias]
        if offsets:
            return h @ direction + reduce(add, offsets)
        return h @ direction
