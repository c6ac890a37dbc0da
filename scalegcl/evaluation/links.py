"""Link prediction, which needs no labels: how high does a held-out edge's far end rank among the nodes of its type?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.evaluation.intervals import replicates
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Embedding, Rows, unit_rows
from scalegcl.inference.ranking import Ranking, best_of, links_of, with_selves
from scalegcl.inference.tiles import Span
from scalegcl.kernels import cpu
from scalegcl.kernels.keys import Key
from scalegcl.machine.device import CPU, Device
from scalegcl.machine.workers import WorkerGroup
from scalegcl.storage.ids import type_numbers

MOST_PAIRS = 2500
NEGATIVES = 1000
VALID_QUERIES = 2000
TEST_QUERIES = 5000
LEAST_QUERIES = 200
MOST_SCORES = 2**31
TIE = 1e-6


@dataclass(frozen=True)
class Ranker:
    """Scores pairs of nodes by the inner product of one end's `asking` row and the other's row."""

    asking: Rows
    rows: Rows
    blocks: Callable[[Span], Iterator[tuple[int, Tensor]]]  # this worker's share of a range
    workers: WorkerGroup
    device: Device
    by_cosine: bool = True  # within one type

    @classmethod
    def of(cls, embedding: Embedding) -> "Ranker":
        """The ranker that goes by an embedding."""
        return cls(
            embedding.take, embedding.take, embedding.own_blocks, embedding.engine.workers, embedding.engine.device
        )

    @classmethod
    def by_popularity(cls, graph: Graph) -> "Ranker":
        """The baseline that ranks every node by its degree."""

        def degrees(nodes: np.ndarray) -> Tensor:
            return torch.from_numpy(graph.degrees(nodes)).float()[:, None]

        def blocks(span: Span) -> Iterator[tuple[int, Tensor]]:
            return ((span[0] + a, degrees(span[0] + np.arange(a, b))) for a, b in spans(span[1] - span[0], 2**20))

        return cls(lambda nodes: torch.ones(len(nodes), 1), degrees, blocks, WorkerGroup(), CPU, False)


def ranking_scores(true: Tensor, others: Tensor, usable: Tensor) -> Tensor:
    """Each pair's AUC and reciprocal rank, if it has a usable negative. A tie counts as a coin toss."""
    margins = others - true[:, None]
    counts = usable.sum(1)
    above, tied = ((usable & test).sum(1)[counts > 0] for test in (margins > TIE, margins.abs() <= TIE))
    harmonic = torch.cat([torch.zeros(1), 1 / torch.arange(1, others.shape[1] + 2)]).double().cumsum(0)
    auc = 1 - (above + tied.double() / 2) / counts[counts > 0]
    return torch.stack([auc, (harmonic[above + tied + 1] - harmonic[above]) / (tied + 1)], 1)


