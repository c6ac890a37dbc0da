"""Each node may have several classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from torch import Tensor

from scalegcl.evaluation.tasks.base import Answers
from scalegcl.evaluation.tasks.classes import Classes, class_values, probability_columns


@dataclass(frozen=True)
class SeveralLabels(Classes):
    """One yes or no for each class. The labels are a matrix of flags."""

    name = "several labels"

    @property
    def is_binary(self) -> bool:
        return False

    @property
    def has_rare_class(self) -> bool:
        return False

    @property
    def takes_threshold(self) -> bool:
        return True

    @property
    def score(self) -> str:
        return "micro_f1"

    @property
    def score_names(self) -> list[str]:
        return ["accuracy", "macro_f1", "micro_f1"]

    def as_learnt_from(self, truth: np.ndarray) -> "SeveralLabels":
        return self

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return truth.argmax(1)

    def encoded(self, truth: np.ndarray) -> np.ndarray:
        return truth.astype(np.float32)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def link(self, expected: Tensor) -> Tensor:
        return expected.logit(1e-6)

    def answers(self, truth: np.ndarray, outputs: Tensor) -> Answers:
        """A node with k labels gets its k likeliest."""
        ranks = (-outputs.numpy()).argsort(1, "stable").argsort(1)
        return replace(super().answers(truth, outputs), predicted=ranks < truth.sum(1, keepdims=True))

    def _chosen(self, shares: np.ndarray, threshold: float | None) -> np.ndarray:
        chosen = shares >= (0.5 if threshold is None else threshold)
        chosen[np.arange(len(shares)), shares.argmax(1)] = True
        return chosen

    def written(self, truth: np.ndarray, outputs: Tensor, threshold: float | None) -> Answers:
        return replace(self.answers(truth, outputs), predicted=self._chosen(self.expected(outputs).numpy(), threshold))

    def columns(self, outputs: Tensor, names: Sequence[str], threshold: float | None) -> dict[str, pa.Array]:
        shares = self.expected(outputs).numpy()
        chosen = self._chosen(shares, threshold)
        offsets = pa.array(np.append(0, chosen.sum(1).cumsum()), pa.int32())
        columns = {
            "prediction": pa.ListArray.from_arrays(offsets, class_values(names).take(chosen.nonzero()[1])),
            "probability": pa.ListArray.from_arrays(offsets, pa.array(shares[chosen])),
        }
        return columns | probability_columns(shares, names)

    def departure(self, outputs: Tensor) -> np.ndarray:
        return super().encoded(outputs.argmax(1).numpy())

    def measure(self, name: str, answers: Answers) -> float | None:
        if name != "micro_f1":
            return super().measure(name, answers)
        hits = (answers.truth & answers.predicted).sum()
        return float(2 * hits / (answers.truth.sum() + answers.predicted.sum()))
