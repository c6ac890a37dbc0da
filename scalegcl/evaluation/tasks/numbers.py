"""Each node has a number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from scalegcl.evaluation.probe import Mapper, Problem
from scalegcl.evaluation.ridge import LeastSquares
from scalegcl.evaluation.tasks.base import Answers, Task


@dataclass(frozen=True)
class Numbers(Task):
    """Least squares. A model's output is in standard deviations from the mean."""

    name = "number"

    mean: float
    deviation: float

    @property
    def width(self) -> int:
        return 1

    @property
    def varies(self) -> bool:
        return self.deviation > 1e-12 * abs(self.mean)

    @property
    def score(self) -> str:
        return "r2"

    @property
    def score_names(self) -> list[str]:
        return ["r2", "mae"]

    @property
    def usual(self) -> Tensor:
        return torch.zeros(1)

    def strata(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def encoded(self, truth: np.ndarray) -> np.ndarray:
        return ((truth[:, None] - self.mean) / self.deviation).astype(np.float32)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs

    def link(self, expected: Tensor) -> Tensor:
        return expected

    def curvature(self, expected: Tensor) -> Tensor:
        return torch.ones_like(expected)

    def loss(self, truth: np.ndarray, outputs: Tensor) -> float:
        return float((outputs.double() - torch.from_numpy(self.encoded(truth))).square().sum() / 2)

    def problem(self, rows: Tensor, truth: np.ndarray, unit: bool = True, each: Mapper = map) -> Problem:
        return LeastSquares(rows, torch.tensor(truth), unit, self.mean, self.deviation)

    def _values(self, outputs: Tensor) -> np.ndarray:
        return self.mean + self.deviation * outputs[:, 0].double().numpy()

    def answers(self, truth: np.ndarray, outputs: Tensor) -> Answers:
        values = self._values(outputs)
        return Answers(truth, predicted=values, best=values, even=values, odds=values)

    def written(self, truth: np.ndarray, outputs: Tensor, threshold: float | None) -> Answers:
        return self.answers(truth, outputs)

    def columns(self, outputs: Tensor, names: Sequence[str], threshold: float | None) -> dict[str, pa.Array]:
        return {"prediction": pa.array(self._values(outputs))}

    def departure(self, outputs: Tensor) -> np.ndarray:
        return outputs.sign().numpy()

    def measure(self, name: str, answers: Answers) -> float | None:
        errors = answers.predicted - answers.truth
        if name == "mae":
            return float(np.abs(errors).mean())
        variance = answers.truth.var()
        if not variance:
            return None
        return float(1 - np.mean(errors**2) / variance)
