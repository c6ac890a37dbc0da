"""A view is one augmented copy of a batch. Encoding it gives a float32 row for each of this worker's seeds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from scalegcl import kernels
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Block, Topology
from scalegcl.model.encoder import Encoder
from scalegcl.sampling.inputs import Inputs
from scalegcl.sampling.neighbors import Sample
from scalegcl.sampling.passes import FullPass, SampledPass


def halves(both: list[Tensor]) -> list[Tensor]:
    """The real and the corrupted part of what `encode_both` returns, or of what was computed from it row by row."""
    if len(both) == 2:
        return both
    return list(both[0].unflatten(0, (2, len(both[0]) // 2)))


@dataclass(frozen=True, kw_only=True)
class View(ABC):
    """One augmented copy of a batch."""

    inputs: Inputs
    key: Key
    gain: Tensor  # the features' gain, with zeros for the masked columns
    shuffled: bool = False

    def corrupted(self) -> Self:
        """The same structure, with every node's features taken from another node of its type."""
        return replace(self, shuffled=True)

    def feature_rows(self, nodes: Tensor) -> Tensor:
        """The nodes whose features these nodes have in this view."""
        if not self.shuffled:
            return nodes
        permute = kernels.backend(nodes).permute
        key = self.key.child("corruption")
        if not self.inputs.types:
            return permute(nodes, self.inputs.num_nodes, key)
        moved = nodes
        for start, stop in self.inputs.types:  # No selection by a mask, so that the shapes stay fixed.
            inside = nodes.clamp(start, stop - 1)
            moved = torch.where(inside == nodes, permute(inside - start, stop - start, key.child(start)) + start, moved)
        return moved

    @abstractmethod
    def encode(self, encoder: Encoder) -> Tensor:
        """The encoder's output for the seeds."""

    def encode_both(self, encoder: Encoder) -> list[Tensor]:
        """The real rows and then the corrupted ones: in two tensors, or in one where a single pass is faster."""
        return [self.encode(encoder), self.corrupted().encode(encoder)]


@dataclass(frozen=True, kw_only=True)
class SampledView(View):
    """A view on sampled neighbours."""

    sample: Sample
    rows: Tensor | None = None  # each seed's row of the sample, where seeds repeat

    def encode_both(self, encoder: Encoder) -> list[Tensor]:
        if not self.inputs.device.padded or self.shuffled or self.rows is not None:
            return super().encode_both(encoder)
        # Padded blocks name no rows, so two samples in a row are one sample, for half the launches.
        index = torch.cat([self.sample.index, self.corrupted().feature_rows(self.sample.index)])
        blocks = [Block(torch.cat([block.weight] * 2)) for block in self.sample.blocks]
        return [replace(self, sample=Sample(index, torch.cat([self.sample.weight] * 2), blocks)).encode(encoder)]

    def encode(self, encoder: Encoder) -> Tensor:
        inputs = self.inputs
        sample = replace(self.sample, index=self.feature_rows(self.sample.index))
        h = encoder(SampledPass(inputs.x, replace(inputs.affine, gain=self.gain), sample, inputs.device))
        if self.rows is None:
            return h
        return h.index_select(0, self.inputs.device.put(self.rows))


@dataclass(frozen=True, kw_only=True)
class FullView(View):
    """A view on the whole graph."""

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
        h = encoder(FullPass(self._features_times, self.topology, self.drop))
        if isinstance(self.seeds, Tensor):
            return h.index_select(0, self.seeds)
        if self.seeds.stop - self.seeds.start == len(h):
            return h
        return h[self.seeds]
