"""What every task declares: its loss, its linear model, its scores, and its columns in a file of predictions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl.base.parallel import spans
from scalegcl.evaluation.intervals import replicates
from scalegcl.evaluation.probe import Mapper, Problem
from scalegcl.evaluation.verdict import LEAST_TESTED


@dataclass(frozen=True)
class Answers:
    """What a model said of some nodes."""

    truth: np.ndarray
    predicted: np.ndarray
    best: np.ndarray  # the likeliest class
    even: np.ndarray  # the class that balanced accuracy goes by
    odds: np.ndarray  # the log odds of the class that is looked for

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
class Task(ABC):
    """A kind of label. A model's *outputs* for a node are a logit for each class, or one standardised number."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of outputs."""

    @property
    @abstractmethod
    def varies(self) -> bool:
        """Whether the labels differ, so that there is something to learn."""

    @property
    def is_binary(self) -> bool:
        """Whether each node has one of two classes."""
        return False

    @property
    def has_rare_class(self) -> bool:
        """Whether the classes are so uneven that accuracy would flatter."""
        return False

    @property
    def takes_threshold(self) -> bool:
        """Whether a prediction is a probability that is held to a cut-off."""
        return False

    @property
    @abstractmethod
    def score(self) -> str:
        """The name of the score that a verdict goes by."""

    @property
    def tuned_by(self) -> str:
        """The name of the score that chooses the probe's penalty."""
        return self.score

    @property
    @abstractmethod
    def score_names(self) -> list[str]:
        """The scores that suit the task."""

    @property
    @abstractmethod
    def usual(self) -> Tensor:
        """The outputs of a model that knows nothing of the node."""

    def as_learnt_from(self, truth: np.ndarray) -> "Task":
        """The task as a model saw it that had only these labels."""
        return self

    @abstractmethod
    def strata(self, truth: np.ndarray) -> np.ndarray:
        """A value for each node, by which folds are made alike."""

    @abstractmethod
    def encoded(self, truth: np.ndarray) -> np.ndarray:
        """The labels as a matrix with a column for each output."""

    @abstractmethod
    def expected(self, outputs: Tensor) -> Tensor:
        """The mean of `encoded` that these outputs stand for. Less `encoded`, it is the loss's gradient."""

    @abstractmethod
    def link(self, expected: Tensor) -> Tensor:
        """The inverse of `expected`."""

    @abstractmethod
    def curvature(self, expected: Tensor) -> Tensor:
        """The loss's second derivative for each output."""

    @abstractmethod
    def loss(self, truth: np.ndarray, outputs: Tensor) -> float:
        """The summed log loss."""

    def problem(self, rows: Tensor, truth: np.ndarray, unit: bool = True, each: Mapper = map) -> Problem:
        """The linear model to fit to these rows, which it overwrites."""
        return Problem(rows, torch.tensor(truth), unit, each)

    @abstractmethod
    def answers(self, truth: np.ndarray, outputs: Tensor) -> Answers:
        """The answers by which embeddings are compared, as the field's papers do."""

    @abstractmethod
    def written(self, truth: np.ndarray, outputs: Tensor, threshold: float | None) -> Answers:
        """The answers that `columns` writes."""

    @abstractmethod
    def columns(self, outputs: Tensor, names: Sequence[str], threshold: float | None) -> dict[str, pa.Array]:
        """The columns of a file of predictions. `names` are the classes'."""

    @abstractmethod
    def departure(self, outputs: Tensor) -> np.ndarray:
        """For each node, the weights of its outputs whose sum a reason must raise."""

    @abstractmethod
    def measure(self, name: str, answers: Answers) -> float | None:
        """One score, by its name."""

    def scores(self, answers: Answers) -> dict[str, float | None]:
        """Every score that suits the task."""
        return {name: self.measure(name, answers) for name in self.score_names}

    def is_enough(self, truth: np.ndarray) -> bool:
        """Whether a score on these labels says anything."""
        return len(truth) >= LEAST_TESTED

    def evidence(self, answers: Answers) -> dict[str, Any]:
        """What a verdict needs beside the score: its replicates, and its value for always giving the same answer."""
        parts = (answers.truth[start:stop] for start, stop in spans(len(answers.truth), 2**16))
        blind = Answers.joined([self.answers(part, self.usual.expand(len(part), -1)) for part in parts])
        repeated = replicates(lambda kept: self.measure(self.score, answers[kept]), self.strata(answers.truth))
        return {"chance": self.measure(self.score, blind), "replicates": repeated}

    def description(self) -> dict[str, Any]:
        """The task as JSON."""
        return {"name": self.name} | {each.name: np.asarray(getattr(self, each.name)).tolist() for each in fields(self)}
