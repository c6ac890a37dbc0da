"""What a part of a vector is: a run of columns that one computation fills.

A new kind is a subclass of `Part` in a file of its own, and a line in `registry.PARTS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from torch import Tensor

from scalegcl.base.settings import Section, Settings
from scalegcl.graph.store import Graph, Shape
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import Tiles
from scalegcl.model.basis import Spectral
from scalegcl.model.encoder import Encoder
from scalegcl.model.encoding import Encoding

Kind = TypeVar("Kind", bound="Part")


def find(parts: Sequence["Part"], kind: type[Kind]) -> Kind | None:
    """The part of this kind, if there is one."""
    return next((part for part in parts if isinstance(part, kind)), None)


@dataclass(frozen=True)
class Budget:
    """The columns that a part may take."""

    total: int  # the vector's width
    left: int
    encoded: int  # the most that the encoder's own part could take of what the others leave

    @property
    def most(self) -> int:
        """The most that a part may take. It leaves the encoder's part half, or all that it can use."""
        return max(self.left // 2, self.left - self.encoded)


class Cost(NamedTuple):
    """What computing a part takes, for the planner."""

    held: int  # the columns of the matrices that stay until the export is written
    hops: int  # columns times hops


class Columns(NamedTuple):
    """A computed part: some matrices, and the function that makes its columns from their rows."""

    matrices: Sequence[Tiles]
    join: Callable[..., Tensor]


@dataclass(frozen=True)
class Inputs:
    """What a model brings to a graph."""

    graph: Graph  # as the model's encoding sees it
    encoding: Encoding
    encoder: Encoder
    spectral: Spectral | None


@dataclass(frozen=True)
class Fitting(Inputs):
    """What a part may be fitted to. Parts are fitted for the untrained model, and again once the encoder is used."""

    output: Any  # the settings of that section
    embed: Any
    earlier: Sequence["Part"] = ()
    centre: Tensor | None = None  # the mean of the encoder's output. Without it, the encoder is not used.
    is_trained: bool = False

    @property
    def ranks_items(self) -> bool:
        """Whether the vectors are those whose inner product ranks items for a user."""
        return bool(self.output.spectral) and self.centre is None and self.graph.has_users_and_items


@dataclass(frozen=True)
class Computing(Inputs):
    """What a part is computed from."""

    engine: Engine
    embed: Any  # the settings of that section
    parts: Sequence["Part"]

    def features(self) -> Tiles:
        """The scaled features, for plain means over neighbours."""
        return self.engine.features(self.graph.x, self.encoder.scaling.affine(self.graph.x), "mean")

    def averaged(self, matrix: Tiles, hops: int, label: str) -> Tiles:
        """The matrix, averaged so many times over each node and its neighbours."""
        if not hops:
            return matrix
        return self.engine.hops(matrix, hops, label, means=self.engine.adjacency.normalised("looped mean"))


@dataclass(frozen=True)
class Part(ABC):
    """A kind of part. A subclass's fields are stored with the model: tensors, and values that JSON can hold."""

    name: ClassVar[str]
    OutputOptions: ClassVar[type[Section]] = Section  # its keys under `output`, which are fixed when a run starts
    EmbedOptions: ClassVar[type[Section]] = Section  # its keys under `embed`, which each export may change
    uses_encoder: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, fitting: Fitting) -> Self | None:
        """The part for this model, or None if it gets none."""

    @classmethod
    @abstractmethod
    def planned(cls, settings: Settings, shape: Shape) -> Self | None:
        """A stand-in with the sizes that `fit` will give, from the graph's sizes alone."""

    @abstractmethod
    def width(self, budget: Budget, embed: Any) -> int:
        """The number of columns that it takes."""

    @abstractmethod
    def cost(self, width: int, settings: Settings) -> Cost:
        """What computing so many columns takes."""

    @abstractmethod
    def compute(self, width: int, computing: Computing) -> Columns:
        """Compute so many columns for every node."""

    def with_feature_order(self, order: list[int]) -> Self:
        """The same part for a graph whose i-th feature column is the model's `order[i]`-th."""
        return self
