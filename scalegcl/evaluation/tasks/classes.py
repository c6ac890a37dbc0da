"""Each node has one class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl.evaluation import newton
from scalegcl.evaluation.scores import auc, average_precision, balanced_accuracy, macro_f1
from scalegcl.evaluation.tasks.base import Answers, Task
from scalegcl.evaluation.verdict import LEAST_POSITIVES

DOMINANT = 2 / 3  # Always answering a class with this share would look like skill.
RARE = 1 / 5  # of an even share
MOST_COLUMNS = 200  # With more classes, only the predicted one's probability is written.


def class_values(names: Sequence[str]) -> pa.Array:
    """The classes' names, as integers if they all are."""
    are_whole = all(name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name for name in names)
    return pa.array(names).cast(pa.int64() if are_whole else pa.string())


def probability_columns(shares: np.ndarray, names: Sequence[str]) -> dict[str, pa.Array]:
    """A column for each class, unless they are very many."""
    if len(names) > MOST_COLUMNS:
        return {}
    return {f"probability_{name}": pa.array(column) for name, column in zip(names, shares.T, strict=True)}


@dataclass(frozen=True)
class Classes(Task):
    """Softmax over the classes."""

    name = "classes"

    counts: np.ndarray  # of each class, among the nodes that a model may learn from
    by_accuracy: bool = False  # whether a verdict goes by that whatever the classes' sizes, as OGB's does
    wanted: int | None = None  # the class that is looked for, if that is not the rarest

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", np.asarray(self.counts))  # JSON gives a list.

    @property
    def width(self) -> int:
        return len(self.counts)

    @cached_property
    def present(self) -> np.ndarray:
        """The classes that have any node."""
        return np.flatnonzero(self.counts)

    @cached_property
    def positive(self) -> int:
        """The class that is looked for. Of equally rare ones it is the last: 1 before 0, and true before false."""
        if self.wanted is not None:
            return self.wanted
        return int(min(self.present[::-1], key=lambda label: self.counts[label]))

    @property
    def varies(self) -> bool:
        return len(self.present) > 1

    @property
    def is_binary(self) -> bool:
        return len(self.present) == 2

    @property
    def takes_threshold(self) -> bool:
        return self.is_binary

    @property
    def has_rare_class(self) -> bool:
        shares = self.counts[self.present] / self.counts.sum()
        return not self.by_accuracy and (shares.max() > DOMINANT or shares.min() < RARE / len(shares))

    @property
    def score(self) -> str:
        if self.is_binary and not self.by_accuracy:
            return "auc"
        if self.has_rare_class:
            return "balanced_accuracy"
        return "accuracy"

    @property
    def tuned_by(self) -> str:
        """A few nodes of a rare class must not decide the penalty."""
        dominated = self.counts.max() > DOMINANT * self.counts.sum()
        if self.score == "balanced_accuracy" and not dominated:
            return "accuracy"
        return self.score

    @property
    def score_names(self) -> list[str]:
        names = ["accuracy", "macro_f1", "balanced_accuracy"]
        if self.is_binary:
            names += ["auc", "average_precision"]
        return names

    @property
    def usual(self) -> Tensor:
        return torch.from_numpy(np.log(self.counts + 1e-9)).float()

    def as_learnt_from(self, truth: np.ndarray) -> "Classes":
        """A model leans toward the classes that were common among its own labels, whatever the others' shares."""
        counts = np.maximum(np.bincount(truth, minlength=self.width), self.counts > 0)
        return replace(self, counts=counts, wanted=self.positive)

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def encoded(self, truth: np.ndarray) -> np.ndarray:
        return (truth[:, None] == np.arange(self.width)).astype(np.float32)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def link(self, expected: Tensor) -> Tensor:
        return expected.log()

    def curvature(self, expected: Tensor) -> Tensor:
        return expected * (1 - expected)

    def loss(self, truth: np.ndarray, outputs: Tensor) -> float:
        return newton.cross_entropy(outputs, torch.from_numpy(truth))

    def answers(self, truth: np.ndarray, outputs: Tensor) -> Answers:
        """Balanced accuracy goes by the class that would be likeliest if all were equally common."""
        values = outputs.numpy()
        others = self.present[self.present != self.positive]
        odds = values[:, self.positive] - outputs[:, others].logsumexp(1).numpy()
        best = values.argmax(1)
        even = (values - np.log(self.counts.clip(1), dtype=np.float32)).argmax(1)
        return Answers(truth, best, best, even, odds)

    def _chosen(self, shares: np.ndarray, threshold: float | None) -> np.ndarray:
        if threshold is None:
            return shares.argmax(1)
        negative = self.present[self.present != self.positive][0]
        return np.where(shares[:, self.positive] >= threshold, self.positive, negative)

    def written(self, truth: np.ndarray, outputs: Tensor, threshold: float | None) -> Answers:
        chosen = self._chosen(self.expected(outputs).numpy(), threshold)
        return replace(self.answers(truth, outputs), predicted=chosen, best=chosen, even=chosen)

    def columns(self, outputs: Tensor, names: Sequence[str], threshold: float | None) -> dict[str, pa.Array]:
        shares = self.expected(outputs).numpy()
        chosen = self._chosen(shares, threshold)
        probability = shares[np.arange(len(shares)), chosen]
        columns = {"prediction": class_values(names).take(chosen), "probability": pa.array(probability)}
        return columns | probability_columns(shares, names)

    def departure(self, outputs: Tensor) -> np.ndarray:
        """Toward the likeliest class. Of two, it is the one that is likelier than usual: 30% is a high risk."""
        if self.is_binary:
            outputs = outputs - self.usual
        return self.encoded(outputs.argmax(1).numpy()) - np.float32(1 / self.width)

    def measure(self, name: str, answers: Answers) -> float | None:
        truth = answers.truth
        if name == "auc":
            return auc(truth == self.positive, answers.odds)
        if name == "average_precision":
            return average_precision(truth == self.positive, answers.odds)
        if name == "balanced_accuracy":
            return balanced_accuracy(truth, answers.even)
        if name == "macro_f1":
            return macro_f1(truth, answers.predicted)
        return float(answers.correct.mean())

    def is_enough(self, truth: np.ndarray) -> bool:
        lacks_positives = (
            self.is_binary and np.bincount(truth, minlength=self.width)[self.present].min() < LEAST_POSITIVES
        )
        return super().is_enough(truth) and not lacks_positives
