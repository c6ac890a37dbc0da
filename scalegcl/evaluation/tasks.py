"""What kind of labels there are, and the scores that fit them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from scalegcl.evaluation.intervals import replicates

CURVE_POINTS = 50
DOMINANT = 2 / 3  # Always answering a class with this share would look like skill.
RARE = 1 / 5  # of an even share


def macro_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean of the classes' F1 scores. The arguments hold classes, or a flag for each class."""
    if truth.ndim > 1:
        hits = (truth & predicted).sum(0)
        seen = truth.sum(0) + predicted.sum(0)
    else:
        size = max(truth.max(), predicted.max()) + 1
        hits = np.bincount(truth[truth == predicted], minlength=size)
        seen = np.bincount(truth, minlength=size) + np.bincount(predicted, minlength=size)
    return float(np.mean(2 * hits[seen > 0] / seen[seen > 0]))


def balanced_accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    """The mean of the classes' recalls."""
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, truth == predicted)[counts > 0] / counts[counts > 0]))


def _found_so_far(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives, and the others, that score at least each distinct value, from the highest down."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = positive[order].cumsum()[ends]
    return hits, ends + 1 - hits


def auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The chance that a positive scores above a negative, if there are both."""
    hits, misses = _found_so_far(positive, scores)
    area = np.trapezoid(np.append(0.0, hits), np.append(0, misses))
    if hits[-1] and misses[-1]:
        return float(area / hits[-1] / misses[-1])
    return None


def average_precision(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The area under the precision-recall curve, if there are positives."""
    hits, misses = _found_so_far(positive, scores)
    if hits[-1]:
        return float(np.diff(hits, prepend=0) @ (hits / (hits + misses)) / hits[-1])
    return None


def precision_recall(positive: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    """(recall, precision), where recall first reaches each of some even steps."""
    hits, misses = _found_so_far(positive, scores)
    places = np.unique(np.searchsorted(hits, np.linspace(0, hits[-1], CURVE_POINTS + 1)[1:]))
    if hits[-1]:
        return np.stack([hits / hits[-1], hits / (hits + misses)], 1)[places].round(4).tolist()
    return []


@dataclass(frozen=True)
class Answers:
    """What a classifier said of some nodes."""

    truth: np.ndarray
    predicted: np.ndarray  # With several labels a node, a node with k of them gets its k likeliest.
    best: np.ndarray  # the likeliest class
    even: np.ndarray  # that, if all classes were equally common
    odds: np.ndarray  # the log odds of the rarest class

    def __getitem__(self, kept: np.ndarray) -> "Answers":
        return Answers(*(each[kept] for each in vars(self).values()))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Several sets of answers as one."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def correct(self) -> np.ndarray:
        """Whether each node has its likeliest class."""
        if self.truth.ndim > 1:
            return self.truth[np.arange(len(self.best)), self.best]
        return self.truth == self.best


@dataclass(frozen=True)
class Task:
    """A classification task, which knows the scores that suit its labels."""

    counts: np.ndarray  # of each class, among the nodes that a classifier may learn from
    several: bool = False  # labels a node
    official: bool = False  # whether the graph's makers score it by accuracy

    @classmethod
    def of(cls, truth: np.ndarray, classes: int, official: bool = False) -> Self:
        """The task that these labels pose."""
        return cls(truth.sum(0) if truth.ndim > 1 else np.bincount(truth, minlength=classes), truth.ndim > 1, official)

    @cached_property
    def present(self) -> np.ndarray:
        """The classes that have any node."""
        return np.flatnonzero(self.counts)

    @cached_property
    def rarest(self) -> int:
        """The rarest class. Of equally rare ones it is the last: 1 before 0, and true before false."""
        return int(min(self.present[::-1], key=lambda label: self.counts[label]))

    @property
    def is_binary(self) -> bool:
        """Whether each node has one of two classes."""
        return not self.several and len(self.present) == 2

    @property
    def has_rare_class(self) -> bool:
        """Whether the classes are so uneven that accuracy would flatter."""
        shares = self.counts[self.present] / self.counts.sum()
        return not (self.several or self.official) and (shares.max() > DOMINANT or shares.min() < RARE / len(shares))

    @property
    def score(self) -> str:
        """The name of the score that a verdict goes by."""
        if self.has_rare_class:
            plain = "balanced_accuracy"
        else:
            plain = "accuracy"
        if self.several:
            return "micro_f1"
        if self.is_binary and not self.official:
            return "auc"
        return plain

    @property
    def tuned_by(self) -> str:
        """The name of the score that chooses a penalty. A few nodes of a rare class must not decide that."""
        dominated = self.counts.max() > DOMINANT * self.counts.sum()
        if self.score == "balanced_accuracy" and not dominated:
            return "accuracy"
        return self.score

    def answers(self, truth: np.ndarray, logits: Tensor) -> Answers:
        """Turn logits into the predictions that the scores need."""
        values = logits.numpy()
        odds = values[:, self.rarest] - logits[:, self.present[self.present != self.rarest]].logsumexp(1).numpy()
        best = values.argmax(1)
        even = (values - np.log(self.counts.clip(1), dtype=np.float32)).argmax(1)
        if self.several:
            predicted = (-values).argsort(1, "stable").argsort(1) < truth.sum(1, keepdims=True)
        else:
            predicted = best
        return Answers(truth, predicted, best, even, odds)

    def measure(self, name: str, answers: Answers) -> float | None:
        """One score, by its name."""
        truth = answers.truth
        predicted = answers.predicted
        if name in ("auc", "average_precision"):
            return (auc if name == "auc" else average_precision)(truth == self.rarest, answers.odds)
        if name == "micro_f1":
            return float(2 * (truth & predicted).sum() / (truth.sum() + predicted.sum()))
        if name == "balanced_accuracy":
            return balanced_accuracy(truth, answers.even)
        if name == "macro_f1":
            return macro_f1(truth, predicted)
        return float(answers.correct.mean())

    def scores(self, answers: Answers) -> dict[str, float | None]:
        """Every score that suits the task."""
        names = ["accuracy", "macro_f1", "micro_f1" if self.several else "balanced_accuracy"]
        return {name: self.measure(name, answers) for name in names + ["auc", "average_precision"] * self.is_binary}

    def evidence(self, answers: Answers) -> dict[str, Any]:
        """What a verdict needs beside the score: its replicates, and its value for always giving the same answer."""

        usual = torch.from_numpy(np.log(self.counts + 1e-9)).float().expand(len(answers.truth), -1)
        parts = zip(np.split(answers.truth, range(2**16, len(usual), 2**16)), usual.split(2**16), strict=True)
        blind = Answers.joined([self.answers(*part) for part in parts])
        if self.several:
            strata = answers.truth.argmax(1)
        else:
            strata = answers.truth
        repeated = replicates(lambda kept: self.measure(self.score, answers[kept]), strata)
        return {"chance": self.measure(self.score, blind), "replicates": repeated}
