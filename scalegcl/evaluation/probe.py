"""Logistic regression on frozen embeddings, solved to convergence for each of a few penalties."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from scalegcl.base.progress import track
from scalegcl.evaluation import lbfgs, newton
from scalegcl.inference.embedding import unit_rows
from scalegcl.kernels.cpu import recurring_product
from scalegcl.model.pca import principal_axes

PENALTIES = (10.0, 1.0, 0.1, 0.01, 0.001)  # Each fit starts from the one before. A tie goes to the stronger.
DOUBLE_UP_TO = 2**22  # values; small problems are often separable, and need the digits
MANY_ROWS = 2**13  # From so many on, the penalty is chosen on a sample.
ROUGH = 3e-4  # the share of the loss that a fit may leave, if it is only compared with others
FINE = 2e-4  # if it is scored
FINEST = 1e-5  # if it is kept
ROUGH_BLOCK_COLUMNS = 65
CHUNK_ROWS = 2**11  # A pass reads a chunk twice, the second time from the CPU's cache.
UNSEEN = -1e30  # the logit of a class that no training row had

Mapper = Callable[..., Iterator[Any]]  # `map`, or a pool's
Chunks = Callable[[], Iterable[tuple[Tensor, Tensor]]]  # rows, with their labels


def _unit(rows: Tensor) -> Tensor:
    """`unit_rows`, in one pass where no length is so extreme as to need its care."""
    lengths = rows.norm(dim=1, keepdim=True)
    are_ordinary = ((lengths > 1e-15) & lengths.isfinite()).all()
    if are_ordinary:
        return rows / lengths
    return unit_rows(rows)


@dataclass(frozen=True)
class Probe:
    """A fitted linear classifier."""

    weight: Tensor
    bias: Tensor
    classes: Tensor
    penalty: float
    converged: bool
    unit: bool = True  # whether it takes each row at length 1
    solution: Tensor = field(default_factory=Tensor)  # the same weights, in its problem's own coordinates

    def logits(self, rows: Tensor) -> Tensor:
        """The logits of the classes that it was trained on."""
        rows = rows.to(self.weight)
        return recurring_product(_unit(rows) if self.unit else rows, self.weight) + self.bias

    def of_all(self, rows: Tensor, classes: int) -> Tensor:
        """A logit for every class, on the host."""
        logits = torch.full((len(rows), classes), UNSEEN)
        logits[:, self.classes.cpu()] = torch.cat([self.logits(part).float().cpu() for part in rows.split(CHUNK_ROWS)])
        return logits


def _rotation(x: Tensor) -> Tensor:
    """An orthonormal basis of the rows' span, in which the columns are uncorrelated and grow in size.

    The penalty is blind to a rotation, so a sample of many rows will do.
    """
    every = max(len(x) // (32 * x.shape[1]), 1)
    return principal_axes(x[::every].contiguous(), x.shape[1]).flip(1)


def _pass(
    chunks: Iterable[tuple[Tensor, Tensor]], weight: Tensor, bias: Tensor | int, each: Mapper
) -> tuple[Tensor, Tensor, Tensor]:
    """The summed cross-entropy, with its gradients for the weight and the bias."""

    def of_chunk(chunk: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        rows, y = chunk
        loss, errors = newton.loss_and_errors(recurring_product(rows, weight).add_(bias), y)
        return loss, recurring_product(errors.T, rows), errors.sum(0)

    loss = weight.new_zeros((), dtype=torch.float64)
    for_weight = torch.zeros_like(weight)
    for_bias = torch.zeros_like(weight[0])
    for part in each(of_chunk, chunks):
        loss += part[0]
        for_weight += part[1].T
        for_bias += part[2]
    return loss, for_weight, for_bias


@contextmanager
def threads_by_chunk() -> Iterator[Mapper]:
    """Give each of torch's threads whole chunks, whose operations are too small to share among them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(threads) as pool:
            yield pool.map
    finally:
        torch.set_num_threads(threads)


