"""Means over the nodes that a few steps reach, on the engine's tiles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch

from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet
from scalegcl.base.sizes import Usage
from scalegcl.graph.directions import direction_weights
from scalegcl.graph.store import Graph
from scalegcl.inference.engine import CPU_PIECE_ROWS, Engine
from scalegcl.inference.tiles import Span, Tiles
from scalegcl.kernels.mapped import as_tensor
from scalegcl.kernels.topology import PLAIN_HOP, Hop, Topology
from scalegcl.machine.device import CPU
from scalegcl.machine.workers import WorkerGroup
from scalegcl.planning.disk import LARGER_CACHE, Cost, check_disk
from scalegcl.planning.inference import Matrices, plan_means
from scalegcl.storage.cache import temporary_folder
from scalegcl.storage.location import Location

Step = Literal["any", "out", "in", "walk"]
Route = tuple[Step, ...]  # A node gets the mean over the nodes that these steps take it to.
# Half of a walk stays put at each step, so it reaches its own type of node whatever the graph's kind.
WALK = [Hop(gain=0.5, own=0.5)] * 4

WHO: dict[Route, str] = {
    ("any",): "neighbours",
    ("any", "any"): "neighbours' neighbours",
    ("walk", "any", "any"): "nodes within a few links",
    ("out",): "the nodes that it links to",
    ("in",): "the nodes that link to it",
    ("out", "in"): "the nodes that link to the same nodes",
    ("in", "out"): "the nodes that the same nodes link to",
    ("out", "out"): "the nodes two links ahead",
    ("in", "in"): "the nodes two links behind",
}


@dataclass(frozen=True)
class Spreader:
    """Takes means over a graph's edges within a budget of memory."""

    graph: Graph
    is_weighted: bool
    memory: int

    @cached_property
    def _undirected(self) -> Topology:
        adjacency = self.graph.adjacency
        if not self.is_weighted:
            adjacency = replace(adjacency, weights=None)
        return adjacency.normalised("mean")

    def _means(self, step: Step) -> Topology:
        if step in ("any", "walk"):
            return self._undirected
        weights = as_tensor(direction_weights(self.graph)[int(step == "in")])
        return replace(self.graph.adjacency, weights=weights, undirected=False).normalised("mean")

    def _onward(
        self, engine: Engine, matrix: Tiles, done: Route, routes: Sequence[Route]
    ) -> Iterator[tuple[Route, Tiles]]:
        """Depth first, so that few matrices exist at once. A route's last step is the first that is applied."""
        for route in routes:
            if route[1:] == done:
                steps = WALK if route[0] == "walk" else [PLAIN_HOP]
                reached = engine.hops(matrix, steps, "Means", keep=True, means=self._means(route[0]))
                yield route, reached
                yield from self._onward(engine, reached, route, routes)
                reached.discard()

    def spread(
        self, rows: Callable[[np.ndarray], np.ndarray], width: int, routes: Sequence[Route], wanted: Span
    ) -> Iterator[tuple[Route, int, np.ndarray]]:
        """For each route, the means of `rows` for the wanted nodes, in pieces. Each comes with its first node."""
        held = width * (1 + max(map(len, routes)))
        layout, disk = plan_means(self.graph.num_nodes, Matrices(width, held), self.memory)

        def make(block: Span) -> Iterator[torch.Tensor]:
            for start, stop in spans(block[1] - block[0], 4 * CPU_PIECE_ROWS):
                yield torch.from_numpy(rows(block[0] + np.arange(start, stop)))

        with temporary_folder() as work, quiet():
            check_disk([Cost("predict", Usage(disk=disk), 0, Location(work), LARGER_CACHE)])
            engine = Engine(self.graph.adjacency, layout, CPU, WorkerGroup(), Location(work))
            given = engine.fill(width, None, make, "Columns")
            for route, matrix in self._onward(engine, given, (), routes):
                for block in engine.blocks:
                    first = max(block[0], wanted[0])
                    last = min(block[1], wanted[1])
                    if first < last:
                        means = torch.cat(list(engine.pieces(matrix, block)))
                        yield route, first, means[first - block[0] : last - block[0]].numpy()
