"""Sampling each layer's neighbours for a batch of seed nodes, and random walks."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from scalegcl import kernels
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Block, Topology
from scalegcl.sampling.inputs import Inputs

WALK_CANDIDATES = 31  # With the node itself, they fill 32 slots.


def walk_from(topology: Topology, nodes: Tensor, steps: int, key: Key) -> Tensor:
    """Where a random walk from each node ends. With weights, a step chooses by weight among sampled neighbours."""
    backend = kernels.backend(nodes)
    if topology.weights is None:
        return backend.walk(topology.indptr, topology.indices, nodes, steps, key)
    edges = replace(topology, right=None, loops=False)  # the edges' own weights, with no scaling of the neighbours
    origins = nodes
    for step in range(steps):
        index, weight = backend.sample(edges, nodes, WALK_CANDIDATES, key.child("candidates", step), None)
        cumulative = weight.cumsum(1)
        threshold = key.child("choice").uniform(origins, step)[:, None] * cumulative[:, -1:]
        # If all weights are 0 this picks slot 0, the node itself, so the walk stays put.
        nodes = torch.gather(index, 1, (cumulative < threshold).sum(1, keepdim=True))[:, 0].contiguous()
    return nodes


@dataclass(frozen=True)
class Sample:
    """Each layer's table of neighbours.

    `index` and `weight` are the first layer's. They hold the graph's node ids, so features are read where they lie.
    """

    index: Tensor
    weight: Tensor
    blocks: list[Block]  # for the other layers, in order


class NeighborSampler:
    """Samples a fixed number of neighbours at each hop."""

    def __init__(self, inputs: Inputs, fan_outs: list[int]) -> None:
        self.inputs = inputs
        self.fan_outs = fan_outs

    @property
    def takes_repeats(self) -> bool:
        """Whether a node may be a seed twice."""
        return self.inputs.device.padded

    def __call__(self, topology: Topology, seeds: Tensor, key: Key, drop: EdgeDrop | None) -> Sample:
        nodes = seeds
        blocks = []
        for hop, k in enumerate(self.fan_outs):
            index, weight = kernels.backend(nodes).sample(topology, nodes, k, key.child(hop), drop)
            if hop < len(self.fan_outs) - 1:
                nodes, block = self.next_frontier(index, weight)
                blocks.append(block)
        # The layers run from the outermost hop inwards, and the first runs on the device that holds the features.
        return Sample(self.inputs.beside_features(index), self.inputs.beside_features(weight), blocks[::-1])

    def next_frontier(self, index: Tensor, weight: Tensor) -> tuple[Tensor, Block]:
        """The nodes that the next hop starts from, and this hop's block over them."""
        if self.inputs.device.padded:  # Fixed shapes keep repeated nodes.
            return index.flatten(), Block(self.inputs.device.put(weight))
        nodes, positions = cpu.deduplicate(index)
        return nodes, Block(weight, positions)
