"""A trained encoder as a model of PyG's own layers, for fine-tuning."""

import copy
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, SAGEConv

from scalegcl.graph.plain import limits
from scalegcl.model.encoder import Encoder, Layer
from scalegcl.model.encoding import Encoding
from scalegcl.model.projection import Projection
from scalegcl.model.pyg_input import PygInput


class PygLayer(nn.Module):
    """One of our layers, with its weights, as PyG's convolution."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        shape = layer.matrix.shape
        self.conv: GCNConv | SAGEConv
        if layer.root is None:
            self.conv = GCNConv(*shape)
        else:
            self.conv = SAGEConv(*shape)
        self.norm = copy.deepcopy(layer.norm) or nn.Identity()
        self.activation: nn.Module = nn.ReLU()
        if layer.slope.requires_grad:
            self.activation = nn.PReLU(init=layer.slope.item())
        if layer.skip is None:
            self.skip = None
        else:
            self.skip = nn.Linear(*shape)
        if layer.root is None:
            self.conv.load_state_dict({"lin.weight": layer.matrix.T, "bias": layer.bias})
        else:
            self.conv.load_state_dict(
                {"lin_l.weight": layer.matrix.T, "lin_l.bias": layer.bias, "lin_r.weight": layer.root.T}
            )
        if self.skip is not None:
            self.skip.load_state_dict({"weight": layer.skip.T, "bias": layer.skip_bias})

    def _convolved(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Tensor:
        if edge_weight is None:
            return self.conv(x, edge_index)
        if isinstance(self.conv, GCNConv):
            return self.conv(x, edge_index, edge_weight)
        sources, targets = edge_index  # SAGEConv has no weighted mean.
        totals = edge_weight.new_zeros(len(x)).index_add(0, targets, edge_weight).clamp(min=1e-30)
        means = torch.zeros_like(x).index_add(0, targets, x[sources] * (edge_weight / totals[targets])[:, None])
        return self.conv.lin_l(means) + self.conv.lin_r(x)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        h = self.activation(self.norm(self._convolved(x, edge_index, edge_weight)))
        if self.skip is None:
            return h
        return h + self.skip(x)


class PygProjection(nn.Module):
    """A `Projection` as a torch module."""

    shift: Tensor
    axes: Tensor

    def __init__(self, projection: Projection) -> None:
        super().__init__()
        for name, array in vars(projection).items():
            self.register_buffer(name, torch.tensor(array))

    def forward(self, x: Tensor) -> Tensor:
        return (x.to(self.axes) - self.shift) @ self.axes


class PygEncoder(nn.Module):
    """The whole encoder as a torch module.

    `edge_index` lists each edge once in each direction, without self loops. `x` is raw: the model scales it.
    """

    bounds: Tensor

    def __init__(
        self,
        encoder: Encoder,
        encoding: Encoding,
        names: list[str] | None,
        read_data: Callable[[], Data],
        encode: PygInput | None = None,
    ) -> None:
        """`names` are those of the encoder's inputs, if they have any."""
        super().__init__()
        self.out_channels = encoder.width
        width = len(encoder.scaling.gain)
        if encoding.projection:
            names = encoding.given
            width = len(encoding.projection.axes)
        bounds = limits(encoding.bounds, names or [f"features[{place}]" for place in range(width)])
        self.register_buffer("bounds", torch.tensor(bounds), persistent=False)
        self.weighted = encoding.weighted
        self.encode = encode
        self._read_data = read_data
        self.project: nn.Module = nn.Identity()
        if encoding.projection:
            self.project = PygProjection(encoding.projection)
        self.scaling = copy.deepcopy(encoder.scaling)
        with torch.random.fork_rng(devices=[]):
            self.layers = nn.ModuleList(map(PygLayer, encoder.layers))

    @cached_property
    def data(self) -> Data:
        """The run's graph: `x`, `edge_index` and `ids`, and any `edge_weight`, `y` and masks of its split."""
        return self._read_data()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if self.encode:
            x = self.encode(x, edge_index).to(edge_index.device)
        else:
            x = self.project(x.to_dense().to(self.bounds).clamp(*self.bounds))
        x = self.scaling(x)
        weights = None
        if self.weighted and edge_weight is not None:
            weights = edge_weight.flatten().float()
        for layer in self.layers:
            x = layer(x, edge_index, weights)
        return x
