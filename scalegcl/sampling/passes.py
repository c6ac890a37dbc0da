"""The encoder's two orders of work in training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from scalegcl import kernels
from scalegcl.kernels.keys import EdgeDrop
from scalegcl.kernels.ops import add_affine, block_sum, layer_sum, propagate
from scalegcl.kernels.topology import Affine, Topology
from scalegcl.machine.device import Device
from scalegcl.model.encoder import Layer
from scalegcl.sampling.neighbors import Sample


@dataclass(frozen=True)
class Deferred:
    """A layer's output, as the layer and its inputs. The next sum may then never have to store it."""

    layer: Layer
    summed: Tensor
    own: Tensor | None


@dataclass(frozen=True)
class SampledPass:
    """The pass on a sample. It sums and then transforms, since a sum has far fewer rows than it reads."""

    x: Tensor
    affine: Affine
    sample: Sample
    device: Device

    def features(self) -> None:
        """None, since the features stay in their table."""

    def _gather(self, index: Tensor, weight: Tensor) -> Tensor:
        summed = kernels.backend(self.x).gather_features(self.x, index, weight, self.affine, self.device.dtype)
        return self.device.put(summed)

    def conv(self, h: Deferred | None, layer: Layer) -> Deferred:
        if h is None:
            index = self.sample.index
            weight = self.sample.weight
            summed = self._gather(index, weight)
            own = None
            if layer.shape.needs_own:
                own = self._gather(index[:, :1], weight.new_ones(len(index), 1))
            return Deferred(layer, summed, own)

        before = h.layer
        block = self.sample.blocks[h.layer.shape.number - 1]
        if not before.shape.is_plain:
            rows = before(h.summed, h.own)
            return Deferred(layer, block_sum(rows, block), block.own(rows))
        fused = before.shape.number == 1 and before.shape.inputs <= self.device.fused_inputs
        summed = layer_sum(h.summed, before.matrix, before.bias, before.slope, block, fused)
        if h.own is None:
            return Deferred(layer, summed, None)
        # A skip is linear, so it can follow the sum.
        summed = add_affine(summed, block_sum(h.own, block), before.skip, before.skip_bias, block.weight.sum(1))
        return Deferred(layer, summed, before(block.own(h.summed), block.own(h.own)))

    def output(self, h: Deferred | None) -> Tensor:
        assert h is not None
        return h.layer(h.summed, h.own).float()


@dataclass(frozen=True)
class FullPass:
    """The pass on the whole graph. It transforms and then sums, since the features may be wide and sparse."""

    features_times: Callable[[Tensor], Tensor]
    topology: Topology
    drop: EdgeDrop | None

    def features(self) -> None:
        """None, since the features are only ever multiplied."""

    def conv(self, h: Tensor | None, layer: Layer) -> Tensor:
        if h is None:
            times = self.features_times
        else:
            times = partial(torch.matmul, h)
        out = layer.activated(propagate(self.topology, times(layer.matrix), self.drop), times)
        if layer.shape.skip:
            return out + times(layer.skip) + layer.skip_bias
        return out

    def output(self, h: Tensor | None) -> Tensor:
        assert h is not None
        return h
