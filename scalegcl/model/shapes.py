"""An encoder's structure without its weights. The encoder is built from it, and the planner counts it."""

from dataclasses import dataclass
from itertools import pairwise

from scalegcl.base.settings import EncoderSettings


@dataclass(frozen=True)
class LayerShape:
    """One layer's sizes, and which optional parts it has."""

    number: int  # from 1
    is_last: bool
    inputs: int
    outputs: int
    root: bool  # GraphSAGE's map of a node's own row, before the activation
    norm: bool
    skip: bool  # a map of a node's own row, after it

    @property
    def needs_own(self) -> bool:
        """Whether it takes each node's own row, beside the sum over its neighbours."""
        return self.root or self.skip

    @property
    def is_plain(self) -> bool:
        """Whether only a bias stands between its product and its activation, so that the next sum can apply both."""
        return not (self.root or self.norm)

    @property
    def weight_bytes(self) -> int:
        """The size of its matrices."""
        return 4 * self.inputs * self.outputs * (1 + sum([self.root, self.skip]))


def layer_shapes(settings: EncoderSettings, features: int) -> list[LayerShape]:
    """The shape of each layer of an encoder for so many features."""
    parts = settings.kind == "sage", settings.layer_norm, settings.skip
    sizes = enumerate(pairwise([features, *settings.widths]), 1)
    return [LayerShape(number, number == settings.layers, *size, *parts) for number, size in sizes]
