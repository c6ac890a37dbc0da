"""Ridge regression, which is the probe for a numeric label."""

import torch
from torch import Tensor

from scalegcl.evaluation import newton
from scalegcl.evaluation.probe import FINEST, Chunks, Probe, Problem


def _solution(gram: Tensor, moments: Tensor, penalty: float) -> Tensor:
    return torch.linalg.solve(gram + newton.ridge_for(moments, penalty)[:, 0].diag(), moments)


class LeastSquares(Problem):
    """A problem whose one output is the label, less `mean` and over `deviation`. It is solved exactly."""

    def __init__(self, train: Tensor, y: Tensor, unit: bool, mean: float, deviation: float) -> None:
        self.mean = mean
        self.deviation = deviation
        super().__init__(train, y, unit)

    def _classes_of(self, y: Tensor) -> Tensor:
        return torch.zeros(1, dtype=torch.int64)

    def _numbered(self, y: Tensor) -> Tensor:
        return ((y[:, None] - self.mean) / self.deviation).to(self.x)

    def solve(self, w: Tensor, penalty: float, rows: Tensor | slice = slice(None)) -> Probe:
        x = self.x[rows]
        solution = _solution((x.T @ x).double(), (x.T @ self.y[rows]).double(), penalty)
        return self._probe(solution.to(w), penalty, True)

    def _roughly(self, w: Tensor, penalty: float) -> Probe:
        return self.solve(w, penalty)

    def on_all(self, chunks: Chunks, count: int, start: Probe, tolerance: float = FINEST) -> Probe:
        moments = torch.zeros_like(start.solution, dtype=torch.float64)
        gram = moments @ moments.T
        for rows, y in chunks():
            x = torch.nn.functional.pad(rows.to(self.axes) @ self.axes, (0, 1), value=1)
            gram += x.T @ x
            moments += x.T @ self._numbered(y)
        return self._probe(_solution(gram, moments, start.penalty).to(self.x), start.penalty, True)
