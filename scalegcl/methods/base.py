"""What the training loop needs of a method. docs/own-method.md says which parts are public."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from scalegcl.base.settings import Section, Settings
from scalegcl.graph.adjacency import Adjacency
from scalegcl.graph.store import Shape
from scalegcl.machine.device import Device
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.loader import Batch
from scalegcl.sampling.views import View

FEATURE_DROP = "The share of feature columns that a view sets to 0"
EDGE_DROP = "The share of edges that a view drops"


@dataclass(frozen=True)
class Context:
    """What a method may use beyond its batches."""

    inputs: Inputs
    workers: WorkerGroup
    seed: int
    # An encoder's exact output on the clean graph, as (first node, rows), for this worker's share of the nodes.
    encode: Callable[[Encoder], Iterator[tuple[int, Tensor]]]
    # Joins int32 chunks into a tensor as long as an edge list.
    keep: Callable[[Iterator[Tensor]], Tensor]
    # Puts views that were joined so where the graph is. They may take its room.
    install: Callable[[list[Adjacency]], list[Adjacency]]
    # Each node's class, or UNLABELLED unless it is a training node; and the number of classes.
    training_labels: Callable[[], tuple[Tensor, int]]
    is_fine_tuning: bool = False  # whether the encoder has been pretrained


@dataclass(frozen=True)
class Cost:
    """What a method tells the planner. Sizes are in bytes."""

    passes: tuple[int, ...] = (1, 1)  # a step's calls of the encoder: 1 for `encode`, and 2 for `encode_both`
    head: int = 0  # its own trained weights
    loss: int = 0  # what the loss holds beside the encoder's activations
    # The rest lies where the graph does.
    kept: int = 0  # from one refresh to the next
    encoded: int = 0  # what a refresh keeps of `context.encode`, if it calls that
    refresh: int = 0  # what a refresh holds beside those two, once it has encoded
    joined: int = 0  # the most that `context.keep` joins at once, which is in memory twice unless it goes to a file


class Method(nn.Module):
    """An objective that trains an encoder. Subclass it, write `loss`, and give the class as `method`.

    It is a torch module. Its parameters that require gradients are trained, and all are saved. `self.encoder` is the
    encoder, and `setup` may add layers. docs/own-method.md has the rest.

    >>> import scalegcl
    >>> class Agreement(scalegcl.Method):
    ...     def loss(self, batch):
    ...         one, other = (batch.view(0.2, 0.2).encode(self.encoder) for _ in range(2))
    ...         return (one - other).square().sum() / batch.count
    >>> len(scalegcl.embed("demo@0.05", method=Agreement, epochs=1).vectors)
    250
    """

    Options: ClassVar[Any] = Section
    trains_on: ClassVar[tuple[str, ...]] = ()  # settings of later stages that change its weights too

    def __init__(self, encoder: Encoder, options: Any, context: Context) -> None:
        super().__init__()
        self.encoder = encoder
        self.options = options
        self.context = context
        self.setup()

    def setup(self) -> None:
        """Make any layers of the method's own."""

    @classmethod
    def resolve(cls, options: Any, settings: Settings, shape: Shape) -> Section:
        """Turn automatic options into numbers when a run starts. Schedules become absolute steps."""
        return options

    @classmethod
    def cost(cls, options: Any, settings: Settings, shape: Shape, device: Device) -> Cost:
        """What a step holds, for the planner."""
        return Cost()

    def phase(self, step: int) -> int:
        """A number that changes whenever `loss` starts to do something else, so that a GPU records the step again."""
        return 0

    def two_views(self, batch: Batch) -> list[View]:
        """The usual pair of views, for a method whose options have `feature_drop` and `edge_drop`."""
        return [batch.view(self.options.feature_drop, self.options.edge_drop) for _ in range(2)]

    def loss(self, batch: Batch) -> Tensor:
        """This worker's share of the step's loss."""
        raise NotImplementedError

    def before_step(self, step: int) -> None:
        """A hook before each step."""

    def after_step(self, step: int) -> None:
        """A hook after each step."""
