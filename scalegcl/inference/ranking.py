"""The best few of many candidates for each of some queries, by inner product, a block at a time."""

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.graph.store import Graph
from scalegcl.machine.device import HOST, Device

QUERIES_AT_ONCE = 2**10
SCORES_AT_ONCE = 2**22

Pairs = tuple[np.ndarray, np.ndarray]  # places among the queries, and nodes


def links_of(graph: Graph, nodes: np.ndarray) -> Pairs:
    """Every edge of these nodes, as the node's place among them and its neighbour."""
    linked = graph.indices[graph.edges_of(nodes)].astype(np.int64)
    return np.repeat(np.arange(len(nodes)), graph.degrees(nodes)), linked


def with_selves(nodes: np.ndarray, pairs: Pairs | None = None) -> Pairs:
    """The pairs, and each node paired with itself."""
    places, others = pairs or (nodes[:0], nodes[:0])
    return np.concatenate([np.arange(len(nodes)), places]), np.concatenate([nodes, others])


def best_of(scores: Tensor, nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best `count` scores of each row, with their nodes, best first."""
    order = scores.argsort(dim=1, descending=True, stable=True)[:, :count]
    return scores.gather(1, order), nodes.gather(1, order)


class Ranking:
    """The best candidates so far for each query. `barred` pairs are never chosen."""

    def __init__(self, queries: Tensor, count: int, barred: Pairs, device: Device, at_once: int = SCORES_AT_ONCE):
        self.queries = device.put(queries)
        self.count = count
        self.device = device
        self.step = max(at_once * device.grain // max(min(len(queries), QUERIES_AT_ONCE), 1), 1)
        self.scores = torch.full((len(queries), count), -torch.inf, device=device.place)
        self.nodes = torch.full((len(queries), count), -1, device=device.place)
        keys = barred[0] // QUERIES_AT_ONCE << 32 | barred[1]
        order = keys.argsort()
        self._keys = keys[order]
        self._places = barred[0][order] % QUERIES_AT_ONCE

    def offer(self, first: int, rows: Tensor) -> None:
        """Score more candidates, which are numbered from `first`."""
        rows = self.device.put(rows)
        for group, (low, high) in enumerate(spans(len(self.queries), QUERIES_AT_ONCE)):
            for start, stop in spans(len(rows), self.step):
                scores = self.queries[low:high] @ rows[start:stop].T
                origin = (group << 32) + first + start
                inside = slice(*np.searchsorted(self._keys, [origin, origin + stop - start]))
                barred = self._places[inside] * (stop - start) + self._keys[inside] - origin
                scores.view(-1).index_fill_(0, self.device.put(torch.from_numpy(barred)), -torch.inf)
                values, places = scores.topk(min(self.count, stop - start))
                self.scores[low:high], self.nodes[low:high] = best_of(
                    torch.cat([self.scores[low:high], values], 1),
                    torch.cat([self.nodes[low:high], places + (first + start)], 1),
                    self.count,
                )

    def result(self) -> tuple[Tensor, Tensor]:
        """The scores and the nodes, on the host. Where too few were offered, the rest are node -1."""
        return self.device.put(self.scores, HOST), self.device.put(self.nodes, HOST)
