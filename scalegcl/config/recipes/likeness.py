"""How much neighbours' features resemble each other, without labels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key
from scalegcl.model.scaling import Scaling

SAMPLED_NODES, VALUES_AT_ONCE = 2048, 2**20


def likeness(graph: Graph) -> float:
    """How far the cosine of two neighbours' features lies above that of two strangers', in the latter's deviations."""
    key, scaling = Key.of(0).child("likeness"), Scaling("auto", graph.shape.features)
    scaling.fit(graph)
    places = torch.arange(min(SAMPLED_NODES, graph.num_nodes), dtype=torch.int32)
    nodes = cpu.permute(places, graph.num_nodes, key).numpy()
    nodes = nodes[graph.degrees(nodes) > 0]
    if len(nodes) < 2:
        return 0.0
    edges = graph.adjacency
    neighbours = cpu.walk(edges.indptr, edges.indices, torch.from_numpy(nodes), 1, key.child("neighbour")).numpy()

    def cosines(others: np.ndarray) -> Tensor:
        parts = []
        for start, stop in spans(len(nodes), max(1, VALUES_AT_ONCE // graph.shape.features)):
            a, b = (normalize(scaling(torch.tensor(graph.features[each[start:stop]]))) for each in (nodes, others))
            parts.append((a * b).sum(1))
        return torch.cat(parts)

    strangers = cosines(np.roll(neighbours, 1))
    return float((cosines(neighbours).mean() - strangers.mean()) / strangers.std().clamp(min=1e-6))
