"""Seeds to the tables of neighbours that each layer sums over."""

from dataclasses import dataclass

from torch import Tensor

from scalegcl import kernels
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Block, Topology
from scalegcl.sampling.inputs import Inputs


@dataclass(frozen=True)
class Sample:
    """The first layer's table holds node ids: its frontier, the largest, is never copied or renumbered."""

    index: Tensor
    weight: Tensor
    blocks: list[Block]  # for the other layers, in order


class NeighborSampler:
    def __init__(self, inputs: Inputs, fan_outs: list[int]) -> None:
        self.inputs, self.fan_outs = inputs, fan_outs

    @property
    def takes_repeats(self) -> bool:
        """Whether a node may be a seed twice."""
        return self.inputs.device.padded

    def __call__(self, topology: Topology, seeds: Tensor, key: Key, drop: EdgeDrop | None) -> Sample:
        nodes, blocks = seeds, []
        for hop, k in enumerate(self.fan_outs):
            index, weight = kernels.backend(nodes).sample(topology, nodes, k, key.child(hop), drop)
            if hop < len(self.fan_outs) - 1:
                nodes, block = self.next_frontier(index, weight)
                blocks.append(block)
        return Sample(self.inputs.beside_features(index), self.inputs.beside_features(weight), blocks[::-1])

    def next_frontier(self, index: Tensor, weight: Tensor) -> tuple[Tensor, Block]:
        if self.inputs.device.padded:
            return index.flatten(), Block(self.inputs.device.put(weight))
        nodes, positions = cpu.deduplicate(index)
        return nodes, Block(weight, positions)
