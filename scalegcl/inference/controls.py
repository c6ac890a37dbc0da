"""Embeddings that need no training. Where there is a choice, each function yields the candidates in turn."""

import copy
from collections.abc import Generator, Iterator

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding, unit_rows
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import ComputedTiles, Tiles
from scalegcl.model.scaling import Scaling
from scalegcl.model.sides import principal_axes, some_nodes

DEPTHS, MEANS, RANKS = (1, 2, 4, 8, 16), (2, 4, 8, 16, 32), (32, 64, 128, 256)
STACKED_COLUMNS, SAMPLED_NODES = 128, 2**12

# One is usable only until the next is asked for.
Candidates = Generator[tuple[dict[str, int], Embedding], None, None]


def _scaled(engine: Engine, scaling: Scaling, graph: Graph) -> Tiles:
    return engine.features(graph.x, scaling.affine(graph.x))


def features(engine: Engine, scaling: Scaling, graph: Graph) -> Candidates:
    yield {}, Embedding.of(engine, _scaled(engine, scaling, graph), normalised=True)


def _deeper(engine: Engine, matrix: Tiles, depths: tuple[int, ...], plain_means: bool = False) -> Candidates:
    """Each goes on from the one before."""
    means = engine.adjacency.normalised("looped mean") if plain_means else None
    for done, depth in zip((0, *depths), depths, strict=False):
        matrix = engine.hops(matrix, depth - done, f"Depth {depth}", means=means)
        yield {"depth": depth}, Embedding.of(engine, matrix, normalised=True)


def propagated(engine: Engine, scaling: Scaling, graph: Graph) -> Candidates:
    return _deeper(engine, _scaled(engine, scaling, graph), DEPTHS)


def _principal_axes(scaling: Scaling, graph: Graph) -> Tensor:
    nodes = some_nodes(graph, graph.shape.features, SAMPLED_NODES)
    return principal_axes(copy.deepcopy(scaling).cpu()(torch.tensor(graph.features[nodes])), STACKED_COLUMNS)


def stack_width(features: int) -> int:
    return 3 * min(features, STACKED_COLUMNS) + 2


def stack(engine: Engine, scaling: Scaling, graph: Graph) -> Candidates:
    """A node's features, their mean over its neighbours, that mean again, and its log degree with their mean."""
    wide, device = graph.shape.features > STACKED_COLUMNS, engine.device
    axes = device.put(_principal_axes(scaling, graph)) if wide else None
    width, given = graph.shape.features if axes is None else axes.shape[1], _scaled(engine, scaling, graph)

    def with_degrees(block: tuple[int, int]) -> Iterator[Tensor]:
        degrees, done = device.put(torch.from_numpy(graph.degrees(np.arange(*block))).float().log1p_()), 0
        for rows in engine.pieces(given, block):
            yield torch.cat([rows if axes is None else rows @ axes, degrees[done : done + len(rows), None]], 1)
            done += len(rows)

    own = engine.fill(width + 1, None, with_degrees, "Stack")
    near = engine.hops(own, 1, "Stack, one hop", keep=True)
    far = engine.hops(near, 1, "Stack, two hops", keep=True)

    def side_by_side(*parts: Tensor) -> Tensor:
        return torch.cat([*(part[:, :-1] for part in parts), *(part[:, -1:] for part in parts[:2])], 1)

    total = 3 * width + 2
    sample = Embedding(engine, (own, near, far), total, side_by_side).take(some_nodes(graph, total, SAMPLED_NODES))
    centre, gain = sample.mean(0), torch.empty(total)
    for start, stop in spans(3 * width, width) + [(3 * width, total)]:
        size = (sample - centre)[:, start:stop].square().sum(1).mean().sqrt()
        gain[start:stop] = 1 / size if size > 1e-5 else 0
    centre, gain = device.put(centre), device.put(gain)
    yield {}, Embedding(engine, (own, near, far), total, lambda *parts: (side_by_side(*parts) - centre) * gain, True)


def spectral_width(nodes: int) -> int:
    return min(nodes, 256 if nodes <= 250_000 else 128)


def spectral(engine: Engine, vectors: np.ndarray) -> Candidates:
    """The leading eigenvectors as unit rows, averaged over each node and its neighbours a number of times."""
    rows = engine.map(unit_rows, [ComputedTiles.of(vectors, engine.device)], vectors.shape[1], None, "Unit rows")
    return _deeper(engine, rows, MEANS, plain_means=True)


def singular(engine: Engine, graph: Graph, vectors: np.ndarray, values: np.ndarray, damping: float) -> Candidates:
    """Between two types, those are singular vectors. Times √(d + τ), their inner product keeps popularity."""
    sizes = (graph.adjacency.degrees() / damping + 1).sqrt()[:, None].numpy()
    given = tuple(ComputedTiles.of(each, engine.device) for each in (vectors, sizes))
    gain = engine.device.put(torch.tensor(values).clamp(min=0).sqrt())
    for rank in sorted({min(rank, len(values)) for rank in RANKS}):
        yield {"rank": rank}, Embedding(engine, given, rank, lambda rows, size, k=rank: rows[:, :k] * gain[:k] * size)
