"""The part of a vector that says where a node stands in a directed graph."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.settings import Section, Settings, setting
from scalegcl.graph.directions import DIRECTION_COLUMNS, direction_columns
from scalegcl.graph.store import Shape
from scalegcl.inference.embedding import softly_capped
from scalegcl.inference.tiles import ComputedTiles
from scalegcl.model.sample import some_nodes
from scalegcl.vectors.part import Budget, Columns, Computing, Cost, Fitting, Part, find

LENGTH = 0.35  # beside the encoder's part
LEAST_DEVIATION = 0.1  # of a log degree. A column that hardly varies must not be blown up.


class DirectionOptions(Section):
    """This part's settings."""

    directions: bool = setting(False, "Add [means along and against the edges](methods.md#direction)")


@dataclass(frozen=True)
class Directions(Part):
    """The log degrees out and in, and their means along and against the edges, each standardised."""

    name = "directions"
    OutputOptions = DirectionOptions

    centre: Tensor
    gain: Tensor

    @classmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        earlier = find(fitting.earlier, cls)
        if earlier or not (fitting.output.directions and fitting.graph.is_directed):
            return earlier
        nodes = some_nodes(fitting.graph, DIRECTION_COLUMNS)
        rows = torch.tensor(direction_columns(fitting.graph)[nodes])
        deviations = rows.std(0, correction=0).clamp(min=LEAST_DEVIATION)
        return cls(rows.mean(0), DIRECTION_COLUMNS**-0.5 / deviations)

    @classmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self | None:
        output: Any = settings.output
        if not output.directions:
            return None
        return cls(torch.empty(0), torch.empty(0))

    def width(self, budget: Budget, embed: Any) -> int:
        return min(DIRECTION_COLUMNS, budget.total // 8, budget.most)

    def cost(self, width: int, settings: Settings) -> Cost:
        return Cost(0, 0)

    def compute(self, width: int, computing: Computing) -> Columns:
        graph = computing.graph
        device = computing.engine.device
        with computing.engine.workers.shared_errors():
            if not graph.is_directed:
                raise InputError(f"The model takes directions, and {graph.name} has none. Prepare it with --directed.")
            columns = ComputedTiles.of(direction_columns(graph), device)
        centre = device.put(self.centre)
        gain = device.put(self.gain)
        return Columns([columns], lambda rows: softly_capped((rows - centre) * gain)[:, :width] * LENGTH)
