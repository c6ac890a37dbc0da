"""A sample of nodes with their neighbours, from which a model's scales are fitted."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.model.pca import principal_axes
from scalegcl.model.scaling import Scaling

SAMPLED_NODES = 2**11
SAMPLED_VALUES = 2**23
DRAWS = 16
NEAR_COLUMNS = 128  # the principal columns that are compared with the neighbours'


def some_nodes(graph: Graph, width: int, most: int = SAMPLED_NODES) -> np.ndarray:
    """A fixed sample of the nodes, in ascending order. Wide rows make it smaller."""
    count = min(graph.num_nodes, most, max(SAMPLED_VALUES // max(width, 1), 512))
    return np.sort(np.random.default_rng(0).choice(graph.num_nodes, count, replace=False))


def inverse_size(rows: Tensor) -> float:
    """1 over the rows' root mean square distance from their centre, or 0 if they hardly vary."""
    size = 0.0
    if rows.numel():
        size = float(rows.var(0, correction=0).sum().sqrt())
    return 1 / size if size > 1e-5 else 0


@dataclass(frozen=True)
class Sample:
    """Some nodes' own columns, and the mean over a few neighbours of each, with the log degree last."""

    axes: Tensor
    own: Tensor
    near: Tensor

    @classmethod
    def of(cls, graph: Graph, scaling: Scaling, columns: np.ndarray, count: int) -> "Sample":
        """Sample the graph, and take these feature columns onto `count` principal axes."""
        scaling = copy.deepcopy(scaling).cpu()
        nodes = some_nodes(graph, graph.shape.features)
        axes = torch.zeros(graph.shape.features, 0)
        if len(columns):
            rows = scaling(torch.tensor(graph.features[nodes]))[:, columns]
            found = principal_axes(rows - rows.mean(0), count)
            axes = torch.zeros(len(axes), found.shape[1])
            axes[columns] = found * inverse_size(rows @ found)

        def rows_of(nodes: np.ndarray) -> Tensor:
            pieces = (nodes[slice(*span)] for span in spans(len(nodes), max(1, 2**20 // len(axes))))
            own = torch.cat([scaling(torch.tensor(graph.features[piece])) @ axes for piece in pieces])
            return torch.cat([own, torch.from_numpy(graph.degrees(nodes)).float().log1p()[:, None]], 1)

        own = rows_of(nodes)
        degrees = graph.degrees(nodes)
        near = torch.zeros_like(own)
        draws = degrees.clip(1, DRAWS)
        for draw in range(DRAWS):
            have = np.flatnonzero(degrees > draw)
            if len(have):
                near[have] += rows_of(graph.indices[graph.indptr[nodes[have]] + draw * degrees[have] // draws[have]])
        return cls(axes, own, near / torch.from_numpy(draws)[:, None])

    @property
    def likeness(self) -> float:
        """How many columns' worth of a node's features its neighbours' mean explains, beyond chance."""
        own, near = (normalize(rows[:, :-1] - rows[:, :-1].mean(0), dim=0, eps=1e-3) for rows in (self.own, self.near))
        return float((own * near).sum(0).square().sum()) - own.shape[1] / len(own)
