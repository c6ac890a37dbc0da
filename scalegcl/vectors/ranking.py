"""The part of a vector that ranks items for a user: singular vectors, with each node's popularity kept in."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from scalegcl.base.settings import Settings
from scalegcl.graph.store import Graph, Shape
from scalegcl.inference.tiles import ComputedTiles
from scalegcl.model.basis import Spectral
from scalegcl.model.sample import some_nodes
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part

POPULARITY = 0.45  # the power of its damped degree by which a row grows. At ½, all of a node's popularity is kept.


def _popularity(graph: Graph, spectral: Spectral) -> Tensor:
    return graph.adjacency.degrees().div_(spectral.basis.damping).add_(1).pow_(POPULARITY)[:, None]


@dataclass(frozen=True)
class RankingColumns(Part):
    """Singular vectors, which take the spectral part's place for users and items until the encoder is used."""

    name = "ranking"

    count: int
    gain: float  # It gives the rows a mean square length of 1.

    @classmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        spectral = fitting.spectral
        if spectral is None or not fitting.ranks_items:
            return None
        count = min(fitting.output.spectral, spectral.basis.count)
        nodes = some_nodes(fitting.graph, count)
        rows = torch.tensor(spectral.vectors[nodes]).float() @ spectral.singular(count)
        rows *= _popularity(fitting.graph, spectral)[nodes]
        gain = rows.square().sum(1).mean().clamp(min=1e-12).rsqrt()
        return cls(count, float(f"{gain:.3g}"))

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> None:
        """None, since sizes do not tell users from items. The spectral part stands in, and costs more."""

    def width(self, budget: Budget, embed: Any) -> int:
        return min(self.count, budget.most)

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(0, 0)

    def compute(self, width: int, computing: Computing) -> Columns:
        device = computing.engine.device
        spectral = computing.spectral
        assert spectral is not None
        to_columns = device.put(spectral.singular(width) * self.gain)
        vectors = ComputedTiles.of(spectral.vectors, device)
        sizes = ComputedTiles.of(_popularity(computing.graph, spectral).numpy(), device)
        return Columns([vectors, sizes], lambda rows, size: rows @ to_columns * size)
