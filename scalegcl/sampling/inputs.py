"""The graph and the features where training keeps them. Each kernel runs where its data is."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scalegcl.graph.adjacency import Adjacency, Weighting
from scalegcl.kernels.topology import Affine, Topology
from scalegcl.machine.device import CPU, Device

SPARSE_BELOW = 0.04  # the share of non-zero values below which skipping zeros beats a CPU's dense product

Bags = tuple[Tensor, Tensor, Tensor]


def _bags(x: Tensor) -> Bags:
    rows, columns = x.nonzero(as_tuple=True)
    return columns, torch.searchsorted(rows.contiguous(), torch.arange(len(x))), x[rows, columns].float()


def _times(bags: Bags, matrix: Tensor) -> Tensor:
    columns, offsets, values = bags
    return embedding_bag(columns, matrix.detach().contiguous(), offsets, mode="sum", per_sample_weights=values)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, bags: Bags, transposed: Bags) -> Tensor:
        ctx.transposed = transposed
        return _times(bags, matrix)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _times(ctx.transposed, grad), None, None


@dataclass(frozen=True)
class Inputs:
    """What training samples from."""

    load_graph: Callable[[], Adjacency]  # puts the graph where training samples it
    weighting: Weighting
    x: Tensor
    affine: Affine
    device: Device  # the model's
    types: tuple[tuple[int, int], ...] = ()  # each type's range of nodes
    order: Tensor | None = None  # the nodes by community, beside the graph

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return len(self.x)

    @cached_property
    def adjacency(self) -> Adjacency:
        """The graph, which is loaded when it is first asked for."""
        return self.load_graph()

    @cached_property
    def topology(self) -> Topology:
        """The adjacency as the encoder normalises it."""
        return self.adjacency.normalised(self.weighting)

    def unload_graph(self) -> None:
        """Free the graph's memory, until it is next asked for."""
        vars(self).pop("adjacency", None)
        vars(self).pop("topology", None)

    @cached_property
    def graph_device(self) -> Device:
        """The device that samples the graph."""
        if self.device.holds(self.topology.indptr):
            return self.device
        return CPU

    def beside_features(self, tensor: Tensor) -> Tensor:
        """The tensor on the features' device."""
        return self.device.put(tensor, self.x.device)

    @cached_property
    def _whole(self) -> Tensor | tuple[Bags, Bags]:
        x = self.x.float()
        if self.affine.row_scale is not None:
            x = x * self.affine.row_scale[:, None]
        if self.device.is_gpu or x.count_nonzero() > SPARSE_BELOW * x.numel():
            return x - self.affine.shift
        return _bags(x), _bags(x.T)

    def project(self, gain: Tensor, matrix: Tensor) -> Tensor:
        """All the scaled features times a matrix."""
        matrix = matrix * gain[:, None]
        if isinstance(self._whole, Tensor):
            return self._whole @ matrix
        product = _SparseProduct.apply(matrix, *self._whole)
        if self._shifted:
            return product - self.affine.shift @ matrix
        return product

    @cached_property
    def _shifted(self) -> bool:
        return bool(self.affine.shift.any())
