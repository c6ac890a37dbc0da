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
EDGE_ENDS = 2**15
WALKS = 2**14
COMPARED_AXES = 32
SURE = 3  # standard errors


def some_nodes(graph: Graph, width: int, most: int = SAMPLED_NODES) -> np.ndarray:
    """A fixed sample of the nodes, in ascending order. Wide rows make it smaller."""
    count = min(graph.num_nodes, most, max(SAMPLED_VALUES // max(width, 1), 512))
    return np.sort(np.random.default_rng(0).choice(graph.num_nodes, count, replace=False))


def some_edge_ends(graph: Graph) -> np.ndarray:
    """A fixed sample of nodes, each of which comes about as often as its degree says."""
    return np.sort(graph.indices[:: len(graph.indices) // EDGE_ENDS + 1])


def inverse_size(rows: Tensor) -> float:
    """1 over the rows' root mean square distance from their centre, or 0 if they hardly vary."""
    size = 0.0
    if rows.numel():
        size = float(rows.var(0, correction=0).sum().sqrt())
    return 1 / size if size > 1e-5 else 0


def _evening_gains(columns: Tensor) -> Tensor:
    """Gains that bring the columns' deviations halfway to one size. A faint axis may be the one that matters."""
    deviations = columns.std(0, correction=0)
    floor = deviations.square().mean().sqrt() / 5
    return (deviations + floor).clamp(min=1e-6).rsqrt()


def _projected(graph: Graph, scaling: Scaling, axes: Tensor, nodes: np.ndarray) -> Tensor:
    pieces = (nodes[slice(*span)] for span in spans(len(nodes), max(1, 2**20 // len(axes))))
    return torch.cat([scaling(torch.tensor(graph.features[piece])) @ axes for piece in pieces])


def _sure_correlation(a: Tensor, b: Tensor) -> float:
    """The largest correlation between a column of `a` and the same of `b`, of either sign, less what chance gives."""
    products = normalize(a - a.mean(0), dim=0, eps=1e-3) * normalize(b - b.mean(0), dim=0, eps=1e-3)
    return float((products.sum(0).abs() - SURE * products.norm(dim=0)).max())


@dataclass(frozen=True)
class Sample:
    """Some nodes' own columns, and the mean over a few neighbours of each, with the log degree last."""

    graph: Graph
    scaling: Scaling
    nodes: np.ndarray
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
            found = found * _evening_gains(rows @ found)
            axes = torch.zeros(len(axes), found.shape[1])
            axes[columns] = found * inverse_size(rows @ found)

        def rows_of(nodes: np.ndarray) -> Tensor:
            log_degrees = torch.from_numpy(graph.degrees(nodes)).float().log1p()
            return torch.cat([_projected(graph, scaling, axes, nodes), log_degrees[:, None]], 1)

        own = rows_of(nodes)
        degrees = graph.degrees(nodes)
        near = torch.zeros_like(own)
        draws = degrees.clip(1, DRAWS)
        for draw in range(DRAWS):
            have = np.flatnonzero(degrees > draw)
            if len(have):
                near[have] += rows_of(graph.indices[graph.indptr[nodes[have]] + draw * degrees[have] // draws[have]])
        return cls(graph, scaling, nodes, axes, own, near / torch.from_numpy(draws)[:, None])

    def correlation(self) -> float:
        """How much a node's features say of those one or two steps away, on their most telling leading axis.

        The second step is for graphs whose neighbours are of another type.
        """
        graph = self.graph
        random = np.random.default_rng(0)
        axes = self.axes[:, :COMPARED_AXES]
        starts = some_nodes(graph, 0, WALKS)
        starts = ends = starts[graph.degrees(starts) > 0]
        found = 0.0
        for _ in range(2):
            ends = graph.indices[graph.indptr[ends] + random.integers(graph.degrees(ends))]
            pairs = np.unique(np.sort(np.stack([starts, ends], 1)[starts != ends], 1), axis=0)
            if len(pairs):
                rows = (_projected(graph, self.scaling, axes, nodes) for nodes in pairs.T)
                found = max(found, _sure_correlation(*rows))
        return found
