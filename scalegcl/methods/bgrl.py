"""BGRL (Thakoor et al., 2021): predict a slowly moving copy of the encoder's output on the other view."""

import copy
import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from scalegcl.base.settings import Count, Section, Settings, Share, setting
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.methods.base import EDGE_DROP, FEATURE_DROP, Context, Cost, Method
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.loader import Batch


class BGRL(Method):
    """Bootstrapped Graph Latents, which needs no negative pairs."""

    class Options(Section):
        """The method's own settings."""

        feature_drop: Share = setting(0.2, FEATURE_DROP)
        edge_drop: Share = setting(0.6, EDGE_DROP)
        momentum: Share = setting(
            0.99, "How much of itself the target keeps in a step, at the start. It rises to 1 along a cosine"
        )
        momentum_steps: Count | Literal["auto"] = setting(
            "auto", "The steps that this rise takes. `auto` is those that the run starts with"
        )

    def __init__(self, encoder: Encoder, options: Options, context: Context) -> None:
        super().__init__(encoder, options, context)
        width = encoder.width
        self.predictor = nn.Sequential(nn.Linear(width, width), nn.PReLU(), nn.Linear(width, width))
        self.target = copy.deepcopy(encoder).requires_grad_(False)

    @classmethod
    def resolve(cls, options: Any, settings: Settings, shape: Shape) -> Section:
        if options.momentum_steps == "auto":
            steps = max(settings.steps(shape.nodes), 1)
        else:
            steps = options.momentum_steps
        return options.model_copy(update={"momentum_steps": steps})

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        # The target's two passes keep nothing, so they count as one.
        return Cost((1, 1, 1), 8 * settings.encoder.width**2)

    def loss(self, batch: Batch) -> Tensor:
        views = self.two_views(batch)
        t1, t2 = (view.encode(self.target) for view in views)
        q1, q2 = (self.predictor(view.encode(self.encoder)) for view in views)
        return batch.mean(2 - cosine_similarity(q1, t2) - cosine_similarity(q2, t1))

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        progress = min(step / self.options.momentum_steps, 1)
        share = (1 - self.options.momentum) * (1 + math.cos(math.pi * progress)) / 2
        for slow, fast in zip(self.target.parameters(), self.encoder.parameters(), strict=True):
            slow.lerp_(fast, share)
