"""What the training loop needs of a method. docs/methods.md shows how to add one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from scalegcl.graph.store import Graph, Shape
from scalegcl.methods.encoder import Encoder
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.loader import Batch
from scalegcl.sampling.views import View
from scalegcl.settings import Section, Settings
from scalegcl.team import Team


@dataclass(frozen=True)
class Context:
    """What a method may use beyond its batches."""

    graph: Graph
    settings: Settings
    inputs: Inputs
    team: Team
    # An encoder's exact output on the clean graph, as (first node, rows), for this worker's share of the nodes.
    encode: Callable[[Encoder], Iterator[tuple[int, Tensor]]]
    # Joins int32 chunks into a tensor as long as an edge list, placed as the graph is.
    keep: Callable[[Iterator[Tensor]], Tensor]


class Method(nn.Module):
    """Parameters that require gradients are trained. All parameters and buffers are checkpointed."""

    Options: ClassVar[type[Section]] = Section
    encodes_graph: ClassVar[bool] = False  # whether it calls `context.encode`, which needs room of its own
    trains_on: ClassVar[tuple[str, ...]] = ()  # settings of later stages that change its weights too

    def __init__(self, encoder: Encoder, options: Any, context: Context) -> None:
        super().__init__()
        self.encoder, self.options, self.context = encoder, options, context
        self.phase = 0  # Change it when `loss` starts to do something else, so that a CUDA graph is recorded again.

    @classmethod
    def resolve(cls, options: Any, settings: Settings, shape: Shape) -> Section:
        """Turn automatic options into numbers when a run starts. Schedules become absolute steps."""
        return options

    @classmethod
    def passes(cls, options: Any) -> int:
        """For planning: how often a step runs the encoder."""
        return 2

    @classmethod
    def extra_bytes(cls, options: Any, settings: Settings, shape: Shape) -> tuple[int, int]:
        """For planning: what the method holds beside the model, and what it `keep`s beside the graph."""
        return 0, 0

    def two_views(self, batch: Batch) -> list[View]:
        """For a method whose options have `feature_drop` and `edge_drop`."""
        return [batch.view(self.options.feature_drop, self.options.edge_drop) for _ in range(2)]

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def before_step(self, step: int) -> None:
        pass

    def after_step(self, step: int) -> None:
        pass
