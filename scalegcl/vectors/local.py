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
from scalegcl.inference.embedding import softly_capped
from scalegcl.inference.tiles import ComputedTiles, Span
from scalegcl.model.encoding import ROLES
from scalegcl.model.sample import DRAWS, Sample, agreement, inverse_size
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part, find

OWN_COLUMNS = 384
NEAR_COLUMNS = 128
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


def _random_layer(rows: Tensor, mixer: Tensor) -> Tensor:
    return (rows @ mixer[:-1] + mixer[-1] / 2).relu()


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
    mixed_centre: Tensor | None = None  # the random layer's mean
    size: float = 0  # A row of this length gets length 1, and no row more than √2. With 0, rows stay as they are.
    agreement: float = 1  # the share of their lengths that the parts keep which average features over the graph

    @classmethod
    def among(cls, computing: Computing) -> Self:
        """The model's local features, on which other parts build."""
        local = find(computing.parts, cls)
        assert local is not None
        return local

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
        related = agreement(fitting.graph)
        near_gain = related  # Many columns that say nothing of the node are noise, which a classifier would learn.
        if count <= FEW_FEATURES:  # A few cost little, and may matter though neighbours are unlike.
            near_gain = min(inverse_size(sample.near[:, :-1]), DRAWS**0.5) * max(related, 0.5)
        degrees = torch.stack([sample.own[:, -1], sample.near[:, -1]], 1)
        gains = torch.tensor([near_gain, DEGREE_LENGTH * inverse_size(degrees)]).float()
        mixer = torch.randn(_mixer_shape(count), generator=torch.Generator().manual_seed(0))
        part = cls(sample.axes, sample.own.mean(0), gains, mixer, fitting.ranks_items)
        widths = replace(part, by_type=False)._widths(fitting.encoder.settings.width, fitting.embed)
        return replace(part._sized(sample, widths), agreement=related)

    def _sized(self, sample: Sample, widths: Widths) -> Self:
        """The part with its random layer centred, and with the usual length of the rows of its longest type of node."""
        if not self.count:
            return self
        own = sample.own - self.centre
        near = (sample.near - self.centre) * torch.from_numpy(sample.graph.degrees(sample.nodes) > 0)[:, None]
        means = near[:, : widths.near] * self.gains[0]
        degrees = torch.stack([own[:, -1], near[:, -1]], 1) * self.gains[1]
        rows = torch.cat([own[:, : widths.own], means, means, degrees], 1)
        mixed_centre = None
        if widths.mixed:
            mixed = _random_layer(rows, self.mixer)
            mixed_centre = mixed.mean(0)
            mixed = (mixed - mixed_centre) * MIXED_COLUMNS**-0.5
            rows = torch.cat([rows, mixed, mixed], 1)
        types = np.searchsorted([kind["stop"] for kind in sample.graph.types], sample.nodes, "right")
        squares = np.bincount(types, rows.square().sum(1).numpy()) / np.bincount(types).clip(1)
        return replace(self, mixed_centre=mixed_centre, size=float(f"{squares.max() ** 0.5:.3g}"))

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self:
        structural = shape.spectral + len(ROLES) * bool(shape.spectral)
        count = min(shape.features - structural, OWN_COLUMNS)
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
        widths = self._widths(computing.encoder.settings.width, computing.embed)
        axes, centre, gains, mixer = map(engine.device.put, (self.axes, self.centre, self.gains, self.mixer))
        mixed_centre: Tensor | float = 0
        if self.mixed_centre is not None:
            mixed_centre = engine.device.put(self.mixed_centre[: widths.mixed])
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
            return (_random_layer(rows, mixer[:, : widths.mixed]) - mixed_centre) * widths.mixed**-0.5

        def join(x: Tensor, facts: Tensor, near: Tensor, far: Tensor, near_mixed: Tensor | None = None) -> Tensor:
            rows = unmixed(x, facts, near, far)
            if near_mixed is not None:
                rows = torch.cat([rows, mix(rows), near_mixed * NEAR_MIXED_GAIN], 1)
            if self.size:
                rows = softly_capped(rows / self.size)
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
