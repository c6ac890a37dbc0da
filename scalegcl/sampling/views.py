"""A view is one augmented copy of a batch. Encoding it gives a float32 row for each of this worker's seeds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from scalegcl import kernels
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.ops import block_sum, layer_sum, propagate
from scalegcl.kernels.topology import Topology
from scalegcl.methods.encoder import Encoder
from scalegcl.resources import move
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.neighbors import Sample


@dataclass(frozen=True, kw_only=True)
class View(ABC):
    inputs: Inputs
    key: Key
    gain: Tensor  # the features' gain, with zeros for the masked columns
    shuffled: bool = False

    def corrupted(self) -> Self:
        """The same structure, with every node's features taken from another node."""
        return replace(self, shuffled=True)

    def feature_rows(self, nodes: Tensor) -> Tensor:
        if not self.shuffled:
            return nodes
        return kernels.backend(nodes).permute(nodes, self.inputs.num_nodes, self.key.child("corruption"))

    @abstractmethod
    def encode(self, encoder: Encoder) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class SampledView(View):
    sample: Sample
    rows: Tensor | None = None  # each seed's row of the sample, where seeds repeat

    def _gather(self, index: Tensor, weight: Tensor) -> Tensor:
        x, affine = self.inputs.x, replace(self.inputs.affine, gain=self.gain)
        return move(kernels.backend(x).gather_features(x, index, weight, affine, self.inputs.dtype), self.inputs.device)

    def encode(self, encoder: Encoder) -> Tensor:
        index, weight = self.feature_rows(self.sample.index), self.sample.weight
        summed = self._gather(index, weight)
        own = self._gather(index[:, :1], weight.new_ones(len(index), 1)) if encoder.needs_own else None
        *hidden, last = encoder.layers
        for layer, block in zip(hidden, self.sample.blocks, strict=True):
            if layer.norm is not None or layer.root is not None:
                h = layer(summed, own)
                summed, own = block_sum(h, block), block.own(h)
                continue
            next_summed = layer_sum(summed, layer.matrix, layer.bias, layer.slope, block)
            if own is not None:
                # A skip is linear, so it can follow the sum, which has far fewer rows.
                skipped = block_sum(own, block) @ layer.skip.to(own.dtype)
                next_summed = next_summed + skipped + (block.weight.sum(1, True) * layer.skip_bias).to(own.dtype)
                own = layer(block.own(summed), block.own(own))
            summed = next_summed
        h = last(summed, own).float()
        return h if self.rows is None else h.index_select(0, move(self.rows, h.device))


@dataclass(frozen=True, kw_only=True)
class FullView(View):
    topology: Topology
    drop: EdgeDrop | None
    seeds: slice | Tensor
    # Corruption only moves rows, so a view shares these products with its corrupted copy.
    products: dict[Tensor, Tensor] = field(default_factory=dict)

    def _features_times(self, matrix: Tensor) -> Tensor:
        if matrix not in self.products:
            self.products[matrix] = self.inputs.project(self.gain, matrix)
        if not self.shuffled:
            return self.products[matrix]
        nodes = torch.arange(self.inputs.num_nodes, dtype=torch.int32, device=matrix.device)
        return self.products[matrix].index_select(0, self.feature_rows(nodes).long())

    def encode(self, encoder: Encoder) -> Tensor:
        times = self._features_times
        for layer in encoder.layers:
            h = layer.finish(propagate(self.topology, times(layer.matrix), self.drop), times)
            times = partial(torch.matmul, h)
        if isinstance(self.seeds, Tensor):
            return h.index_select(0, self.seeds)
        return h if self.seeds.stop - self.seeds.start == len(h) else h[self.seeds]
