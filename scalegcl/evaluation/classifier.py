"""A classifier for all of a graph's nodes. Cross-validation chooses its penalty, and then every label trains it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scalegcl.base.errors import InputError
from scalegcl.base.parallel import spans
from scalegcl.base.progress import track
from scalegcl.base.sizes import require
from scalegcl.evaluation.newton import block_width
from scalegcl.evaluation.probe import PENALTIES, Probe, Problem
from scalegcl.evaluation.tasks import Answers, Task
from scalegcl.evaluation.verdict import LEAST_POSITIVES, LEAST_TESTED, compare_with_baselines
from scalegcl.graph.splits import FOLDS

VALIDATED_ROWS, HELD_ROWS = 2**14, 2**17
LEAST_OF_A_CLASS = 2 * FOLDS
USUAL_PENALTY = 0.1

ByPlace = Callable[[np.ndarray], np.ndarray]  # of some of the labelled nodes, by their places among them


def _sample(count: int, size: int, members: np.ndarray) -> np.ndarray:
    return np.union1d(np.random.default_rng(0).choice(count, min(size, count), replace=False), members)


def _survey(truth: ByPlace, count: int, classes: int) -> tuple[Task, np.ndarray]:
    """The task, and a few members of each class, which a sample must not miss."""
    counts, members = np.zeros(classes, np.int64), []
    for start, stop in spans(count, max(1, 2**22 // classes)):
        known = truth(np.arange(start, stop))
        task = Task.of(known, classes)
        for label in np.flatnonzero((counts < LEAST_OF_A_CLASS) & (task.counts > 0)):
            members.append(
                start + np.flatnonzero(known[:, label] if task.several else known == label)[:LEAST_OF_A_CLASS]
            )
        counts += task.counts
    return replace(task, counts=counts), np.concatenate(members)


def _cross_validated(task: Task, rows: Tensor, truth: np.ndarray) -> tuple[float, dict[str, Any]]:
    order = np.random.default_rng(0).permutation(len(truth))
    order = order[(truth.argmax(1) if task.several else truth)[order].argsort(kind="stable")]
    answers: dict[float, list[Answers]] = {penalty: [] for penalty in PENALTIES}
    with track("Cross-validating", FOLDS, "folds") as meter:
        for tested in (order[fold::FOLDS] for fold in range(FOLDS)):
            rest = np.setdiff1d(order, tested)
            for probe in Problem(rows[rest], torch.from_numpy(truth[rest])).probes(PENALTIES):
                answers[probe.penalty].append(task.answers(truth[tested], probe.of_all(rows[tested], len(task.counts))))
            meter.advance()
    joined = {penalty: Answers.joined(parts) for penalty, parts in answers.items()}
    penalty = max(joined, key=lambda penalty: task.measure(task.tuned_by, joined[penalty]) or 0)
    scores = task.scores(joined[penalty])
    enough = len(truth) >= LEAST_TESTED and (not task.is_binary or task.counts[task.rarest] >= LEAST_POSITIVES)
    verdict = compare_with_baselines(task.score, {"test": scores} | task.evidence(joined[penalty]), {}, enough)
    return penalty, {"nodes": len(truth), "cross_validated": scores, "verdict": verdict}


def fit_classifier(
    vectors: ByPlace, truth: ByPlace, count: int, classes: int, memory: int
) -> tuple[Probe, dict[str, Any] | None]:
    """With its scores in the cross-validation. Rows that do not fit in memory stream past."""
    task, members = _survey(truth, count, classes) if count else (None, np.empty(0))
    if task is None or len(task.present) < 2:
        raise InputError("A classifier needs labels of at least two classes.")

    def rows(places: np.ndarray) -> Tensor:
        return torch.from_numpy(vectors(places)).float()

    width = vectors(members[:1]).shape[1]
    row_bytes, solver = (
        8 * (4 * width + 6 * classes),
        4 * (classes * block_width(width, count, classes) ** 2 + 8 * min(width, count) ** 2),
    )
    require(
        "The classifier", solver + row_bytes * min(count, 2 * width + len(members)), memory, "RAM", "Raise --memory"
    )
    room = min((memory - solver) // row_bytes, HELD_ROWS)

    penalty, scores = USUAL_PENALTY, None
    if count >= 2 * FOLDS:
        some = _sample(count, min(room, VALIDATED_ROWS), members)
        penalty, scores = _cross_validated(task, rows(some), truth(some))
    some = _sample(count, room, members)
    problem = Problem(rows(some), torch.from_numpy(truth(some)))
    if len(some) == count:
        return list(problem.probes(each for each in PENALTIES if each >= penalty))[-1], scores

    def chunks() -> Iterator[tuple[Tensor, Tensor]]:
        for span in spans(count, max(1, min(room // 4, 2**20 // width))):
            yield problem.centred(rows(np.arange(*span))), torch.from_numpy(truth(np.arange(*span)))

    return problem.on_all(chunks, count, next(problem.probes([penalty]))), scores
