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
from scalegcl.kernels import ops
from scalegcl.kernels.topology import Hop

# A hop adds its input times a shift s, which removes the eigenvalue -s. Spread out, they damp all those below 0.
SPREAD = 0.8, 0.05, 0.5, 0.2, 0.65, 0.35
SHIFT = 0.5
LAST_HOPS = 3
ROUNDS = SPREAD, SPREAD, (SHIFT,) * LAST_HOPS  # The last one's growth tells the eigenvalues.
HOPS = sum(map(len, ROUNDS))
SIZE = 2**-6  # of the columns between rounds, so that half precision has room for their growth
FAINTEST = 1e-3  # Beside the strongest, a direction below this is lost in the Gram matrix's rounding.
APART = 0.01


@dataclass(frozen=True)
class Spectrum:
    """Eigenvectors, and their eigenvalues."""

    vectors: Tiles  # orthogonal columns with a mean square of 1, the leading one first
    values: Tensor  # on the host


def _whitening(gram: Tensor) -> Tensor:
    """The symmetric matrix that makes the columns orthonormal. It changes little when the Gram matrix does."""
    variances, axes = torch.linalg.eigh(gram)
    sizes = variances.clamp(min=0).sqrt()
    return axes * torch.where(sizes > FAINTEST * sizes[-1], 1 / sizes, 0) @ axes.T


def _sorted_axes(gram: Tensor) -> Tensor:
    """The Gram matrix's eigenvectors. Equal eigenvalues are moved apart, or rounding would decide their order."""
    apart = torch.diag(torch.linspace(0, APART, len(gram), dtype=gram.dtype)) * gram.diagonal().mean()
    axes = torch.linalg.eigh(gram + apart).eigenvectors.flip(1)
    return axes * axes.pow(3).sum(0).sign()


def top_vectors(engine: Engine, graph: Graph, count: int, damping: float | None = None) -> Spectrum:
    """Find the `count` leading eigenvectors. Every worker calls it."""
    scale, means = engine.adjacency.damped(damping)
    scale = engine.device.put(scale)

    def start(block: Span) -> Iterator[Tensor]:
        rows = noise(np.uint64(1), node_hashes(graph, *block), count)
        rows[graph.degrees(np.arange(*block)) == 0] = 0  # They would end as rounding errors, and be scaled up.
        yield engine.device.put(torch.from_numpy(rows))

    with track("Finding eigenvectors", len(ROUNDS), "rounds") as meter:
        with quiet():
            x = engine.fill(count, scale, start, "Noise")
        for number, shifts in enumerate(ROUNDS, 1):
            with quiet():
                x = engine.hops(x, [Hop(own=shift) for shift in shifts], "Hops", means=means)
                gram = engine.gram(x) / engine.num_nodes
                mixing = _whitening(gram)
                if number == len(ROUNDS):
                    axes = _sorted_axes(gram)
                    mixing = mixing @ axes
                else:
                    mixing = mixing * SIZE
                mix = partial(ops.product, b=engine.device.put(mixing.float()))
                x = engine.map(mix, [x], count, scale, "Axes")
            meter.advance()
    growth = (axes * (gram @ axes)).sum(0).clamp(min=0).sqrt() / SIZE
    return Spectrum(x, (growth ** (1 / LAST_HOPS) - SHIFT).float())