class Problem:
    """A logistic regression to solve: training rows, which it overwrites, centred, rescaled and rotated."""

    def __init__(self, train: Tensor, y: Tensor, unit: bool = True, each: Mapper = map) -> None:
        self.each = each
        is_small = train.numel() <= DOUBLE_UP_TO and len(train) < MANY_ROWS
        x = train.double() if is_small else train
        for rows in x.split(2**14) if unit else ():
            rows.copy_(_unit(rows))
        self.centre = x.mean(0)
        self.unit = unit
        self.several = y.ndim > 1
        spread = (x.sub_(self.centre).norm(dim=1).square().mean().sqrt()).clamp(min=1e-6)
        self.axes = _rotation(x) / spread
        self.x = self._rotated(x)
        self.classes = self._classes_of(y).to(x.device)
        self.y = self._numbered(y)

    def _rotated(self, centred: Tensor) -> Tensor:
        x = centred.new_ones(len(centred), self.axes.shape[1] + 1)
        for rows, target in zip(centred.split(2**14), x.split(2**14), strict=True):
            target[:, :-1] = recurring_product(rows, self.axes)
        return x

    def with_rows(self, train: Tensor) -> Self:
        """The problem for other rows with the same labels, which it overwrites. The two can share solutions."""
        other = copy.copy(self)
        other.x = self._rotated(self.centred(train.to(self.axes)))
        return other

    def _classes_of(self, y: Tensor) -> Tensor:
        if self.several:
            return y.any(0).nonzero()[:, 0]
        return y.unique()

    def _numbered(self, y: Tensor) -> Tensor:
        y = y.to(self.classes.device)
        if self.several:
            return y[:, self.classes]
        return torch.searchsorted(self.classes, y)

    def _probe(self, w: Tensor, penalty: float, converged: bool) -> Probe:
        weight = self.axes @ w[:-1]
        return Probe(weight, w[-1] - self.centre @ weight, self.classes, penalty, converged, self.unit, w)

    def start(self) -> Tensor:
        """Weights of 0, for `solve` to begin from."""
        return self.x.new_zeros(self.x.shape[1], len(self.classes))

    def solve(self, w: Tensor, penalty: float, rows: Tensor | slice = slice(None)) -> Probe:
        """Fit a probe to these rows until it converges, from the weights w on."""
        w, converged = newton.minimise(self.x[rows], self.y[rows], w, penalty)
        return self._probe(w, penalty, converged)

    def probes(self, penalties: Iterable[float] = PENALTIES, rows: Tensor | slice = slice(None)) -> Iterator[Probe]:
        """Fit a probe to these rows for each penalty, each from the one before."""
        w = self.start()
        for penalty in penalties:
            probe = self.solve(w, penalty, rows)
            w = probe.solution
            yield probe

    def _preconditioner(self, w: Tensor, penalty: float, share: float, columns: int) -> newton.Map:
        """Roughly the inverse Hessian of a problem of whose rows we hold this share."""
        p = newton.probabilities(self.x @ w, self.several)
        solve = newton.preconditioner(self.x, p, share * newton.ridge_for(w, penalty), columns)
        return lambda gradient: newton.centred(solve(newton.centred(gradient, self.several)), self.several) * share

    def _roughly(self, w: Tensor, penalty: float) -> Probe:
        ridge = newton.ridge_for(w, penalty)

        def objective(w: Tensor) -> tuple[float, Tensor]:
            chunks = zip(self.x.split(CHUNK_ROWS), self.y.split(CHUNK_ROWS), strict=True)
            loss, gradient, _ = _pass(chunks, w, 0, self.each)
            return float(loss + (ridge * w * w).sum() / 2), gradient + ridge * w

        w, converged = lbfgs.minimise(objective, w, self._preconditioner(w, penalty, 1, ROUGH_BLOCK_COLUMNS), ROUGH)
        return self._probe(w, penalty, converged)

    def best(self, score: Callable[[Probe], float], least_gain: float, penalties: Iterable[float] = PENALTIES) -> Probe:
        """The probe with the best score. With many rows, it is only a rough fit, for `on_all` to finish.

        Weaker penalties take ever longer, so the search ends at the first that gains less than `least_gain`.
        """
        w = self.start()
        highest = -math.inf
        for penalty in penalties:
            if len(self.x) >= MANY_ROWS:
                probe = self._roughly(w, penalty)
            else:
                probe = self.solve(w, penalty)
            w = probe.solution
            value = score(probe)
            gain = value - highest
            if gain > 0:
                best = probe
                highest = value
            if gain < least_gain:
                break
        return best

    def centred(self, rows: Tensor) -> Tensor:
        """Overwrite more training rows with what `on_all` takes."""
        for part in rows.split(CHUNK_ROWS):
            torch.sub(_unit(part) if self.unit else part, self.centre, out=part)
        return rows

    def on_all(self, chunks: Chunks, count: int, start: Probe, tolerance: float = FINEST) -> Probe:
        """The optimum for `count` centred rows that stream past, of which ours are a sample with every class in it.

        A step takes its gradient from all the rows, and its curvature from the sample.
        """
        w = start.solution
        ridge = newton.ridge_for(w, start.penalty)
        with track("Fitting on all labels", None, "passes") as meter:

            def objective(w: Tensor) -> tuple[float, Tensor]:
                numbered = ((rows.to(w), self._numbered(y)) for rows, y in chunks())
                loss, for_weight, for_bias = _pass(numbered, self.axes @ w[:-1], w[-1], self.each)
                gradient = torch.cat([self.axes.T @ for_weight, for_bias[None]])
                meter.advance()
                return float(loss + (ridge * w * w).sum() / 2), gradient + ridge * w

            precondition = self._preconditioner(w, start.penalty, len(self.x) / count, newton.BLOCK_COLUMNS)
            w, converged = lbfgs.minimise(objective, w, precondition, tolerance)
        return self._probe(w, start.penalty, converged)
