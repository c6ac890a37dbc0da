"""The probe's scores for the nodes' labels, on a split, or on the folds of a cross-validation."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from scalegcl.base.parallel import spans
from scalegcl.base.progress import quiet, track
from scalegcl.evaluation.fairness import fairness
from scalegcl.evaluation.probe import CHUNK_ROWS, FINE, MANY_ROWS, PENALTIES, Mapper, Probe, threads_by_chunk
from scalegcl.evaluation.scores import precision_recall
from scalegcl.evaluation.tasks import Answers, Classes, Task, task_of
from scalegcl.graph.splits import Split
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Rows
from scalegcl.machine.allocator import reusing_memory
from scalegcl.machine.device import HOST

VALUES_AT_ONCE = 2**23
LARGE = 2**19  # training values
WORTHWHILE = 0.001  # a gain in the score
QUICK_NODES = MANY_ROWS
ROUGH_PENALTIES = (1.0,)
MOST_SAMPLED = 2**15


def _union(*sets: np.ndarray) -> np.ndarray:
    """The distinct nodes of several sets, in ascending order. np.unique takes ten times as long."""
    members = np.sort(np.concatenate(sets))
    return members[np.diff(members, prepend=-1) > 0]


def _sample(nodes: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(nodes)[:count])


def _sample_with_every_class(truth: np.ndarray) -> np.ndarray:
    """The positions of the training nodes on which a penalty is chosen."""
    count = min(max(MANY_ROWS, len(truth) // 8), MOST_SAMPLED)
    if truth.ndim > 1:
        firsts = truth.argmax(0)
    elif truth.dtype.kind == "f":
        firsts = np.empty(0, np.int64)
    else:
        firsts = np.unique(truth, return_index=True)[1]
    return _union(_sample(np.arange(len(truth)), count), firsts)


@dataclass(frozen=True)
class Classification:
    """Scores any embedding on one graph's labels, with the same split and probe."""

    graph: Graph
    folds: list[Split]  # one, unless it is cross-validated
    tail_threshold: int
    device: torch.device
    is_rough: bool = False  # whether its scores are only compared with each other

    @cached_property
    def task(self) -> Task:
        """The kind of labels, as the training and validation nodes show it."""
        seen = _union(*(nodes for fold in self.folds for nodes in (fold.train, fold.valid)))
        return task_of(self.graph.truth(seen), self.graph.shape.classes, "ogb" in self.graph.manifest["notes"])

    @cached_property
    def tested(self) -> np.ndarray:
        """The test nodes of all the folds."""
        return np.concatenate([fold.test for fold in self.folds])

    @cached_property
    def nodes(self) -> np.ndarray:
        """All the nodes whose rows it asks for."""
        fold = self.folds[0]
        return _union(fold.train, fold.valid, fold.test)

    def _answers(self, probe: Probe, learnt: Task, nodes: np.ndarray, rows: torch.Tensor) -> Answers:
        return learnt.answers(self.graph.truth(nodes), probe.of_all(rows, learnt.width))

    def _fit(self, rows: Rows, fold: Split, unit: bool, each: Mapper = map) -> tuple[Probe, Answers]:
        """A probe, and its answers for the validation nodes, which choose its penalty."""
        truth = self.graph.truth(fold.train)
        learnt = self.task.as_learnt_from(truth)
        sampled = _sample_with_every_class(truth)
        problem = self.task.problem(rows(fold.train[sampled]).to(self.device), truth[sampled], unit, each)
        if len(sampled) >= MANY_ROWS:
            choosing = _sample(fold.valid, QUICK_NODES)
        else:
            choosing = fold.valid
        valid = rows(choosing)

        def score(probe: Probe) -> float:
            return self.task.measure(self.task.tuned_by, self._answers(probe, learnt, choosing, valid)) or 0

        if problem.x.numel() > LARGE:
            least_gain = WORTHWHILE
        else:
            least_gain = -1
        probe = problem.best(score, least_gain, ROUGH_PENALTIES if self.is_rough else PENALTIES)
        if self.is_rough or len(sampled) < MANY_ROWS:
            return probe, self._answers(probe, learnt, choosing, valid)
        train = problem.centred(rows(fold.train).to(self.device))
        if self.device == HOST:
            size = CHUNK_ROWS
        else:
            size = len(train) // 8 + 1
        chunks = list(zip(train.split(size), torch.tensor(truth).to(self.device).split(size), strict=True))
        with quiet():
            probe = problem.on_all(lambda: chunks, len(train), probe, FINE)
        return probe, self._answers(probe, learnt, fold.valid, rows(fold.valid))

    def quick(self) -> "Classification | None":
        """The same on a sample of the nodes, to choose among embeddings, if that is much cheaper."""
        if len(self.folds[0].train) <= 2 * QUICK_NODES:
            return None
        folds = [
            replace(fold, train=_sample(fold.train, QUICK_NODES), valid=_sample(fold.valid, QUICK_NODES))
            for fold in self.folds
        ]
        return replace(self, folds=folds, is_rough=True)

    def __call__(self, rows: Rows, to_beat: float = -1, unit: bool = True) -> dict[str, Any]:
        """Fit the probe and score it. The test nodes are scored only if the validation score is above `to_beat`."""
        has_chunks = self.device == HOST and len(self.folds[0].train) >= MANY_ROWS
        with reusing_memory(), threads_by_chunk() if has_chunks else nullcontext(map) as each:
            return self._scores(rows, to_beat, unit, each)

    def _scores(self, rows: Rows, to_beat: float, unit: bool, each: Mapper) -> dict[str, Any]:
        fits = []
        with track("Fitting the probe", len(self.folds), "splits") as meter:
            for fold in self.folds:
                fits.append(self._fit(rows, fold, unit, each))
                meter.advance()
        scores: dict[str, Any] = {"valid": self.task.scores(Answers.joined([answers for _, answers in fits]))}
        if to_beat > -1 and (scores["valid"][self.task.score] or 0) <= to_beat:  # R² has no floor.
            return scores
        size = max(1, VALUES_AT_ONCE // max(*fits[0][0].weight.shape))
        parts = []
        for (probe, _), fold in zip(fits, self.folds, strict=True):
            chunks = (fold.test[start:stop] for start, stop in spans(len(fold.test), size))
            learnt = self.task.as_learnt_from(self.graph.truth(fold.train))
            parts += [self._answers(probe, learnt, nodes, rows(nodes)) for nodes in chunks]
        test = Answers.joined(parts)
        penalties = sorted(probe.penalty for probe, _ in fits)
        scores["test"] = self.task.scores(test)
        scores["probe"] = {"penalty": penalties[len(fits) // 2], "converged": all(fit[0].converged for fit in fits)}
        if isinstance(self.task, Classes):
            scores |= self._of_classes(self.task, test, scores["test"])
        return scores | self.task.evidence(test)

    def _of_classes(self, task: Classes, test: Answers, found: dict[str, Any]) -> dict[str, Any]:
        by_degree = fairness(self.graph.degrees(self.tested), test.correct, self.tail_threshold)
        by_degree["micro_f1"] = found.get("micro_f1", by_degree["micro_f1"])
        scores: dict[str, Any] = {"fairness": by_degree}
        if task.is_binary or task.has_rare_class:
            scores["precision_recall"] = precision_recall(test.truth == task.positive, test.odds)
        return scores
