"""Embeddings that need no training. Where there is a choice, each function yields the candidates in turn."""

import copy
from collections.abc import Generator
from contextlib import closing
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding, unit_rows
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import ComputedTiles, Tiles
from scalegcl.kernels.topology import Topology
from scalegcl.model.pca import principal_axes
from scalegcl.model.sample import some_nodes
from scalegcl.model.scaling import Scaling

DEPTHS = 1, 2, 4, 8, 16
MEANS = 2, 4, 8, 16, 32
RANKS = 32, 64, 128, 256
STACKED_COLUMNS = 128
SAMPLED_NODES = 2**12

# The only nodes whose rows a probe will ask for, which scales them itself. With None, all rows come at length 1.
Scored = np.ndarray | None
# With all rows, one is usable only until the next is asked for.
Candidates = Generator[tuple[dict[str, int], Embedding], None, None]


def _scaled(engine: Engine, scaling: Scaling, graph: Graph) -> Tiles:
    return engine.features(graph.x, scaling.affine(graph.x))


def features(engine: Engine, scaling: Scaling, graph: Graph, nodes: Scored = None) -> Candidates:
    """The scaled features themselves."""
    yield {}, Embedding.of(engine, _scaled(engine, scaling, graph), normalised=nodes is None)


def _after_hops(
    engine: Engine,
    matrix: Tiles,
    depths: tuple[int, ...],
    nodes: Scored,
    means: Topology | None = None,
    keep: bool = False,
) -> Generator[Tiles, None, None]:
    """The matrix after each number of hops. Unless `keep`, the next one uses up a whole one."""
    if nodes is not None:
        yield from engine.picked_hops(matrix, depths, nodes, f"Up to depth {depths[-1]}", means)
        return
    for done, depth in pairwise((0, *depths)):
        matrix = engine.hops(matrix, depth - done, f"Depth {depth}", keep=keep, means=means)
        yield matrix


def _by_depth(
    engine: Engine, depths: tuple[int, ...], matrices: Generator[Tiles, None, None], nodes: Scored
) -> Candidates:
    with closing(matrices):
        for depth, matrix in zip(depths, matrices, strict=True):
            yield {"depth": depth}, Embedding.of(engine, matrix, normalised=nodes is None)


def propagated(engine: Engine, scaling: Scaling, graph: Graph, nodes: Scored = None) -> Candidates:
    """The features after each of a few numbers of hops."""
    return _by_depth(engine, DEPTHS, _after_hops(engine, _scaled(engine, scaling, graph), DEPTHS, nodes), nodes)


def _principal_axes(scaling: Scaling, graph: Graph) -> Tensor:
    nodes = some_nodes(graph, graph.shape.features, SAMPLED_NODES)
    rows = copy.deepcopy(scaling).cpu()(torch.tensor(graph.features[nodes]))
    return principal_axes(rows - rows.mean(0), STACKED_COLUMNS)


def stack_width(features: int) -> int:
    """The number of columns that `stack` gives."""
    return 3 * min(features, STACKED_COLUMNS) + 2


def stack(engine: Engine, scaling: Scaling, graph: Graph, nodes: Scored = None) -> Candidates:
    """A node's features, their mean over its neighbours, that mean again, and its log degree with their mean."""
    device = engine.device
    own = engine.features(graph.x, scaling.affine(graph.x), "mean")
    if own.width > STACKED_COLUMNS:
        axes = device.put(_principal_axes(scaling, graph))
        own = engine.map(lambda rows: rows @ axes, [own], axes.shape[1], None, "Principal columns")
    degree = ComputedTiles.of(np.log1p(np.diff(graph.indptr), dtype=np.float32)[:, None], device)

    width = 3 * own.width + 2
    sampled = some_nodes(graph, width, SAMPLED_NODES)
    if nodes is not None:
        nodes = np.union1d(nodes, sampled)
    near, far = _after_hops(engine, own, (1, 2), nodes, keep=True)
    (near_degree,) = _after_hops(engine, degree, (1,), nodes, keep=True)
    parts = own, near, far, degree, near_degree

    sample = Embedding(engine, parts, width, lambda *rows: torch.cat(rows, 1)).take(sampled)
    centre = sample.mean(0)
    gain = torch.empty(width)
    for start, stop in [*spans(width - 2, own.width), (width - 2, width)]:
        size = (sample - centre)[:, start:stop].square().sum(1).mean().sqrt()
        gain[start:stop] = 1 / size if size > 1e-5 else 0
    centre = device.put(centre)
    gain = device.put(gain)
    yield {}, Embedding(engine, parts, width, lambda *rows: torch.cat(rows, 1).sub_(centre).mul_(gain), nodes is None)


def spectral_width(nodes: int) -> int:
    """The number of eigenvectors that the spectral baseline takes."""
    return min(nodes, 256 if nodes <= 250_000 else 128)


def spectral(engine: Engine, vectors: np.ndarray, nodes: Scored = None) -> Candidates:
    """The leading eigenvectors as unit rows, averaged over each node and its neighbours a number of times."""
    rows = engine.map(unit_rows, [ComputedTiles.of(vectors, engine.device)], vectors.shape[1], None, "Unit rows")
    means = engine.adjacency.normalised("looped mean")
    return _by_depth(engine, MEANS, _after_hops(engine, rows, MEANS, nodes, means), nodes)


def singular(engine: Engine, graph: Graph, vectors: np.ndarray, values: np.ndarray, damping: float) -> Candidates:
    """The singular vectors between two types, at a few ranks. Times √(d + τ), their product keeps popularity."""
    sizes = (graph.adjacency.degrees() / damping + 1).sqrt()[:, None].numpy()
    given = tuple(ComputedTiles.of(each, engine.device) for each in (vectors, sizes))
    gain = engine.device.put(torch.tensor(values).clamp(min=0).sqrt())
    for rank in sorted({min(rank, len(values)) for rank in RANKS}):
        yield {"rank": rank}, Embedding(engine, given, rank, lambda rows, size, k=rank: rows[:, :k] * gain[:k] * size)
