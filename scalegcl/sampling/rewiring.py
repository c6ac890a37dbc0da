"""GRADE's directed views in O(N + E): tails borrow a partner's neighbours, and heads keep their similar ones.

Every draw is keyed by node ids, so a view does not depend on how its rows are cut up or shared out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from scalegcl.graph.adjacency import Adjacency
from scalegcl.kernels.keys import Key
from scalegcl.machine.workers import WorkerGroup

MOST_TRIES = 256
TINY = 1e-6  # added to a head's similarities, so that it can always keep its share
SPAN_EDGES = 2**20  # redrawn at once
# For each of those edges:
COMPARING_BYTES = 32
SORTING_BYTES = 140
HEADS_SHARE = 0.5  # of the edges, roughly
PAIR_VALUES = 2**20


@dataclass(frozen=True)
class Rule:
    """The options by which a view is drawn."""

    threshold: int
    deletion: float
    partner_draws: int = 1
    random_interpolation: bool = True
    random_deletion: bool = True


def rewiring_bytes(nodes: int, edges: int, width: int, grain: int) -> int:
    """The working memory of `Rewiring.draw`, which first compares the ends of a span's edges and then sorts them."""
    span = min(edges + nodes, grain * SPAN_EDGES)
    compared = min(int(HEADS_SHARE * edges) * width, grain * PAIR_VALUES)
    return max(COMPARING_BYTES * span + 8 * compared, SORTING_BYTES * span)


def _largest(rows: Tensor, scores: Tensor, quotas: Tensor) -> Tensor:
    """A mask of each row's `quotas[row]` largest scores. Rows are in order, and scores are not negative."""
    # Such floats sort as their bits do, so one sort of integers orders the scores within all rows.
    order = (rows << 32 | (2**31 - 1 - scores.view(torch.int32))).argsort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(len(quotas), device=rows.device))
    chosen = torch.arange(len(rows), device=rows.device) - starts[rows] < quotas[rows]
    return torch.empty_like(chosen).scatter_(0, order, chosen)


