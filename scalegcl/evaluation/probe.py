"""Softmax regression on frozen embeddings, solved to convergence by Newton's method with conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from scalegcl.base.progress import track
from scalegcl.inference.embedding import unit_rows

PENALTIES = (10.0, 1.0, 0.1, 0.01, 0.001)  # Each fit starts from the one before. A tie goes to the stronger.
TOLERANCE = 1e-6  # Newton's estimate of how far the loss still is from its least, as a share of it
NEWTON_STEPS, CG_STEPS = 100, 250
SAMPLES_PER_COLUMN, MOST_BLOCK_VALUES = 8, 2**26
DOUBLE_UP_TO = 2**22  # values; small problems are often separable, and need the digits

Map = Callable[[Tensor], Tensor]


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


def _preconditioner(x: Tensor, p: Tensor, ridge: Tensor) -> Map:
    """Roughly the inverse Hessian: each class's own block, from a sample of rows, or else the diagonal."""
    width, classes = x.shape[1], p.shape[1]
    drawn = SAMPLES_PER_COLUMN * width
    if len(x) < drawn or classes * width**2 > MOST_BLOCK_VALUES:
        parts = zip(x.split(2**14), p.split(2**14), strict=True)
        diagonal = ridge + sum(rows.square().T @ (share * (1 - share)) for rows, share in parts)
        return lambda residual: _centred(residual / diagonal)

    inverses = x.new_empty(classes, width, width)
    marks = (torch.arange(drawn, device=x.device) + 0.5) / drawn
    for label, share in enumerate(p.T):
        # Rows are drawn in proportion to their curvature, which a few doubtful ones hold nearly all of.
        share = share.contiguous()
        running = (share * (1 - share)).cumsum(0, dtype=torch.float64)
        rows = x[torch.searchsorted(running, marks * running[-1]).clamp_(max=len(x) - 1)]
        block = (rows.T @ rows).double() * running[-1] / drawn
        block.diagonal().mul_(1.01).add_(ridge[:, 0])
        inverses[label] = torch.cholesky_inverse(torch.linalg.cholesky(block))
    return lambda residual: _centred((inverses @ residual.T[:, :, None])[:, :, 0].T)


def _centred(w: Tensor) -> Tensor:
    """The loss is flat along what all classes share, and the optimum has none of it. Leaving it in stalls CG."""
    return w - w.mean(1, keepdim=True)


def _newton_step(x: Tensor, p: Tensor, gradient: Tensor, ridge: Tensor, precondition: Map) -> tuple[Tensor, int]:
    """Solve Hessian @ step = -gradient, roughly. Return the step, and the iterations that it took."""
    step, residual = torch.zeros_like(gradient), _centred(-gradient)
    direction = precondition(residual)
    size = first = (residual * direction).sum()
    taken = 0
    while taken < CG_STEPS and size > 0.03 * first:
        taken += 1
        change = (x @ direction).mul_(p)
        curved = (change.addcmul_(p, change.sum(1, keepdim=True), value=-1).T @ x).T + ridge * direction
        curvature = (direction * curved).sum()
        if curvature <= 0:
            break
        step, residual = step + size / curvature * direction, _centred(residual - size / curvature * curved)
        smoothed = precondition(residual)
        size, before = (residual * smoothed).sum(), size
        direction = smoothed + size / before * direction
    return step, taken


def _minimise(x: Tensor, y: Tensor, w: Tensor, penalty: float) -> tuple[Tensor, bool]:
    """The summed cross-entropy plus penalty / 2 · |w|². The last column of x is the unpenalised intercept's."""
    ridge = torch.full_like(w[:, :1], penalty)
    ridge[-1] = 1e-6  # Adding a constant to all logits changes nothing, so the Hessian would be singular.

    def objective(w: Tensor) -> tuple[float, Tensor]:
        log_p = (x @ w).log_softmax(1)
        return float((ridge * w * w).double().sum() / 2 - log_p.gather(1, y[:, None]).double().sum()), log_p

    (value, log_p), taken = objective(w), CG_STEPS
    for _ in range(NEWTON_STEPS):
        p = log_p.exp_()
        gradient = x.T @ p.scatter_add(1, y[:, None], p.new_full((len(y), 1), -1)) + ridge * w
        if taken > 6:  # A new preconditioner costs about as much as that many iterations.
            precondition = _preconditioner(x, p, ridge)
        step, taken = _newton_step(x, p, gradient, ridge, precondition)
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
