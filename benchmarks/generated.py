"""A graph with the sizes and the degrees of a `synthetic:` one, made on the device in seconds and never stored.

Each node draws its own neighbours, so the edges are not symmetric. That changes no kernel's work.
"""

import numpy as np
import torch

from scalegcl.base.parallel import spans
from scalegcl.graph.adjacency import Adjacency
from scalegcl.kernels.keys import Key
from scalegcl.machine.device import HOST, Device
from scalegcl.sources import synthetic

CHUNK = 2**26


class GeneratedGraph:
    """As much of a Graph as training and inference use."""

    types = ()

    def __init__(self, name: str, device: Device) -> None:
        self.name = self.fingerprint = f"{name}, generated on {device}"
        self.shape = shape = synthetic.shape_of(synthetic.parse(name))
        self.num_nodes = nodes = shape.nodes
        torch.manual_seed(0)

        # An edge's end falls on rank N·U², and a bijection gives each rank its node.
        ranks = torch.arange(nodes, dtype=torch.int32, device=device.place)
        node_of = device.kernels.permute(ranks, nodes, Key.of(0))
        ends_below = torch.linspace(0, 1, nodes + 1, dtype=torch.float64, device=device.place).sqrt_().mul_(shape.edges)
        self.indptr = torch.zeros(nodes + 1, dtype=torch.int64, device=device.place)
        self.indptr[1:][node_of] = ends_below.round_().long().diff()
        self.indptr.cumsum_(0)
        self.indices = torch.empty(shape.edges, dtype=torch.int32, device=device.place)
        for start, stop in spans(shape.edges, CHUNK):
            uniform = torch.rand(stop - start, dtype=torch.float64, device=device.place)
            self.indices[start:stop] = node_of[uniform.square_().mul_(nodes).long()]

        if shape.feature_bytes == 2:
            dtype = torch.float16
        else:
            dtype = torch.float32
        self.x = torch.empty(nodes, shape.features, dtype=dtype, device=device.place)
        for rows in self.x.split(CHUNK // shape.features):
            rows.normal_()
        self.column_statistics = np.array([[0.0], [1], [-5], [5]]).repeat(shape.features, 1)

    @property
    def adjacency(self) -> Adjacency:
        return Adjacency(self.indptr, self.indices)

    def leave(self, device: Device) -> None:
        """Move to the host, where a stored graph would be."""
        self.indptr, self.indices, self.x = (device.put(each, HOST) for each in (self.indptr, self.indices, self.x))
