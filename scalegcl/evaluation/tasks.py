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
    """Of classes, or of a flag for each class."""
    if truth.ndim > 1:
        hits, seen = (truth & predicted).sum(0), truth.sum(0) + predicted.sum(0)
    else:
        size = max(truth.max(), predicted.max()) + 1
        hits = np.bincount(truth[truth == predicted], minlength=size)
        seen = np.bincount(truth, minlength=size) + np.bincount(predicted, minlength=size)
    return float(np.mean(2 * hits[seen > 0] / seen[seen > 0]))


def balanced_accuracy(truth: np.ndarray, predicted: np.ndarray) -> float:
    counts = np.bincount(truth)
    return float(np.mean(np.bincount(truth, truth == predicted)[counts > 0] / counts[counts > 0]))


def _found_so_far(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives, and the others, that score at least each distinct value, from the highest down."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = positive[order].cumsum()[ends]
    return hits, ends + 1 - hits


def auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    hits, misses = _found_so_far(positive, scores)
    area = np.trapezoid(np.append(0.0, hits), np.append(0, misses))
    return float(area / hits[-1] / misses[-1]) if hits[-1] and misses[-1] else None


def average_precision(positive: np.ndarray, scores: np.ndarray) -> float | None:
    hits, misses = _found_so_far(positive, scores)
    return float(np.diff(hits, prepend=0) @ (hits / (hits + misses)) / hits[-1]) if hits[-1] else None


def precision_recall(positive: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    """(recall, precision), where recall first reaches each of some even steps."""
    hits, misses = _found_so_far(positive, scores)
    places = np.unique(np.searchsorted(hits, np.linspace(0, hits[-1], CURVE_POINTS + 1)[1:]))
    return np.stack([hits / hits[-1], hits / (hits + misses)], 1)[places].round(4).tolist() if hits[-1] else []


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
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def correct(self) -> np.ndarray:
        return self.truth[np.arange(len(self.best)), self.best] if self.truth.ndim > 1 else self.truth == self.best


@dataclass(frozen=True)
class Task:
    counts: np.ndarray  # of each class, among the nodes that a classifier may learn from
    several: bool = False  # labels a node
    official: bool = False  # whether the graph's makers score it by accuracy

    @classmethod
    def of(cls, truth: np.ndarray, classes: int, official: bool = False) -> Self:
        return cls(truth.sum(0) if truth.ndim > 1 else np.bincount(truth, minlength=classes), truth.ndim > 1, official)

    @cached_property
    def present(self) -> np.ndarray:
        return np.flatnonzero(self.counts)

    @cached_property
    def rarest(self) -> int:
        """Of equally rare ones, the last: 1 before 0, and true before false."""
        return int(min(self.present[::-1], key=lambda label: self.counts[label]))

    @property
    def is_binary(self) -> bool:
        return not self.several and len(self.present) == 2

    @property
    def has_rare_class(self) -> bool:
        shares = self.counts[self.present] / self.counts.sum()
        return not (self.several or self.official) and (shares.max() > DOMINANT or shares.min() < RARE / len(shares))

    @property
    def score(self) -> str:
        """The one that a verdict goes by."""
        plain = "balanced_accuracy" if self.has_rare_class else "accuracy"
        return "micro_f1" if self.several else "auc" if self.is_binary and not self.official else plain

    @property
    def tuned_by(self) -> str:
        """The one that chooses a penalty. A few nodes of a rare class would make that a matter of luck."""
        dominated = self.counts.max() > DOMINANT * self.counts.sum()
        return "accuracy" if self.score == "balanced_accuracy" and not dominated else self.score

    def answers(self, truth: np.ndarray, logits: Tensor) -> Answers:
        values = logits.numpy()
        odds = values[:, self.rarest] - logits[:, self.present[self.present != self.rarest]].logsumexp(1).numpy()
        best, even = values.argmax(1), (values - np.log(self.counts.clip(1), dtype=np.float32)).argmax(1)
        predicted = (-values).argsort(1, "stable").argsort(1) < truth.sum(1, keepdims=True) if self.several else best
        return Answers(truth, predicted, best, even, odds)

    def measure(self, name: str, answers: Answers) -> float | None:
        truth, predicted = answers.truth, answers.predicted
        if name in ("auc", "average_precision"):
            return (auc if name == "auc" else average_precision)(truth == self.rarest, answers.odds)
        if name == "micro_f1":
            return float(2 * (truth & predicted).sum() / (truth.sum() + predicted.sum()))
        if name == "balanced_accuracy":
            return balanced_accuracy(truth, answers.even)
        return macro_f1(truth, predicted) if name == "macro_f1" else float(answers.correct.mean())

    def scores(self, answers: Answers) -> dict[str, float | None]:
        names = ["accuracy", "macro_f1", "micro_f1" if self.several else "balanced_accuracy"]
        return {name: self.measure(name, answers) for name in names + ["auc", "average_precision"] * self.is_binary}

    def evidence(self, answers: Answers) -> dict[str, Any]:
        """What a verdict needs beside the score: its replicates, and its value for always giving the same answer."""

        usual = torch.from_numpy(np.log(self.counts + 1e-9)).float().expand(len(answers.truth), -1)
        parts = zip(np.split(answers.truth, range(2**16, len(usual), 2**16)), usual.split(2**16), strict=True)
        blind = Answers.joined([self.answers(*part) for part in parts])
        strata = answers.truth.argmax(1) if self.several else answers.truth
        repeated = replicates(lambda kept: self.measure(self.score, answers[kept]), strata)
        return {"chance": self.measure(self.score, blind), "replicates": repeated}
