"""Logistic regression on frozen embeddings, solved to convergence for each of a few penalties."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from scalegcl.base.progress import track
from scalegcl.evaluation import newton
from scalegcl.inference.embedding import unit_rows

PENALTIES = (10.0, 1.0, 0.1, 0.01, 0.001)  # Each fit starts from the one before. A tie goes to the stronger.
DOUBLE_UP_TO = 2**22  # values; small problems are often separable, and need the digits
MOST_PASSES = 30
MANY_ROWS, ROUGH, FINE = 2**13, 1e-2, 1e-4  # The step that meets such a tolerance leaves about a twentieth of it.
UNSEEN = -1e30  # the logit of a class that no training row had


@dataclass(frozen=True)
class Probe:
    weight: Tensor
    bias: Tensor
    classes: Tensor
    penalty: float
    converged: bool
    unit: bool = True  # whether it takes each row at length 1

    def logits(self, rows: Tensor) -> Tensor:
        rows = rows.to(self.weight)
        return (unit_rows(rows) if self.unit else rows) @ self.weight + self.bias

    def of_all(self, rows: Tensor, classes: int) -> Tensor:
        """A logit for every class, on the host."""
        logits = torch.full((len(rows), classes), UNSEEN)
        logits[:, self.classes.cpu()] = torch.cat([self.logits(part).float().cpu() for part in rows.split(2**14)])
        return logits


def _principal_axes(x: Tensor) -> Tensor:
    """An orthonormal basis of the rows' span, in which the columns are uncorrelated. The penalty is blind to it."""
    if len(x) >= x.shape[1]:
        x = x[:: max(len(x) // (32 * x.shape[1]), 1)]  # Any rotation would give the same optimum, only more slowly.
        return torch.linalg.eigh((x.T @ x).double()).eigenvectors.to(x.dtype)
    x, dtype = x.double(), x.dtype
    variances, vectors = torch.linalg.eigh(x @ x.T)
    kept = variances > 1e-10 * variances[-1].clamp(min=1e-20)
    return (x.T @ (vectors[:, kept] / variances[kept].sqrt())).to(dtype)


class Problem:
    """Training rows, which it overwrites, centred, rescaled and rotated. `y` is as `newton` takes it."""

    def __init__(self, train: Tensor, y: Tensor, unit: bool = True) -> None:
        x = train.double() if train.numel() <= DOUBLE_UP_TO and len(train) < MANY_ROWS else train
        for rows in x.split(2**14) if unit else ():
            rows.copy_(unit_rows(rows))
        self.centre, self.unit, self.several = x.mean(0), unit, y.ndim > 1
        spread = (x.sub_(self.centre).norm(dim=1).square().mean().sqrt()).clamp(min=1e-6)
        self.axes = _principal_axes(x) / spread
        self.x = x.new_ones(len(x), self.axes.shape[1] + 1)
        for rows, target in zip(x.split(2**14), self.x.split(2**14), strict=True):
            target[:, :-1] = rows @ self.axes
        self.classes = (y.any(0).nonzero()[:, 0] if self.several else y.unique()).to(x.device)
        self.y = self._numbered(y)

    def _numbered(self, y: Tensor) -> Tensor:
        y = y.to(self.classes.device)
        return y[:, self.classes] if self.several else torch.searchsorted(self.classes, y)

    def _probe(self, w: Tensor, penalty: float, converged: bool) -> Probe:
        weight = self.axes @ w[:-1]
        return Probe(weight, w[-1] - self.centre @ weight, self.classes, penalty, converged, self.unit)

    def _start(self) -> Tensor:
        return self.x.new_zeros(self.x.shape[1], len(self.classes))

    def probes(self, penalties: Iterable[float] = PENALTIES) -> Iterator[Probe]:
        w = self._start()
        for penalty in penalties:
            w, converged = newton.minimise(self.x, self.y, w, penalty)
            yield self._probe(w, penalty, converged)

    def best(self, score: Callable[[Probe], float], least_gain: float) -> Probe:
        """Weaker penalties take ever longer, so the search ends at the first that gains less than `least_gain`.

        With many rows, a sample gives the start, rough fits are compared, and only the best is finished.
        """
        w, is_rough, highest = self._start(), len(self.x) >= MANY_ROWS, -math.inf
        if is_rough:
            w = newton.minimise(self.x[::8].contiguous(), self.y[::8], w, PENALTIES[0], ROUGH)[0]
        for penalty in PENALTIES:
            w, converged = newton.minimise(self.x, self.y, w, penalty, ROUGH if is_rough else newton.TOLERANCE)
            value = score(probe := self._probe(w, penalty, converged))
            if (gain := value - highest) > 0:
                best, start, highest = probe, w, value
            if gain < least_gain:
                break
        if not is_rough:
            return best
        w, converged = newton.minimise(self.x, self.y, start, best.penalty, FINE)
        return self._probe(w, best.penalty, converged)

    def on_all(self, chunks: Callable[[], Iterable[tuple[Tensor, Tensor]]], count: int, penalty: float) -> Probe:
        """The optimum for `count` rows that stream past, of which ours are a sample with every class in it.

        A step takes its gradient from all the rows, and its curvature from the sample.
        """
        share = len(self.x) / count
        w = newton.minimise(self.x, self.y, self._start(), penalty * share)[0]
        ridge = newton.ridge_for(w, penalty)

        def objective(w: Tensor) -> tuple[float, Tensor]:
            probe, value, gradient = self._probe(w, penalty, False), float((ridge * w * w).sum() / 2), ridge * w
            for rows, y in chunks():
                rows, y = unit_rows(rows.to(w)), self._numbered(y)
                logits = rows @ probe.weight + probe.bias
                wrong = newton.errors(newton.probabilities(logits, self.several), y)
                value += newton.cross_entropy(logits, y)
                gradient[:-1] += self.axes.T @ (rows.sub_(self.centre).T @ wrong)
                gradient[-1] += wrong.sum(0)
            return value, gradient

        (value, gradient), length = objective(w), 1.0
        with track("Fitting on all labels", None, "passes", 1) as meter:
            while meter.done < MOST_PASSES:
                p = newton.probabilities(self.x @ w, self.several)
                precondition = newton.preconditioner(self.x, p, share * ridge)
                step = newton.newton_step(self.x, p, share * gradient, share * ridge, precondition, self.several)[0]
                if -float((gradient * step).sum()) / 2 <= 10 * newton.TOLERANCE * value:
                    return self._probe(w + step, penalty, True)
                trial = objective(w + length * step)
                if trial[0] < value:
                    w, (value, gradient), length = w + length * step, trial, min(1, 2 * length)
                else:
                    length /= 4
                meter.advance()
        return self._probe(w, penalty, False)
