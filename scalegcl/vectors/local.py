"""The local features of a vector: a node's own features, its near and far neighbours' means, and its degree.

Averaging over a wide neighbourhood, as the other parts do, destroys these.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.settings import Positive, Section, Settings, Share, setting
from scalegcl.graph.store import Shape
from scalegcl.inference.tiles import ComputedTiles, Span
from scalegcl.model.sample import DRAWS, NEAR_COLUMNS, Sample, inverse_size
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part, find

OWN_COLUMNS = 384
FEW_FEATURES = 32  # So few often matter only in combination, so they get a random layer.
MIXED_COLUMNS = 128
NEAR_MIXED_GAIN = 3  # A mean varies less than what it is taken of.
DEGREE_LENGTH = 1 / 3  # beside the own features'


class LocalOptions(Section):
    """This part's settings."""

    own_share: Share = setting(
        0.0,
        "The share of a vector that describes the node [apart from its surroundings](methods.md#the-parts-of-a-vector)",
    )
    own_length: Positive = setting(0.25, "That part's length, as a multiple of the encoder's")


class Widths(NamedTuple):
    """The columns of each kind."""

    own: int
    near: int  # and as many again for the neighbours' neighbours
    degrees: int
    mixed: int  # and as many again for their mean over the neighbours

    @property
    def total(self) -> int:
        """The columns of all kinds together."""
        return self.own + 2 * self.near + self.degrees + 2 * self.mixed


def _mixer_shape(count: int) -> tuple[int, int]:
    if 0 < count <= FEW_FEATURES:
        return 3 * count + 3, MIXED_COLUMNS
    return 0, 0


@dataclass(frozen=True)
class LocalFeatures(Part):
    """The local features, in up to `embed.own_share` of the columns."""

    name = "local"
    EmbedOptions = LocalOptions

    axes: Tensor  # from the scaled features to their principal columns, whose variances add up to 1
    centre: Tensor  # of those, and of the log degree
    gains: Tensor  # of the neighbours' means, and of the log degrees
    mixer: Tensor  # the random layer, with its bias last
    by_type: bool  # whether users and items have columns of their own, which add nothing to their inner product

    @property
    def count(self) -> int:
        """The number of principal columns."""
        return self.axes.shape[1]

    @classmethod
    def fit(cls, fitting: Fitting) -> Self:
        earlier = find(fitting.earlier, cls)
        if earlier:
            return replace(earlier, by_type=fitting.ranks_items)
        columns = fitting.encoding.known_columns(fitting.graph)
        sample = Sample.of(fitting.graph, fitting.encoder.scaling, columns, OWN_COLUMNS)
        count = sample.axes.shape[1]
        if count <= FEW_FEATURES:
            near_gain = min(inverse_size(sample.near[:, :-1]), DRAWS**0.5)
        else:  # Many columns that say nothing of the node are noise, which a classifier would learn by heart.
            near_gain = min(max(sample.likeness, 0.1), 1)
        degrees = torch.stack([sample.own[:, -1], sample.near[:, -1]], 1)
        gains = torch.tensor([near_gain, DEGREE_LENGTH * inverse_size(degrees)]).float()
        mixer = torch.randn(_mixer_shape(count), generator=torch.Generator().manual_seed(0))
        return cls(sample.axes, sample.own.mean(0), gains, mixer, fitting.ranks_items)

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self:
        count = min(shape.features - shape.spectral, OWN_COLUMNS)
        return cls(torch.empty(0, count), torch.empty(0), torch.empty(0), torch.empty(_mixer_shape(count)), False)

    def with_feature_order(self, order: list[int]) -> Self:
        return replace(self, axes=self.axes[order])

    def _widths(self, total: int, embed: Any) -> Widths:
        """How the column budget is shared out, for one type of node."""
        budget = int(total * embed.own_share)
        if self.by_type:  # A row's length tells its degree, so only features need columns.
            budget = budget // 2 if self.count else 0
        least_for_degrees = 8 if self.count else 2
        degrees = 2 if budget >= least_for_degrees else 0
        budget -= degrees
        near = min(self.count, NEAR_COLUMNS, budget // (4 if self.count <= FEW_FEATURES else 8))
        own = min(self.count, budget - 2 * near)
        mixed = 0
        if near == self.count and degrees:
            mixed = min(self.mixer.shape[1], (budget - 2 * near - own) // 2)
        return Widths(own, near, degrees, mixed)

    def width(self, budget: Budget, embed: Any) -> int:
        return self._widths(budget.total, embed).total * (2 if self.by_type else 1)

    def cost(self, width: int, settings: Settings) -> Cost:
        widths = self._widths(settings.encoder.width, settings.embed)
        columns = 2 * (widths.near + 1) + widths.mixed
        return Cost(columns, columns)

    def compute(self, width: int, computing: Computing) -> Columns:
        engine = computing.engine
        graph = computing.graph
        widths = self._widths(computing.encoder.width, computing.embed)
        axes, centre, gains, mixer = map(engine.device.put, (self.axes, self.centre, self.gains, self.mixer))
        second_type_from = graph.range_of(graph.kinds[0])[1]

        def degree_and_type(rows: Span) -> Tensor:
            nodes = np.arange(*rows)
            return torch.from_numpy(np.stack([graph.degrees(nodes), nodes >= second_type_from], 1))

        def principal(x: Tensor, count: int) -> Tensor:
            return x @ axes[:, :count] - centre[:count]

        def log_degree(facts: Tensor) -> Tensor:
            return facts[:, :1].log1p() - centre[-1]

        def to_average(x: Tensor, facts: Tensor) -> Tensor:
            return torch.cat([principal(x, widths.near), log_degree(facts)], 1)

        def unmixed(x: Tensor, facts: Tensor, near: Tensor, far: Tensor) -> Tensor:
            means = torch.cat([near[:, :-1], far[:, :-1]], 1) * gains[0]
            degrees = torch.cat([log_degree(facts), near[:, -1:]], 1) * gains[1]
            return torch.cat([principal(x, widths.own), means, degrees[:, : widths.degrees]], 1)

        def mix(rows: Tensor) -> Tensor:
            layer = mixer[:, : widths.mixed]
            return (rows @ layer[:-1] + layer[-1] / 2).relu() * widths.mixed**-0.5

        def join(x: Tensor, facts: Tensor, near: Tensor, far: Tensor, near_mixed: Tensor | None = None) -> Tensor:
            rows = unmixed(x, facts, near, far)
            if near_mixed is not None:
                rows = torch.cat([rows, mix(rows), near_mixed * NEAR_MIXED_GAIN], 1)
            if self.by_type:
                is_second = facts[:, 1:]
                rows = torch.cat([rows * (1 - is_second), rows * is_second], 1)
            return rows * computing.embed.own_length

        given = [computing.features(), ComputedTiles(2, degree_and_type, engine.device)]
        own = engine.map(to_average, given, widths.near + 1, None, "Own columns")
        near = engine.hops(own, 1, "Near neighbours")
        if widths.near:
            far = engine.hops(near, 1, "Far neighbours", keep=True)
        else:
            far = near
        matrices = [*given, near, far]
        if widths.mixed:
            mixed = engine.map(lambda *rows: mix(unmixed(*rows)), matrices, widths.mixed, None, "Mixing", keep=True)
            matrices.append(engine.hops(mixed, 1, "Mixed neighbours"))
        return Columns(matrices, join)