class Rewiring:
    """Draws views of a graph, given each node's direction in the encoder's space."""

    def __init__(self, graph: Adjacency, directions: Tensor, rule: Rule, grain: int = 1) -> None:
        self.graph = graph
        self.directions = directions
        self.rule = rule
        self.grain = grain
        degrees = graph.lengths().int()
        self.head_degrees = degrees[degrees >= rule.threshold]

    def similarity(self, v: Tensor, u: Tensor) -> Tensor:
        """The cosine of each pair of nodes, clipped to [0, 1]. A node's with itself is 0."""
        size = max(1, self.grain * PAIR_VALUES // self.directions.shape[1])
        cosines = [
            self.directions.index_select(0, a).float().mul_(self.directions.index_select(0, b)).sum(1)
            for a, b in zip(v.split(size), u.split(size), strict=True)
        ]
        return torch.cat(cosines).clamp_(0, 1).masked_fill_(v == u, 0)

    def partners(self, tails: Tensor, key: Key) -> tuple[Tensor, Tensor]:
        """Each tail's partner, and their similarity. A similarity of 0 means that none was found."""
        if not self.rule.random_interpolation:
            return self._nearest(tails)
        best = tails.clone()
        likeness = torch.zeros(len(tails), device=tails.device)
        for draw in range(self.rule.partner_draws):
            pending = torch.arange(len(tails), device=tails.device)
            # Accepting a uniform proposal with probability S, which is at most 1, draws in proportion to S.
            for attempt in range(draw * MOST_TRIES, (draw + 1) * MOST_TRIES):
                if not len(pending):
                    break
                nodes = tails[pending]
                proposed = key.child("propose").below(self.graph.num_nodes, nodes, attempt)
                found = self.similarity(nodes, proposed)
                accepted = key.child("accept").uniform(nodes, attempt) < found
                better = accepted & (found > likeness[pending])
                best[pending[better]] = proposed[better]
                likeness[pending[better]] = found[better]
                pending = pending[~accepted]
        return best, likeness

    def _nearest(self, tails: Tensor) -> tuple[Tensor, Tensor]:
        directions = self.directions.float()
        found = []
        for nodes in tails.split(max(1, 4 * PAIR_VALUES // len(directions))):
            found.append((directions[nodes] @ directions.T).scatter_(1, nodes[:, None], -2.0).argmax(1))
        best = torch.cat(found)
        return best, self.similarity(tails, best)

    def _neighbours(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The nodes' degrees; and for all their edges, the node's position and the neighbour."""
        starts = self.graph.indptr[nodes]
        degrees = self.graph.lengths(nodes)
        owners = torch.repeat_interleave(degrees)
        places = torch.arange(len(owners), device=nodes.device) + (starts - degrees.cumsum(0) + degrees)[owners]
        return degrees, owners, self.graph.indices[places].long()

    def rows(self, start: int, stop: int, key: Key) -> tuple[Tensor, Tensor]:
        """The new neighbourhoods of a run of nodes: their sizes, and their members."""
        rule = self.rule
        nodes = torch.arange(start, stop, device=self.graph.device)
        degrees, rows, members = self._neighbours(nodes)
        is_tail = degrees < rule.threshold
        partner, likeness = self.partners(nodes[is_tail], key)
        mixed = (nodes[is_tail] - start)[likeness > 0]
        partner = partner[likeness > 0]
        mixing = torch.zeros(len(nodes), device=nodes.device).index_put_(
            (mixed,), likeness[likeness > 0].clamp(max=0.5)
        )

        quotas = torch.where(is_tail, degrees, (degrees.double() * (1 - rule.deletion) + 1e-9).long())
        if len(self.head_degrees):
            quotas[mixed] = self.head_degrees[key.child("size").below(len(self.head_degrees), nodes[mixed])].long()
        else:
            quotas[mixed] = rule.threshold

        weights = ((1 - mixing) / degrees.clamp(min=1))[rows]
        of_head = ~is_tail[rows]
        weights[of_head] = self.similarity(rows[of_head] + start, members[of_head]) + TINY
        lent, owners, borrowed = self._neighbours(partner)
        takers = mixed[owners]
        others = borrowed != nodes[mixed[owners]]
        pairs = torch.cat([rows << 32 | members, (takers << 32 | borrowed)[others]])
        weights = torch.cat([weights, (mixing[takers] / lent[owners])[others]])
        pairs, merged = pairs.unique(return_inverse=True)
        weights = weights.new_zeros(len(pairs)).index_add_(0, merged, weights)

        # Drawing without replacement in proportion to weight is taking the largest of weight / Exp(1).
        rows = pairs >> 32
        members = pairs & (2**32 - 1)
        scores = weights / -key.child("race").uniform(rows + start, members).log()
        if not rule.random_deletion:
            scores = torch.where(is_tail[rows], scores, weights)
        chosen = _largest(rows, scores, quotas)
        return rows[chosen].bincount(minlength=len(nodes)), members[chosen].int()

    def draw(self, key: Key, workers: WorkerGroup, keep: Callable[[Iterator[Tensor]], Tensor]) -> Adjacency:
        """One view. The workers take turns at runs of rows, and all end up with the whole of it."""
        graph = self.graph
        spans = graph.spans(min(self.grain * SPAN_EDGES, max(len(graph.indices), graph.num_nodes) // workers.size + 1))
        indptr = torch.zeros(graph.num_nodes + 1, dtype=torch.int64, device=graph.device)

        def chunks() -> Iterator[Tensor]:
            for turn in range(0, len(spans), workers.size):
                together = spans[turn : turn + workers.size]
                with workers.shared_errors():
                    workers.check_stop()
                    if workers.rank < len(together):
                        start, stop = together[workers.rank]
                        indptr[start + 1 : stop + 1], own = self.rows(start, stop, key)
                for rank, (start, stop) in enumerate(together):
                    total = int(workers.all_reduce(indptr[start + 1 : stop + 1]).sum())
                    yield workers.all_reduce(own if rank == workers.rank else graph.indices.new_zeros(total))

        indices = keep(chunks())
        view = Adjacency(indptr.cumsum_(0), indices, undirected=False)
        if graph.weights is None:
            return view
        bits = (self._weights(view, *span).view(torch.int32) for span in spans)  # `keep` takes int32.
        return replace(view, weights=keep(bits).view(torch.float32))

    def _weights(self, view: Adjacency, start: int, stop: int) -> Tensor:
        """The weights of a run of a view's rows.

        An edge of the graph keeps its weight. A borrowed one has the mean of its new owner's, or else 1.
        """
        own = self.graph.rows(start, stop)
        drawn = view.rows(start, stop).moved(lambda array: array.to(own.device))
        assert own.weights is not None
        counts = own.lengths()
        rows = drawn.edge_rows()
        means = torch.where(counts > 0, own.degrees() / counts, 1)[rows - start]
        if not len(own.indices):
            return means
        known = own.edge_rows() << 32 | own.indices
        wanted = rows << 32 | drawn.indices
        places = torch.searchsorted(known, wanted).clamp_(max=len(known) - 1)
        return torch.where(known[places] == wanted, own.weights[places], means)
