"""The graph's leading eigenvectors, by subspace iteration on tiles.

The matrix is M = R A R, with R = (D + τ)^-1/2. Without τ, small dangling pieces would take the top vectors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.progress import quiet, track
from scalegcl.graph.hashes import node_hashes, noise
from scalegcl.graph.store import Graph
from scalegcl.inference.engine import Engine
from scalegcl.inference.tiles import Span, Tiles

ROUNDS, HOPS_A_ROUND, SHIFT = 8, 3, 0.5
FAINTEST = 1e-4  # Beside the strongest, a direction below this is rounding error.


@dataclass(frozen=True)
class Spectrum:
    vectors: Tiles  # orthogonal columns with a mean square of 1, the leading one first
    values: Tensor  # on the host


def top_vectors(engine: Engine, graph: Graph, count: int) -> Spectrum:
    scale, means = engine.adjacency.damped()
    scale = engine.device.put(scale)

    def start(block: Span) -> Iterator[Tensor]:
        yield engine.device.put(torch.from_numpy(noise(np.uint64(1), node_hashes(graph, *block), count)))

    with track("Finding eigenvectors", ROUNDS, "rounds") as meter:
        with quiet():
            x = engine.fill(count, scale, start, "Noise")
        for _ in range(ROUNDS):
            with quiet():
                x = engine.hops(x, HOPS_A_ROUND, "Hops", means=means, shifts=[SHIFT] * HOPS_A_ROUND)
                variances, axes = torch.linalg.eigh(engine.gram(x) / engine.num_nodes)
                sizes, axes = variances.flip(0).clamp(min=0).sqrt(), axes.flip(1)
                whitening = axes * torch.where(sizes > FAINTEST * sizes[0], 1 / sizes, 0)
                x = engine.map(
                    partial(torch.matmul, other=engine.device.put(whitening.float())), [x], count, scale, "Axes"
                )
            meter.advance()
    return Spectrum(x, (sizes ** (1 / HOPS_A_ROUND) - SHIFT).float())
