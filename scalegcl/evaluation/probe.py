"""Softmax regression on frozen embeddings, solved to convergence by Newton's method with conjugate gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from scalegcl.inference.embedding import unit_rows
from scalegcl.progress import track

PENALTIES = (10.0, 1.0, 0.1, 0.01, 0.001)  # Each fit starts from the one before. A tie goes to the stronger.
TOLERANCE = 1e-6  # Newton's estimate of how far the loss still is from its least, as a share of it
NEWTON_STEPS, CG_STEPS = 100, 250
DOUBLE_UP_TO = 2**22  # values; small problems are often separable, and need the digits


@dataclass(frozen=True)
class Probe:
    weight: Tensor
    bias: Tensor
    classes: Tensor
    penalty: float
    converged: bool

    def logits(self, rows: Tensor) -> Tensor:
        return unit_rows(rows.to(self.weight)) @ self.weight + self.bias

    def predict(self, rows: Tensor) -> Tensor:
        return self.classes[self.logits(rows).argmax(1)].cpu()


def _principal_axes(x: Tensor) -> Tensor:
    """An orthonormal basis of the rows' span, in which the columns are uncorrelated. The penalty is blind to it."""
    if len(x) < x.shape[1]:
        return torch.linalg.svd(x, full_matrices=False).Vh.T
    return torch.linalg.eigh((x.T @ x).double()).eigenvectors.to(x.dtype)


def _newton_step(x: Tensor, p: Tensor, gradient: Tensor, ridge: Tensor) -> Tensor:
    """Solve Hessian @ step = -gradient, roughly, with the Hessian's diagonal as the preconditioner."""
    diagonal = ridge + 1e-12 + sum(a.square().T @ (b * (1 - b)) for a, b in zip(x.split(2**14), p.split(2**14), strict=True))
    step, residual = torch.zeros_like(gradient), -gradient
    direction = residual / diagonal
    size = first = (residual * direction).sum()
    for _ in range(CG_STEPS):
        if size <= 0.01 * first:
            break
        change = (x @ direction).mul_(p)
        curved = x.T @ change.addcmul_(p, change.sum(1, keepdim=True), value=-1) + ridge * direction
        curvature = (direction * curved).sum()
        if curvature <= 0:
            break
        step, residual = step + size / curvature * direction, residual - size / curvature * curved
        size, before = (residual.square() / diagonal).sum(), size
        direction = residual / diagonal + size / before * direction
    return step


def _minimise(x: Tensor, y: Tensor, w: Tensor, penalty: float) -> tuple[Tensor, bool]:
    """The summed cross-entropy plus penalty / 2 · |w|². The last column of x is the unpenalised intercept's."""
    ridge = torch.full_like(w[:, :1], penalty)
    ridge[-1] = 1e-6  # Adding a constant to all logits changes nothing, so the Hessian would be singular.

    def objective(w: Tensor) -> tuple[float, Tensor]:
        log_p = (x @ w).log_softmax(1)
        return float((ridge * w * w).double().sum() / 2 - log_p.gather(1, y[:, None]).double().sum()), log_p

    value, log_p = objective(w)
    for _ in range(NEWTON_STEPS):
        p = log_p.exp_()
        gradient = x.T @ p.scatter_add(1, y[:, None], p.new_full((len(y), 1), -1)) + ridge * w
        step = _newton_step(x, p, gradient, ridge)
        gain = -float((gradient * step).sum())
        if gain / 2 <= TOLERANCE * value:
            return w + step, True
        for length in (0.5**halvings for halvings in range(30)):
            trial, log_p = objective(w + length * step)
            if trial <= value - 1e-4 * length * gain:
                break
        else:
            return w, False
        w, value = w + length * step, trial
    return w, False


def fit_probe(
    train: Tensor, train_y: Tensor, valid: Tensor, valid_y: Tensor, penalties: tuple[float, ...] = PENALTIES
) -> Probe:
    """Fit on the training rows, which it overwrites, and choose the penalty on the validation rows."""
    x = train.double() if train.numel() <= DOUBLE_UP_TO else train
    for rows in x.split(2**14):
        rows.copy_(unit_rows(rows))
    centre = x.mean(0)
    spread = (x.sub_(centre).norm(dim=1).square().mean().sqrt()).clamp(min=1e-6)
    axes = _principal_axes(x) / spread
    design = x.new_ones(len(x), axes.shape[1] + 1)
    for rows, target in zip(x.split(2**14), design.split(2**14), strict=True):
        target[:, :-1] = rows @ axes
    classes, y = train_y.to(x.device).unique(return_inverse=True)

    w, scored = design.new_zeros(design.shape[1], len(classes)), []
    with track("Fitting the probe", len(penalties), "fits") as meter:
        for penalty in penalties:
            w, converged = _minimise(design, y, w, penalty)
            weight = axes @ w[:-1]
            probe = Probe(weight, w[-1] - centre @ weight, classes, penalty, converged)
            predicted = torch.cat([probe.predict(rows) for rows in valid.split(2**14)])
            scored.append((int((predicted == valid_y).sum()), probe))
            meter.advance()
    return max(scored, key=lambda pair: pair[0])[1]
