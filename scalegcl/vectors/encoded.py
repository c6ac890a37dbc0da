"""The encoder's part of a vector: its output less its mean, spread over the graph."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import torch
from pydantic import Field
from torch import Tensor

from scalegcl.base.settings import Section, Settings, setting
from scalegcl.graph.store import Shape
from scalegcl.inference.embedding import unit_rows
from scalegcl.inference.powers import Power
from scalegcl.inference.tiled import TiledPass
from scalegcl.model.encoder import Alone
from scalegcl.vectors.local import LocalFeatures
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part


class EncodedOptions(Section):
    """This part's settings."""

    alone: Annotated[float, Field(ge=0)] = setting(
        0.0, "The weight, in a trained encoder's part, of its output for the node without its neighbours"
    )


@dataclass(frozen=True)
class Encoded(Part):
    """The encoder's output, in the columns that the other parts leave."""

    name = "encoded"
    OutputOptions = EncodedOptions
    uses_encoder = True

    centre: Tensor  # GGD gives all rows one large direction, which says nothing of any node.
    alone: float  # the weight of the output for a node without its edges

    @classmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        if fitting.centre is None:
            return None
        # Only a trained encoder says more of a node alone than its features do.
        return cls(fitting.centre, fitting.output.alone if fitting.is_trained else 0)

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self | None:
        if settings.is_untrained:
            return None
        return cls(torch.empty(0), 0)

    def width(self, budget: Budget, embed: Any) -> int:
        return budget.left

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(width, width * len(Power.of(settings.embed).hops))

    def compute(self, width: int, computing: Computing) -> Columns:
        engine = computing.engine
        encoder = computing.encoder.to(engine.device.place)
        centre = engine.device.put(self.centre[:width])
        length = LocalFeatures.among(computing).agreement
        x = computing.graph.x
        tiled = TiledPass(engine, encoder, x, encoder.scaling.affine(x), width)

        def centred(rows: Tensor) -> Tensor:
            return rows[:, :width] - centre

        def at_length(rows: Tensor) -> Tensor:
            return unit_rows(rows).mul_(length)

        def with_node_alone(rows: Tensor, features: Tensor) -> Tensor:
            """Add what training has learnt about a node's own features, which the encoder's first sum blurs."""
            alone = centred(encoder(Alone(features, encoder.weighting)))
            return at_length(unit_rows(rows).add_(unit_rows(alone), alpha=self.alone))

        if computing.encoding.spectral:  # Plain means suit such inputs better, since their lengths say nothing.
            output = encoder(replace(tiled, finish=lambda rows: unit_rows(centred(rows)), then="mean"))
            spread = computing.averaged(output, computing.embed.hops, "Propagating")
        else:
            spread = encoder(replace(tiled, finish=centred, power=Power.of(computing.embed)))
        if self.alone:
            return Columns([spread, computing.features()], with_node_alone)
        return Columns([spread], at_length)
