"""The papers' embedding, Z = H + ÂⁿH, which is the only part of a model with `output.parts` off."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Shape
from scalegcl.inference.embedding import unit_rows
from scalegcl.inference.powers import Power
from scalegcl.inference.tiled import TiledPass
from scalegcl.model.encoder import Alone
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part


@dataclass(frozen=True)
class Plain(Part):
    """The encoder's spread output. `embed.own_share` of it is the encoder's output for the node without its edges."""

    name = "plain"
    uses_encoder = True

    @classmethod
    def fit(cls, fitting: Fitting) -> Self:
        return cls()

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self:
        return cls()

    def width(self, budget: Budget, embed: Any) -> int:
        return budget.left

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(width, width * len(Power.of(settings.embed).hops))

    def compute(self, width: int, computing: Computing) -> Columns:
        engine = computing.engine
        embed = computing.embed
        encoder = computing.encoder.to(engine.device.place)
        x = computing.graph.x
        affine = encoder.scaling.affine(x)
        own_width = int(width * embed.own_share)
        spread = encoder(TiledPass(engine, encoder, x, affine, width - own_width, power=Power.of(embed)))

        def with_node_alone(rows: Tensor, features: Tensor) -> Tensor:
            own = unit_rows(encoder(Alone(features, encoder.weighting))[:, -own_width:])
            return torch.cat([rows, own.mul_(embed.own_length * rows.norm(dim=1, keepdim=True))], 1)

        if own_width:
            return Columns([spread, engine.features(x, affine)], with_node_alone)
        return Columns([spread], lambda rows: rows)
