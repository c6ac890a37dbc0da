"""The propagated part of a vector: the features' principal columns, averaged over the graph."""

from dataclasses import dataclass
from typing import Any, Self

from scalegcl.base.settings import Section, Settings, Share, setting
from scalegcl.graph.store import Shape
from scalegcl.inference.embedding import unit_rows
from scalegcl.inference.powers import Power
from scalegcl.vectors.local import LocalFeatures
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part, find

LENGTH = 0.8  # beside the encoder's part
FIRST_HOPS = 2  # as many as an encoder of two layers takes


class PropagatedOptions(Section):
    """This part's settings."""

    propagated_share: Share = setting(0.0, "The share of a vector that holds the features, averaged over the graph")


@dataclass(frozen=True)
class Propagated(Part):
    """The features on the local features' axes, spread. They keep what training has no use for."""

    name = "propagated"
    EmbedOptions = PropagatedOptions

    count: int  # of the principal columns

    @classmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        local = find(fitting.earlier, LocalFeatures)
        if fitting.centre is None or local is None:
            return None
        return cls(local.count)

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self | None:
        if settings.is_untrained:
            return None
        return cls(LocalFeatures.planned(settings, shape).count)

    def width(self, budget: Budget, embed: Any) -> int:
        return min(int(budget.total * embed.propagated_share), self.count, budget.most)

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(width, width * (FIRST_HOPS + len(Power.of(settings.embed).hops)))

    def compute(self, width: int, computing: Computing) -> Columns:
        engine = computing.engine
        local = LocalFeatures.among(computing)
        axes = engine.device.put(local.axes[:, :width])
        centre = engine.device.put(local.centre[:width])
        scale = engine.scale_for("gcn")
        matrix = engine.map(lambda x: x @ axes - centre, [computing.features()], width, scale, "Principal columns")
        matrix = engine.hops(matrix, FIRST_HOPS, "Averaging them")
        matrix = engine.spread(matrix, Power.of(computing.embed), "Propagating them")
        return Columns([matrix], lambda rows: unit_rows(rows).mul_(LENGTH * local.agreement))
