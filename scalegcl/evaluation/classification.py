"""Node classification: the probe's scores on a split, or on the folds of a cross-validation."""

import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.evaluation.fairness import fairness
from scalegcl.evaluation.probe import Probe, Problem
from scalegcl.evaluation.tasks import Answers, Task, precision_recall
from scalegcl.graph.splits import Split
from scalegcl.graph.store import Graph
from scalegcl.inference.embedding import Rows

VALUES_AT_ONCE = 2**23
LARGE, WORTHWHILE = 2**19, 0.001  # training values; a gain in the score
QUICK_NODES = 2**13


def ogb_accuracy(name: str, truth: np.ndarray, predicted: np.ndarray) -> float:
    # Importing ogb starts an online version check unless this module is missing.
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]
    from ogb.nodeproppred import Evaluator

    return float(Evaluator(name).eval({"y_true": truth[:, None], "y_pred": predicted[:, None]})["acc"])


@dataclass(frozen=True)
class Classification:
    graph: Graph
    folds: list[Split]  # one, unless it is cross-validated
    tail_threshold: int
    device: torch.device

    @cached_property
    def task(self) -> Task:
        seen = np.unique(np.concatenate([nodes for fold in self.folds for nodes in (fold.train, fold.valid)]))
        return Task.of(self.graph.truth(seen), self.graph.shape.classes, "ogb" in self.graph.manifest["notes"])

    @cached_property
    def tested(self) -> np.ndarray:
        return np.concatenate([fold.test for fold in self.folds])

    def _answers(self, probe: Probe, nodes: np.ndarray, rows: torch.Tensor) -> Answers:
        return self.task.answers(self.graph.truth(nodes), probe.of_all(rows, self.graph.shape.classes))

    def _fit(self, rows: Rows, fold: Split, unit: bool) -> tuple[Probe, Answers]:
        """The validation nodes choose the penalty."""
        problem = Problem(rows(fold.train).to(self.device), torch.tensor(self.graph.truth(fold.train)), unit)
        valid = rows(fold.valid)

        def score(probe: Probe) -> float:
            return self.task.measure(self.task.tuned_by, self._answers(probe, fold.valid, valid)) or 0

        probe = problem.best(score, WORTHWHILE if problem.x.numel() > LARGE else -1)
        return probe, self._answers(probe, fold.valid, valid)

    def quick(self) -> "Classification | None":
        """The same on a sample of the nodes, to choose among embeddings, if that is much cheaper."""

        def some(nodes: np.ndarray) -> np.ndarray:
            return np.sort(np.random.default_rng(0).permutation(nodes)[:QUICK_NODES])

        if len(self.folds[0].train) <= 2 * QUICK_NODES:
            return None
        return replace(
            self, folds=[replace(fold, train=some(fold.train), valid=some(fold.valid)) for fold in self.folds]
        )

    def _scores(self, answers: Answers) -> dict[str, float | None]:
        scores = self.task.scores(answers)
        if name := self.graph.manifest["notes"].get("ogb"):
            scores["accuracy"] = ogb_accuracy(name, answers.truth, answers.predicted)
        return scores

    def __call__(self, rows: Rows, to_beat: float = -1, unit: bool = True) -> dict[str, Any]:
        """The test nodes are scored only if the validation nodes' score is above `to_beat`."""
        fits = []
        with track("Fitting the probe", len(self.folds), "splits") as meter:
            for fold in self.folds:
                fits.append(self._fit(rows, fold, unit))
                meter.advance()
        scores: dict[str, Any] = {"valid": self._scores(Answers.joined([answers for _, answers in fits]))}
        if (scores["valid"][self.task.score] or 0) <= to_beat:
            return scores
        size, parts = max(1, VALUES_AT_ONCE // max(*fits[0][0].weight.shape)), []
        for (probe, _), fold in zip(fits, self.folds, strict=True):
            chunks = (fold.test[start:stop] for start, stop in spans(len(fold.test), size))
            parts += [self._answers(probe, nodes, rows(nodes)) for nodes in chunks]
        test, penalties = Answers.joined(parts), sorted(probe.penalty for probe, _ in fits)
        scores["test"] = self._scores(test)
        scores["probe"] = {"penalty": penalties[len(fits) // 2], "converged": all(fit[0].converged for fit in fits)}
        scores["fairness"] = fairness(self.graph.degrees(self.tested), test.correct, self.tail_threshold)
        scores["fairness"]["micro_f1"] = scores["test"].get("micro_f1", scores["fairness"]["micro_f1"])
        if self.task.is_binary or self.task.has_rare_class:
            scores["precision_recall"] = precision_recall(test.truth == self.task.rarest, test.odds)
        return scores | self.task.evidence(test)
