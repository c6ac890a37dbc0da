"""Learning the ranker from two cuts of the graph's own edges, and scoring it on the later one.

The latest tenth of the pairs is one cut, and the tenth before it the other. Without times, they are drawn at random.
The scores are of weights that know only the earlier cut. The weights that are used learn from both.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from scalegcl.answers.recommend.history import repeated_pairs
from scalegcl.answers.recommend.ranker import Examples, fit_activity, fit_weights
from scalegcl.answers.recommend.recommender import Moment, Weights
from scalegcl.answers.recommend.signals import Signals
from scalegcl.base.progress import quiet, track
from scalegcl.evaluation.holdout import Selection, hold_out
from scalegcl.evaluation.intervals import interval, replicates
from scalegcl.evaluation.links import list_scores
from scalegcl.evaluation.verdict import LEAST_TESTED
from scalegcl.graph.store import Graph
from scalegcl.kernels.numba_candidates import best_rows

SHARE = 0.1
MOST_PAIRS = 10**6  # in a cut
MOST_ASKERS = 3000
LEAST_NEW_ASKERS = 100  # With fewer, nodes that have edges stand in for them.
ACTIVITY_NODES = 2**16


@dataclass(frozen=True)
class Cut:
    """A graph at an earlier moment, and the links that came next."""

    moment: Moment
    pairs: np.ndarray

    @cached_property
    def keys(self) -> np.ndarray:
        """The links that can be asked for, as asker and target in one number. The target must have been there."""
        search = self.moment.linked.search
        askers, targets = np.concatenate([self.pairs, self.pairs[:, ::-1]]).T
        is_asked = self.moment.graph.degrees(targets) > 0
        for nodes, kind in ((askers, search.source), (targets, search.target)):
            first, last = search.span(kind)
            is_asked &= (first <= nodes) & (nodes < last)
        return np.sort(askers[is_asked] << 32 | targets[is_asked])

    def wanted(self, askers: np.ndarray) -> np.ndarray:
        """The number of links that each asker went on to make."""
        return np.searchsorted(self.keys, (askers + 1) << 32) - np.searchsorted(self.keys, askers << 32)

    def are_right(self, askers: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Whether each asker went on to link to its node."""
        asked = askers << 32 | nodes
        return self.keys[np.searchsorted(self.keys, asked).clip(max=len(self.keys) - 1)] == asked

    @cached_property
    def askers(self) -> np.ndarray:
        """The nodes that went on to make a link, in a fixed random order."""
        return np.random.default_rng(0).permutation(np.unique(self.keys >> 32))

    def _examples(self, signals: Signals, askers: np.ndarray) -> list[Examples]:
        def of_batch(some: np.ndarray) -> Examples:
            found = signals(some)
            owners = some[found.owners]
            return Examples.of(found, (self.are_right(owners, found.nodes) / self.wanted(owners)).astype(np.float32))

        most = min(MOST_ASKERS, self.moment.host.memory // (2 * signals.bytes_an_asker))
        return list(self.moment.in_batches(of_batch, askers[:most]))

    def examples(self) -> tuple[list[Examples], list[Examples]]:
        """What the askers with edges teach, and what those without do."""
        has_edges = self.moment.graph.degrees(self.askers) > 0
        new = self.askers[~has_edges]
        if len(new) < LEAST_NEW_ASKERS:
            new = self.askers[: MOST_ASKERS // 4]
        return self._examples(self.moment.linked, self.askers[has_edges]), self._examples(self.moment.new, new)

    def activity(self) -> np.ndarray:
        """The weights that tell how many links a node will make."""
        signals = self.moment.linked
        first, last = signals.search.span(signals.search.source)
        nodes = np.arange(first, last, (last - first) // ACTIVITY_NODES + 1)
        return fit_activity(signals.history.popularity[nodes], self.wanted(nodes))

    def _by_popularity(self, askers: np.ndarray, column: int) -> np.ndarray:
        signals = self.moment.linked
        plain = Signals(signals.history, signals.search, signals.count, signals.lists_linked, lookalikes=_nobody)

        def of_batch(some: np.ndarray) -> np.ndarray:
            found = plain(some)
            best = best_rows(signals.history.popularity[found.nodes, column], found.ends, signals.count)
            return np.append(found.nodes, -1)[best]

        return np.concatenate(list(self.moment.in_batches(of_batch, askers)))

    def scores(self, weights: Weights) -> dict[str, Any] | None:
        """The recall and NDCG of these weights, and of plain popularity, if enough nodes went on to make a link."""
        askers = self.askers[:MOST_ASKERS]
        if len(askers) < LEAST_TESTED:
            return None
        lists = {"recommend": self.moment.lists(askers, weights)[1], "popularity": self._by_popularity(askers, 0)}
        if self.moment.graph.has_times:
            lists["recent popularity"] = self._by_popularity(askers, 1)
        each = {
            name: list_scores(self.are_right(askers[:, None], nodes), self.wanted(askers))
            for name, nodes in lists.items()
        }
        recalls = each["recommend"][:, 0]
        repeated = replicates(lambda kept: float(recalls[kept].mean()), np.zeros(len(recalls)))
        return {
            "askers": len(askers),
            "new_askers": int((self.moment.graph.degrees(askers) == 0).sum()),
            "chosen": "latest" if self.moment.graph.has_times else "at random",
            "with_repeats": self.moment.linked.lists_linked,
            "interval": interval(float(recalls.mean()), repeated),
            "lists": {
                name: dict(zip(("recall", "ndcg"), rows.mean(0).tolist(), strict=True)) for name, rows in each.items()
            },
        }


def _nobody(askers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((len(askers), 0), np.int64), np.empty((len(askers), 0), np.float32)


def _cut(selection: Selection, later: Graph, graph: Graph, moment_at: Callable[[Selection, Graph], Moment]) -> Cut:
    with quiet():
        holdout = hold_out(graph, selection.share, selection.by)
        moment = moment_at(selection, holdout.graph)
    pairs = np.concatenate([holdout.valid, holdout.test])
    pairs = pairs[later.has_edges(pairs)]
    if not moment.linked.repeats:
        return Cut(moment, pairs)
    repeated = repeated_pairs(later, holdout.graph)
    if len(repeated):
        return Cut(moment, np.concatenate([pairs, repeated]))
    # Without times, or with coarse ones, a cut may show no repeat. That must not teach that there are none.
    return Cut(replace(moment, linked=replace(moment.linked, bars_linked=True)), pairs)


def learn(graph: Graph, moment_at: Callable[[Selection, Graph], Moment]) -> tuple[Weights, dict[str, Any] | None]:
    """The weights and their scores. `moment_at` gives the signals of the graph less some selected edges."""
    share = min(SHARE, float(f"{2 * MOST_PAIRS / max(graph.shape.edges, 1):.1g}"))
    by = "time" if graph.has_times else "hash"
    with track("Learning to rank", 3, "parts") as meter:
        late = _cut(Selection(share, by), graph, graph, moment_at)
        early = _cut(Selection(2 * share, by), late.moment.graph, graph, moment_at)
        linked, new = early.examples()
        del early
        meter.advance()
        activity = late.activity()

        def fitted() -> Weights:
            for_linked = fit_weights(linked, late.moment.linked.usual_weights, is_monotone=False)
            return Weights(for_linked, fit_weights(new, late.moment.new.usual_weights, is_monotone=True), activity)

        scores = late.scores(fitted())
        meter.advance()
        for earlier, more in zip((linked, new), late.examples(), strict=True):
            earlier += more
        weights = fitted()
        meter.advance()
    return weights, scores
