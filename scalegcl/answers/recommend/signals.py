"""Candidates for some nodes, each with the signals that the ranker weighs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scalegcl.answers.recommend.history import History
from scalegcl.answers.recommend.vectors import Vectors
from scalegcl.exports.neighbors import Search
from scalegcl.inference.ranking import links_of
from scalegcl.kernels import numba_candidates as kernel

# The first of each is for any graph. The second is for one that is small enough for its vectors to be searched.
LEAST_EACH = 40, 100  # candidates from each source
VISITS_A_DEGREE = 96, 1024  # A hop may visit so many edges for each neighbour of an average node.
MOST_VISITS = 2**17
FLOOR = 0.03  # of an asker's best signal. Less than that is about as good as nothing.
HELD_BACK = 0.25  # the power of its degree by which a walk's candidate counts less

Starts = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # for each asker: some nodes, and their weights


@dataclass(frozen=True)
class Candidates:
    """Several askers' candidates, one asker's after another's."""

    ends: np.ndarray
    nodes: np.ndarray
    is_linked: np.ndarray
    features: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """Each candidate's asker, by its place."""
        return np.repeat(np.arange(len(self.ends) - 1), np.diff(self.ends))


@dataclass(frozen=True)
class Signals:
    """Finds candidates in a graph at one moment.

    With `lookalikes`, it ignores an asker's own edges, and starts from the nodes that those give.
    """

    history: History
    search: Search
    count: int
    repeats: bool
    vectors: Vectors | None = None
    lookalikes: Starts | None = None
    among: np.ndarray | None = None
    bars_linked: bool = False  # even with `repeats`, whose signals it keeps
    _threads: threading.local = field(default_factory=threading.local, init=False)

    @cached_property
    def unrestricted(self) -> Self:
        """The same without `among`."""
        return replace(self, among=None)

    @property
    def each(self) -> int:
        """The number of candidates from each source."""
        return max(LEAST_EACH[self.vectors is not None], 2 * self.count)

    @cached_property
    def budget(self) -> int:
        """The edges that a hop may visit."""
        shape = self.history.graph.shape
        return min(VISITS_A_DEGREE[self.vectors is not None] * -(-shape.edges // shape.nodes), MOST_VISITS)

    @property
    def lists_linked(self) -> bool:
        """Whether the nodes that an asker is linked to are candidates."""
        return self.repeats and not self.bars_linked

    @cached_property
    def _told(self) -> np.ndarray:
        """The hops, from 0, that can end at a candidate."""
        if self.lookalikes:
            return np.array([0])
        return np.flatnonzero([self.repeats, not self.history.graph.has_users_and_items, True])

    @cached_property
    def _choosing(self) -> np.ndarray:
        """The channels whose best nodes are candidates."""
        recent = [kernel.PLAIN_CHANNELS] * self.history.graph.has_times
        return np.array([1, *recent])

    @cached_property
    def _allowed(self) -> np.ndarray:
        return np.arange(*self.search.span(self.search.target)) if self.among is None else self.among

    @cached_property
    def _appeal(self) -> np.ndarray:
        """What a walk's sums are multiplied by. Popularity has lists of its own, so hubs are held back here."""
        appeal = np.zeros(self.history.graph.num_nodes, np.float32)
        appeal[self._allowed] = np.exp(-HELD_BACK * self.history.popularity[self._allowed, 0])
        return appeal

    @cached_property
    def _popular(self) -> np.ndarray:
        popularity = self.history.popularity
        orders = (np.argsort(-popularity[self._allowed, column], kind="stable") for column in self.history.orders)
        return np.stack([self._allowed[order].astype(np.int32) for order in orders])

    @property
    def _channels(self) -> int:
        return kernel.PLAIN_CHANNELS + self.history.strengths.shape[1]

    @property
    def usual_weights(self) -> np.ndarray:
        """What a ranker goes by until it has learnt better: the walks, short ones first, and a little popularity."""
        walks = np.zeros((len(self._told), self._channels))
        walks[:, self._choosing] = 0.5 / np.arange(1, len(walks) + 1)[:, None]
        if self.repeats:  # Whatever tells of an asker's own edge speaks for it.
            walks[0, kernel.PLAIN_CHANNELS :] = 0.5
        popular = np.zeros(self.history.popularity.shape[1])
        popular[self.history.orders] = 0.1
        weights = np.concatenate([walks.ravel(), np.zeros(2 * self.vectors.signals if self.vectors else 0), popular])
        if self.repeats:
            return np.concatenate([weights, np.zeros(len(weights)), [0.0]])
        return weights

    @property
    def bytes_an_asker(self) -> int:
        """The memory that one asker takes on its way to a list."""
        rows = self.each * (len(self._told) * len(self._choosing) + len(self._popular) + 2)
        similarities = 0 if self.vectors is None else len(self._allowed)
        return 4 * (rows * (3 * len(self.usual_weights) + 16) + 2 * similarities)

    @cached_property
    def _searched(self) -> list[Tensor]:
        return self.vectors.searched(self._allowed) if self.vectors else []

    def _nearest(self, askers: np.ndarray) -> np.ndarray:
        nearest = [np.empty((len(askers), 0), np.int32)]
        for scores in self.vectors.scores(askers, self._searched) if self.vectors else ():
            if not self.lists_linked:
                owners, linked = links_of(self.history.graph, askers)
                places = np.searchsorted(self._allowed, linked).clip(max=len(self._allowed) - 1)
                is_allowed = self._allowed[places] == linked
                scores[owners[is_allowed], places[is_allowed]] = -torch.inf
            nearest.append(self._allowed[scores.topk(min(self.each, scores.shape[1]), sorted=False).indices.numpy()])
        return np.hstack(nearest, dtype=np.int32)

    def __call__(self, askers: np.ndarray, forced: tuple[np.ndarray, np.ndarray] | None = None) -> Candidates:
        """`forced` gives each asker further candidates: where each one's end, and the nodes."""
        graph = self.history.graph
        if not hasattr(self._threads, "scratch"):
            self._threads.scratch = kernel.new_scratch(graph.num_nodes, self._channels, self.budget)
        starts = askers[:, None], np.ones((len(askers), 1), np.float32)
        if self.lookalikes:
            starts = self.lookalikes(askers)
        forced = forced or (np.zeros(len(askers) + 1, np.int64), np.empty(0, np.int64))
        ends, nodes, is_linked, signals = kernel.candidates(
            np.asarray(graph.indptr),
            np.asarray(graph.indices),
            self.history.strengths,
            askers,
            *starts,
            self._told,
            self._choosing,
            self.budget,
            self.each,
            self._appeal,
            self.lists_linked,
            self._popular,
            self._nearest(askers),
            *forced,
            self._threads.scratch,
        )
        if self.vectors:
            signals = np.hstack([signals, self.vectors.similarities(askers, ends, nodes)])
        kernel.relative_to_best(signals, ends, ends[1:] - np.diff(forced[0]))
        width = signals.shape[1]
        plain = self.vectors.signals if self.vectors else 0
        features = np.empty((len(nodes), width + plain + self.history.popularity.shape[1]), np.float32)
        features[:, width : width + plain] = signals[:, width - plain :]
        features[:, width + plain :] = self.history.popularity.take(nodes, 0)
        signals *= np.float32(1 / FLOOR)
        signals += 1
        features[:, :width] = np.log(signals, out=signals)
        if self.repeats:  # Linking again follows other rules than linking anew.
            features = np.hstack([features, features * is_linked[:, None], is_linked[:, None]])
        return Candidates(ends, nodes, is_linked, features)
