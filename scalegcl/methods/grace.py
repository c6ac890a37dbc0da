"""GRACE (Zhu, Xu, Yu, Liu, Wu and Wang, 2020): each node's two views against every other view in the batch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from scalegcl.base.settings import Section, Settings, Share, Whole, setting
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.methods.base import EDGE_DROP, FEATURE_DROP, Context, Cost, Method
from scalegcl.methods.contrast import Temperature, contrast_bytes, contrastive_loss
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch


class ContrastOptions(Section):
    """The method's own settings."""

    temperature: Temperature = setting(0.5, "Similarities are divided by this. It is at least 0.03")
    feature_drop: Share = setting(0.2, FEATURE_DROP)
    edge_drop: Share = setting(0.2, EDGE_DROP)
    projector_width: Whole = setting(0, "The width of the layers between the encoder and the loss. 0 is the encoder's")


class GRACE(Method):
    """InfoNCE between two views, after a projector."""

    Options = ContrastOptions

    def __init__(self, encoder: Encoder, options: ContrastOptions, context: Context) -> None:
        super().__init__(encoder, options, context)
        width = options.projector_width or encoder.width
        self.projector = nn.Sequential(nn.Linear(encoder.width, width), nn.ELU(), nn.Linear(width, width))

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        width = options.projector_width or settings.encoder.width
        return Cost(
            (1, 1), 4 * width * (settings.encoder.width + width), contrast_bytes(settings, shape, width, device)
        )

    def loss(self, batch: Batch) -> Tensor:
        views = [self.projector(view.encode(self.encoder)) for view in self.two_views(batch)]
        return contrastive_loss(batch, normalize(torch.stack(views, 1), dim=2), self.options.temperature)
