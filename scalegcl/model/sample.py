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
SAMPLED_EDGES = 2**15
WALKS = 2**14
COMPARED_AXES = 32
SURE = 3  # standard errors
FULL_CORRELATION = 0.25  # Features that bear on the edges reach 0.4 and more, and noise 0.
LEAST_AGREEMENT = 0.1


def some_nodes(graph: Graph, width: int, most: int = SAMPLED_NODES) -> np.ndarray:
    """A fixed sample of the nodes, in ascending order. Wide rows make it smaller."""
    count = min(graph.num_nodes, most, max(SAMPLED_VALUES // max(width, 1), 512))
    return np.sort(np.random.default_rng(0).choice(graph.num_nodes, count, replace=False))


def some_edges(graph: Graph) -> np.ndarray:
    """A fixed sample of places in the graph's `indices`."""
    return np.arange(0, len(graph.indices), len(graph.indices) // SAMPLED_EDGES + 1)


def inverse_size(rows: Tensor) -> float:
    """1 over the rows' root mean square distance from their centre, or 0 if they hardly vary."""
    size = 0.0
    if rows.numel():
        size = float(rows.var(0, correction=0).sum().sqrt())
    return 1 / size if size > 1e-5 else 0


def _projected(graph: Graph, scaling: Scaling, axes: Tensor, nodes: np.ndarray) -> Tensor:
    pieces = (nodes[slice(*span)] for span in spans(len(nodes), max(1, 2**20 // len(axes))))
    return torch.cat([scaling(torch.tensor(graph.features[piece])) @ axes for piece in pieces])


def _sure_correlation(a: Tensor, b: Tensor) -> float:
    """The largest correlation between a column of `a` and the same of `b`, of either sign, less what chance gives."""
    products = normalize(a - a.mean(0), dim=0, eps=1e-3) * normalize(b - b.mean(0), dim=0, eps=1e-3)
    return float((products.sum(0).abs() - SURE * products.norm(dim=0)).max())


def _axes(graph: Graph, scaling: Scaling, columns: np.ndarray, count: int) -> Tensor:
    """The map from the scaled features to these columns' leading principal axes, whose variances add up to 1."""
    if not len(columns):
        return torch.zeros(graph.shape.features, 0)
    rows = scaling(torch.tensor(graph.features[some_nodes(graph, graph.shape.features)]))[:, columns]
    found = principal_axes(rows - rows.mean(0), count)
    axes = torch.zeros(graph.shape.features, found.shape[1])
    axes[columns] = found * inverse_size(rows @ found)
    return axes


def agreement(graph: Graph) -> float:
    """How far a view's features bear on its edges, from LEAST_AGREEMENT to 1.

    It goes by the correlation between the ends of short walks. Two steps are for neighbours of another type.
    """
    if graph.shape.spectral or graph.has_noise:
        return 1
    scaling = Scaling("auto", graph.shape.features)
    scaling.fit(graph)
    axes = _axes(graph, scaling, np.arange(graph.shape.features), COMPARED_AXES)
    random = np.random.default_rng(0)
    starts = some_nodes(graph, 0, WALKS)
    starts = ends = starts[graph.degrees(starts) > 0]
    correlation = 0.0
    for _ in range(2):
        ends = graph.indices[graph.indptr[ends] + random.integers(graph.degrees(ends))]
        pairs = np.unique(np.sort(np.stack([starts, ends], 1)[starts != ends], 1), axis=0)
        if len(pairs) and axes.numel():
            rows = (_projected(graph, scaling, axes, nodes) for nodes in pairs.T)
            correlation = max(correlation, _sure_correlation(*rows))
    return round(min(max(correlation / FULL_CORRELATION, LEAST_AGREEMENT), 1), 2)


@dataclass(frozen=True)
class Sample:
    """Some nodes' own columns, and the mean over a few neighbours of each, with the log degree last."""

    graph: Graph
    nodes: np.ndarray
    axes: Tensor
    own: Tensor
    near: Tensor

    @classmethod
    def of(cls, graph: Graph, scaling: Scaling, columns: np.ndarray, count: int) -> "Sample":
        """Sample the graph, and take these feature columns onto `count` principal axes."""
        scaling = copy.deepcopy(scaling).cpu()
        nodes = some_nodes(graph, graph.shape.features)
        axes = _axes(graph, scaling, columns, count)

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
        return cls(graph, nodes, axes, own, near / torch.from_numpy(draws)[:, None])
