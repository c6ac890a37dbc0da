"""From askers to their lists, or to the scores of given pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from scalegcl.answers.recommend.history import History
from scalegcl.answers.recommend.lookalikes import Lookalikes
from scalegcl.answers.recommend.ranker import expected_links, log_totals
from scalegcl.answers.recommend.signals import Candidates, Signals
from scalegcl.answers.recommend.vectors import Vectors
from scalegcl.base.parallel import ordered_map, spans
from scalegcl.exports.neighbors import Search
from scalegcl.graph.store import Graph
from scalegcl.kernels.numba_candidates import best_rows
from scalegcl.machine.host import Host

MOST_ASKERS = 2**8  # at once, so that their signals stay in the CPU's cache

Result = TypeVar("Result")


@dataclass(frozen=True)
class Weights:
    """What is learnt."""

    linked: np.ndarray  # of the signals, for an asker that has edges
    new: np.ndarray  # for one that has none
    activity: np.ndarray


@dataclass(frozen=True)
class Moment:
    """A graph at one moment, and its signals for both kinds of asker."""

    linked: Signals
    new: Signals
    host: Host

    @classmethod
    def of(
        cls,
        graph: Graph,
        vectors: Vectors | None,
        search: Search,
        count: int,
        repeats: bool,
        host: Host,
        among: np.ndarray | None = None,
    ) -> Self:
        """Prepare the signals."""
        history = History.of(graph)
        lookalikes = Lookalikes.of(graph, search.source["name"] if search.source else None)
        linked = Signals(history, search, count, repeats, vectors, among=among)
        return cls(linked, Signals(history, search, count, False, lookalikes=lookalikes, among=among), host)

    @property
    def graph(self) -> Graph:
        """The graph."""
        return self.linked.history.graph

    def in_batches(self, function: Callable[[np.ndarray], Result], askers: np.ndarray) -> Iterator[Result]:
        """Apply a function to a few askers at a time, on as many threads as the memory allows."""
        threads = max(1, min(self.host.threads, self.host.memory // (128 * self.graph.num_nodes)))
        size = max(1, min(MOST_ASKERS, self.host.memory // (8 * threads * self.linked.bytes_an_asker)))
        return ordered_map(function, (askers[start:stop] for start, stop in spans(len(askers), size)), threads)

    def kinds(self, askers: np.ndarray, weights: Weights) -> Iterator[tuple[np.ndarray, Signals, np.ndarray]]:
        """The places of the askers that have edges and of the others, each with their signals and weights."""
        has_edges = self.graph.degrees(askers) > 0
        for mask, signals, own in ((has_edges, self.linked, weights.linked), (~has_edges, self.new, weights.new)):
            if mask.any():
                yield np.flatnonzero(mask), signals, own

    def _chances(self, askers: np.ndarray, log_shares: np.ndarray, weights: Weights) -> np.ndarray:
        links = expected_links(self.linked.history.popularity[askers], weights.activity)
        return -np.expm1(-links * np.exp(log_shares))

    def _lists(self, askers: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        count = self.linked.count
        scores = np.zeros((len(askers), count), np.float32)
        nodes = np.full((len(askers), count), -1, np.int32)
        for places, signals, own in self.kinds(askers, weights):
            found, log_shares = _with_shares(signals, askers[places], own)
            best = best_rows(log_shares, found.ends, count)
            rows, ranks = np.nonzero(best >= 0)
            chosen = best[rows, ranks]
            nodes[places[rows], ranks] = found.nodes[chosen]
            scores[places[rows], ranks] = self._chances(askers[places[rows]], log_shares[chosen], weights)
        return scores, nodes

    def lists(self, askers: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Each asker's best scores and their nodes. Where there are too few, the rest are node -1."""
        scores, nodes = zip(*self.in_batches(lambda some: self._lists(some, weights), askers), strict=True)
        return np.concatenate(scores), np.concatenate(nodes)

    def pair_scores(self, pairs: np.ndarray, weights: Weights) -> np.ndarray:
        """The score that each pair's second node would have in its first node's list."""
        order = pairs[:, 0].argsort(kind="stable")
        sources, targets = pairs[order].T
        scores = np.empty(len(pairs), np.float32)

        def score(askers: np.ndarray) -> None:
            rows = np.arange(np.searchsorted(sources, askers[0]), np.searchsorted(sources, askers[-1], side="right"))
            for places, signals, own in self.kinds(askers, weights):
                own_rows = rows[np.isin(sources[rows], askers[places])]
                forced_ends = np.append(0, np.searchsorted(sources[own_rows], askers[places], side="right"))
                found = signals(askers[places], (forced_ends, targets[own_rows]))
                log_shares = _forced_shares(found, found.features @ own, forced_ends)
                scores[order[own_rows]] = self._chances(sources[own_rows], log_shares, weights)

        list(self.in_batches(score, np.unique(sources)))
        return scores


def _with_shares(signals: Signals, askers: np.ndarray, weights: np.ndarray) -> tuple[Candidates, np.ndarray]:
    """The askers' candidates, and the logarithm of the share of its asker's next links that each will get."""
    found = signals(askers)
    if signals.among is None:
        logits = found.features @ weights
        return found, logits - np.repeat(log_totals(logits, found.ends), np.diff(found.ends))
    # A node is no likelier because others may not be listed.
    beside_all = signals.unrestricted(askers, (found.ends, found.nodes.astype(np.int64)))
    return found, _forced_shares(beside_all, beside_all.features @ weights, found.ends)


def _forced_shares(found: Candidates, logits: np.ndarray, forced_ends: np.ndarray) -> np.ndarray:
    """The log shares of the forced candidates, which are each asker's last, beside its own candidates."""
    owners = found.owners
    is_forced = np.arange(len(logits)) >= (found.ends[1:] - np.diff(forced_ends))[owners]
    totals = log_totals(logits[~is_forced], found.ends - forced_ends)
    return (logits[is_forced] - totals[owners[is_forced]]).clip(max=0)
