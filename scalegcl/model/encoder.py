"""GCN (Kipf and Welling 2017) and GraphSAGE (Hamilton et al. 2017) encoders.

A layer holds only the dense part. The sums over neighbours belong to a view in training, and to the engine in
inference, so the same weights serve sampled, full-batch and tiled computation.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from scalegcl.base.settings import EncoderSettings
from scalegcl.graph.adjacency import Weighting
from scalegcl.kernels.ops import activate, add_affine
from scalegcl.model.scaling import Scaling


def _matrix(inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))


class Layer(nn.Module):
    """act(norm(summed @ matrix + bias + own @ root)) + own @ skip + skip_bias, less the parts that are off."""

    def __init__(self, inputs: int, outputs: int, settings: EncoderSettings) -> None:
        super().__init__()
        self.matrix, self.bias = _matrix(inputs, outputs), nn.Parameter(torch.zeros(outputs))
        learned = settings.activation == "prelu"
        self.slope = nn.Parameter(torch.full((1,), 0.25 if learned else 0.0), requires_grad=learned)
        self.root = _matrix(inputs, outputs) if settings.kind == "sage" else None
        self.norm = nn.LayerNorm(outputs) if settings.layer_norm else None
        self.skip: Any = _matrix(inputs, outputs) if settings.skip else None
        self.skip_bias: Any = nn.Parameter(torch.zeros(outputs)) if settings.skip else None

    def forward(self, summed: Tensor, own: Any) -> Tensor:
        h = self.activated(summed @ self.matrix.to(summed.dtype), lambda matrix: own @ matrix.to(own.dtype))
        return h if self.skip is None else add_affine(h, own, self.skip, self.skip_bias)

    def activated(self, product: Tensor, own_times: Callable[[Tensor], Tensor]) -> Tensor:
        """The layer without its skip, given summed @ matrix."""
        h, bias, dtype = product, self.bias, product.dtype
        if self.root is not None:
            h = h + own_times(self.root)
        if self.norm is not None:
            h = layer_norm(h.float() + bias, bias.shape, self.norm.weight).to(dtype)
        return activate(h, bias if self.norm is None else self.norm.bias, self.slope)


class Encoder(nn.Module):
    def __init__(self, settings: EncoderSettings, num_features: int) -> None:
        super().__init__()
        self.settings, self.width = settings, settings.width
        self.needs_own = settings.skip or settings.kind == "sage"
        self.weighting: Weighting = "mean" if settings.kind == "sage" else "gcn"
        self.scaling = Scaling(settings.scaling, num_features)
        sizes = zip([num_features, *settings.widths], settings.widths, strict=False)
        self.layers: Any = nn.ModuleList(Layer(inputs, outputs, settings) for inputs, outputs in sizes)

    def alone(self, x: Tensor) -> Tensor:
        """The output for nodes without edges, from their scaled features."""
        for layer in self.layers:
            x = layer(x if self.weighting == "gcn" else torch.zeros_like(x), x)
        return x
