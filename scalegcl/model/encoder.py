"""GCN (Kipf and Welling 2017) and GraphSAGE (Hamilton et al. 2017) encoders.

A layer holds only the dense part. The sums over neighbours belong to a `Pass`, so the same weights serve sampled,
full-batch and tiled computation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from scalegcl.base.settings import EncoderSettings
from scalegcl.graph.adjacency import Weighting
from scalegcl.kernels import ops
from scalegcl.model.scaling import Scaling
from scalegcl.model.shapes import LayerShape, layer_shapes

Rows = TypeVar("Rows")
Output = TypeVar("Output", covariant=True)


def _matrix(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))


class Layer(nn.Module):
    """act(norm(summed @ matrix + bias + own @ root)) + own @ skip + skip_bias, less the parts that are off."""

    def __init__(self, shape: LayerShape, learned_slope: bool) -> None:
        super().__init__()
        self.shape = shape
        inputs = shape.inputs
        outputs = shape.outputs
        self.matrix = _matrix(inputs, outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.slope = nn.Parameter(torch.full((1,), 0.25 if learned_slope else 0.0), requires_grad=learned_slope)
        self.root: nn.Parameter | None = None
        if shape.root:
            self.root = _matrix(inputs, outputs)
        self.norm: nn.LayerNorm | None = None
        if shape.norm:
            self.norm = nn.LayerNorm(outputs)
        self.skip: Any = _matrix(inputs, outputs) if shape.skip else None
        self.skip_bias: Any = nn.Parameter(torch.zeros(outputs)) if shape.skip else None

    def forward(self, summed: Tensor, own: Any) -> Tensor:
        h = self.activated(ops.product(summed, self.matrix), partial(ops.product, own))
        if self.skip is None:
            return h
        return ops.add_affine(h, own, self.skip, self.skip_bias)

    def activated(self, product: Tensor, own_times: Callable[[Tensor], Tensor]) -> Tensor:
        """The layer without its skip, given summed @ matrix."""
        h = product
        bias = self.bias
        dtype = product.dtype
        if self.root is not None:
            h = h + own_times(self.root)
        if self.norm is not None:
            h = layer_norm(h.float() + bias, bias.shape, self.norm.weight).to(dtype)
        return ops.activate(h, bias if self.norm is None else self.norm.bias, self.slope)


class Pass(Protocol[Rows, Output]):
    """An order of work for the layers. `Rows` is whatever form suits it for the output of one."""

    def features(self) -> Rows:
        """The first layer's input."""

    def conv(self, h: Rows, layer: Layer) -> Rows:
        """Sum h over each node's neighbours, and apply the layer."""

    def output(self, h: Rows) -> Output:
        """The encoder's result, from the last layer's."""


class Encoder(nn.Module):
    """The graph neural network: a scaling of the features, and a stack of layers."""

    def __init__(self, settings: EncoderSettings, num_features: int) -> None:
        super().__init__()
        self.settings = settings
        self.width = settings.widths[-1]
        self.weighting: Weighting = "mean" if settings.kind == "sage" else "gcn"
        self.scaling = Scaling(settings.scaling, num_features)
        shapes = layer_shapes(settings, num_features)
        self.layers: Any = nn.ModuleList(Layer(shape, settings.activation == "prelu") for shape in shapes)

    def forward(self, on: Pass[Rows, Output]) -> Output:
        h = on.features()
        for layer in self.layers:
            h = on.conv(h, layer)
        return on.output(h)


@dataclass(frozen=True)
class Alone:
    """The pass for nodes without edges."""

    x: Tensor  # scaled
    weighting: Weighting

    def features(self) -> Tensor:
        return self.x

    def conv(self, h: Tensor, layer: Layer) -> Tensor:
        return layer(h if self.weighting == "gcn" else torch.zeros_like(h), h)

    def output(self, h: Tensor) -> Tensor:
        return h