def list_scores(hits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each query's recall and NDCG, from whether each place of its list is right, and how many could have been."""
    worth = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    return np.stack([hits.sum(1) / wanted, hits @ worth / worth.cumsum()[np.minimum(wanted, len(worth)) - 1]], 1)


@dataclass(frozen=True)
class _Question:
    """Held-out edges from the nodes of one type to those of one type."""

    sources: np.ndarray
    targets: np.ndarray
    span: Span  # of the candidates
    within: bool  # whether the two types are one


def _questions(graph: Graph, pairs: np.ndarray) -> Iterator[_Question]:
    """Group held-out pairs by the types at their ends.

    Between two types, only the source of the edges' table asks: a user for items, and no item for users.
    """
    both = np.stack([pairs, pairs[:, ::-1]], 1).reshape(-1, 2)
    names = graph.kinds
    kinds = type_numbers(graph.types, both)
    relations = graph.manifest.get("relations", [])
    for source, target in np.unique(kinds, axis=0).tolist():
        if source == target or [names[target], names[source]] not in relations:
            own = both[(kinds == [source, target]).all(1)]
            yield _Question(own[:, 0], own[:, 1], graph.range_of(names[target]), source == target)


def _taken(rows: Rows, nodes: np.ndarray, unit: bool) -> Tensor:
    distinct, places = np.unique(nodes, return_inverse=True)
    return (unit_rows(rows(distinct)) if unit else rows(distinct))[places]


@dataclass(frozen=True)
class LinkPrediction:
    """Scores any ranker on one graph's held-out edges."""

    graph: Graph  # with all its edges, so that none, held out or not, is ever taken for a negative
    valid: np.ndarray  # pairs of nodes, in random order
    test: np.ndarray
    count: int  # the length of a list
    whole_test: bool = False  # whether to ask for every node that has a test edge, as far as that is affordable

    def _sampled(self, ranker: Ranker, asked: _Question) -> Tensor:
        """Each pair's AUC and reciprocal rank against a sample of the candidates."""
        start, stop = asked.span
        unit = asked.within and ranker.by_cosine
        first = torch.arange(min(NEGATIVES, stop - start), dtype=torch.int32)
        candidates = start + np.sort(cpu.permute(first, stop - start, Key.of(0).child("negatives")).long().numpy())
        sources = asked.sources[: 2 * MOST_PAIRS]
        targets = asked.targets[: 2 * MOST_PAIRS]
        nodes, rows = np.unique(sources, return_inverse=True)
        kept = np.isin(asked.sources, nodes)
        held = np.searchsorted(nodes, asked.sources[kept]), asked.targets[kept]
        usable = nodes[:, None] != candidates
        for places, linked in (links_of(self.graph, nodes), held):
            among = np.isin(linked, candidates)
            usable[places[among], np.searchsorted(candidates, linked[among])] = False
        queries = _taken(ranker.asking, sources, unit)
        true, others = (_taken(ranker.rows, nodes, unit) for nodes in (targets, candidates))
        return ranking_scores((queries * true).sum(1), queries @ others.T, torch.from_numpy(usable[rows]))

    def _listed(self, ranker: Ranker, asked: _Question, most: int) -> np.ndarray:
        """Each query's recall and NDCG against all the candidates that it is not known to be linked to."""
        most = min(most, max(MOST_SCORES // (asked.span[1] - asked.span[0]), LEAST_QUERIES))
        nodes = np.sort(np.random.default_rng(0).permutation(np.unique(asked.sources))[:most])
        kept = np.isin(asked.sources, nodes)
        wanted = np.searchsorted(nodes, asked.sources[kept]) << 32 | asked.targets[kept]
        places, linked = links_of(self.graph, nodes)
        known = ~np.isin(places << 32 | linked, wanted)
        unit = asked.within and ranker.by_cosine
        barred = with_selves(nodes, (places[known], linked[known]))
        ranking = Ranking(_taken(ranker.asking, nodes, unit), self.count, barred, ranker.device)
        for first, rows in ranker.blocks(asked.span):
            ranking.offer(first, unit_rows(rows) if unit else rows)
        scores, found = (torch.cat(each, 1) for each in zip(*ranker.workers.all_gather(ranking.result()), strict=True))
        lists = best_of(scores, found, self.count)[1].numpy()
        return list_scores(np.isin(np.arange(len(nodes))[:, None] << 32 | lists, wanted), np.bincount(wanted >> 32))

    @cached_property
    def _asked(self) -> dict[str, list[_Question]]:
        return {part: list(_questions(self.graph, getattr(self, part))) for part in ("valid", "test")}

    def _part(self, ranker: Ranker, part: str, most: int) -> tuple[dict[str, float] | None, np.ndarray]:
        """The scores, and each query's recall. Several kinds of edge share the queries in proportion."""
        questions = self._asked[part]
        total = sum(len(each.sources) for each in self._asked[part])
        if not total or not len(sampled := torch.cat([self._sampled(ranker, each) for each in questions])):
            return None, np.empty(0)
        listed = np.concatenate(
            [self._listed(ranker, each, -(-most * len(each.sources) // total)) for each in questions]
        )
        means = *sampled.mean(0).tolist(), *listed.mean(0).tolist()
        return dict(zip(("auc", "mrr", "recall", "ndcg"), means, strict=True)), listed[:, 0]

    def _chance(self) -> float | None:
        """About the recall of random lists on the test edges."""
        recalls = [np.empty(0)]
        for asked in self._asked["test"]:
            nodes, wanted = np.unique(asked.sources, return_counts=True)
            candidates = asked.span[1] - asked.span[0] - asked.within - self.graph.degrees(nodes) + wanted
            recalls.append(self.count / np.maximum(candidates, self.count))
        joined = np.concatenate(recalls)
        return float(joined.mean()) if len(joined) else None

    def each_auc(self, ranker: Ranker) -> np.ndarray:
        """The AUC of each test pair."""
        return np.concatenate([self._sampled(ranker, each)[:, 0].numpy() for each in self._asked["test"]])

    def each_ndcg(self, ranker: Ranker) -> np.ndarray:
        """The NDCG of each test query."""
        return np.concatenate([self._listed(ranker, each, TEST_QUERIES)[:, 1] for each in self._asked["test"]])

    def __call__(self, ranker: Ranker, to_beat: float = -1) -> dict[str, Any]:
        """Score a ranker. The test edges are scored only if the validation recall is above `to_beat`."""
        valid = self._part(ranker, "valid", VALID_QUERIES)[0]
        if valid and valid["recall"] <= to_beat:
            return {"valid": valid}
        test, recalls = self._part(ranker, "test", 2**16 if self.whole_test else TEST_QUERIES)
        repeated = replicates(lambda kept: float(recalls[kept].mean()), np.zeros(len(recalls)))
        evidence = {"replicates": repeated, "chance": self._chance()}
        return {"valid": valid, "test": test, "queries": len(recalls), **evidence}
