"""The spectral part of a vector: the graph's leading eigenvectors, which say what communities a node is in."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.settings import Positive, Section, Settings, Whole, setting
from scalegcl.graph.store import Graph, Shape
from scalegcl.inference.embedding import unit_rows
from scalegcl.inference.tiles import ComputedTiles
from scalegcl.model.sample import some_edges
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part, find

FULL_LEAD = 0.4  # Real graphs reach 0.45 and more, and random ones under 0.2.
LEAST_STRENGTH = 0.1
COLUMNS_AT_ONCE = 32


class SpectralOutputOptions(Section):
    """This part's settings."""

    spectral: Whole = setting(0, "The most spectral columns among those parts")
    means: Whole = setting(2, "How often those are averaged over each node and its neighbours")


class SpectralEmbedOptions(Section):
    """This part's settings."""

    spectral_length: Positive = setting(1.0, "The length of a vector's spectral part, as a multiple of the encoder's")


def eigenvector_count(shape: Shape, settings: Settings) -> int:
    """The number of eigenvectors to find. The last ones are rough, so a narrow part takes the leading half."""
    output: Any = settings.output
    if shape.spectral or not output.spectral:
        return max(shape.spectral, output.spectral)
    return max(output.spectral, min(2 * output.spectral, shape.usual_spectral))


def _chance_eigenvalue(graph: Graph, damping: float) -> float:
    """About the second eigenvalue of a random graph with these degrees: twice the root mean square of M's rows."""
    places = some_edges(graph)
    damped = graph.adjacency.degrees().numpy() + damping
    sources = np.searchsorted(graph.indptr, places, "right") - 1
    squares = 1 / damped[sources] / damped[graph.indices[places]]
    if graph.weights is not None:
        squares *= np.square(graph.weights[places], dtype=np.float64)
    return 2 * float(squares.sum() / max(len(places), 1) * len(graph.indices) / graph.num_nodes) ** 0.5


def _strength(values: Tensor) -> float:
    """1 if the graph has communities. In a random one, the second eigenvalue is hardly above the last."""
    if len(values) < 3:
        return 1
    lead = (values[1] - values[-1]) / (values[0] - values[-1]).clamp(min=1e-3)
    return round(float((lead / FULL_LEAD).clamp(LEAST_STRENGTH, 1)), 1)


@dataclass(frozen=True)
class SpectralColumns(Part):
    """Unit rows of the eigenvectors, less their mean, averaged over neighbours."""

    name = "spectral"
    OutputOptions = SpectralOutputOptions
    EmbedOptions = SpectralEmbedOptions

    count: int
    means: int
    centre: Tensor | None  # what every row would tend to under more means, and so says nothing of a node
    strength: float  # the share of its length that it keeps

    @classmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        if fitting.spectral is None or not fitting.output.spectral or fitting.ranks_items:
            return None
        earlier = find(fitting.earlier, cls)
        if earlier:
            return replace(earlier, means=fitting.output.means)
        graph = fitting.graph
        basis = fitting.spectral.basis
        count = min(fitting.output.spectral, basis.count)
        strength = _strength(basis.values[:count])
        if fitting.output.trim and not fitting.encoding.spectral:
            above_chance = int((basis.values > _chance_eigenvalue(graph, basis.damping)).sum())
            count = min(count, (above_chance // COLUMNS_AT_ONCE + 1) * COLUMNS_AT_ONCE)
        rows = torch.tensor(fitting.spectral.vectors[np.sort(graph.indices[some_edges(graph)])]).float()
        centre = unit_rows(rows @ fitting.spectral.tapered(count)).sum(0) / max(len(rows), 1)
        return cls(count, fitting.output.means, centre, strength)

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self:
        output: Any = settings.output
        return cls(output.spectral, output.means, None, 1)

    def width(self, budget: Budget, embed: Any) -> int:
        return min(self.count, budget.most)

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(width, width * self.means)

    def compute(self, width: int, computing: Computing) -> Columns:
        engine = computing.engine
        assert computing.spectral is not None
        to_columns = engine.device.put(computing.spectral.tapered(width))
        vectors = ComputedTiles.of(computing.spectral.vectors, engine.device)
        centre = engine.device.put(torch.zeros(width) if self.centre is None else self.centre[:width])

        def centred(rows: Tensor) -> Tensor:
            rows = unit_rows(rows @ to_columns)
            return rows.sub_(centre * rows.any(1, keepdim=True))  # A node without edges stays at 0.

        matrix = engine.map(centred, [vectors], width, None, "Spectral columns")
        matrix = computing.averaged(matrix, self.means, "Smoothing them")
        return Columns([matrix], lambda rows: unit_rows(rows).mul_(computing.embed.spectral_length * self.strength))
