"""Penalised logistic regression, solved by Newton's method with conjugate gradients.

A vector y names each row's class, and gives softmax regression. A matrix y has a flag for each class, and gives one
regression for each. The columns of x are uncorrelated and grow in size, and the last is the unpenalised intercept's.
"""

from collections.abc import Callable
from math import isqrt

import torch
from torch import Tensor
from torch.nn.functional import softplus

from scalegcl.kernels import cpu

TOLERANCE = 1e-6  # Newton's estimate of how far the loss still is from its least, as a share of it
NEWTON_STEPS = 100
CG_STEPS = 250
SAMPLES_PER_COLUMN = 8
BLOCK_COLUMNS = 257
MOST_BLOCK_VALUES = 2**24

Map = Callable[[Tensor], Tensor]


def probabilities(logits: Tensor, several: bool) -> Tensor:
    """Each class's probability, from the logits."""
    if several:
        return logits.sigmoid()
    return logits.softmax(1)


def cross_entropy(logits: Tensor, y: Tensor) -> float:
    """The loss, summed over the rows."""
    if y.ndim > 1:
        losses = softplus(torch.where(y, -logits, logits))
    else:
        losses = -logits.log_softmax(1).gather(1, y[:, None])
    return float(losses.double().sum())


def loss_and_errors(logits: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy, and its gradient for the logits."""
    if y.ndim > 1:
        return softplus(torch.where(y, -logits, logits)).double().sum(), errors(logits.sigmoid(), y)
    logs = logits.log_softmax(1)
    return -logs.gather(1, y[:, None]).double().sum(), errors(logs.exp_(), y)


def errors(p: Tensor, y: Tensor) -> Tensor:
    """The loss's gradient for the logits, from the probabilities."""
    if y.ndim > 1:
        return p - y.to(p)
    return p.scatter_add(1, y[:, None], p.new_full((len(y), 1), -1))


def ridge_for(w: Tensor, penalty: float) -> Tensor:
    """The penalty on each row of the weights."""
    ridge = torch.full_like(w[:, :1], penalty)
    ridge[-1] = 1e-6  # Adding a constant to all logits changes nothing, so the Hessian would be singular.
    return ridge


def centred(w: Tensor, several: bool) -> Tensor:
    """Remove what all classes share. Softmax is flat along it, and leaving it in stalls the solver."""
    if several:
        return w
    return w - w.mean(1, keepdim=True)


def block_width(width: int, rows: int, classes: int) -> int:
    """How many columns the preconditioner takes together."""
    return max(min(width, BLOCK_COLUMNS, rows // SAMPLES_PER_COLUMN, isqrt(MOST_BLOCK_VALUES // max(classes, 1))), 1)


def preconditioner(x: Tensor, p: Tensor, ridge: Tensor, most_columns: int = BLOCK_COLUMNS) -> Map:
    """Roughly the inverse Hessian: for each class, a block for the last columns, and the diagonal for the fainter."""
    width = min(block_width(x.shape[1], *p.shape), most_columns)
    curvature = p * (1 - p)
    diagonal = ridge[:-width].repeat(1, p.shape[1])
    for rows, share in zip(x[:, :-width].split(2**12), curvature.split(2**12), strict=True):
        diagonal += (share.T @ rows.square()).T

    inverses = x.new_empty(p.shape[1], width, width)
    drawn = SAMPLES_PER_COLUMN * width
    marks = (torch.arange(drawn, device=x.device) + 0.5) / drawn
    for label, share in enumerate(curvature.T.contiguous()):
        # Rows are drawn in proportion to their curvature, which a few doubtful ones hold nearly all of.
        running = share.cumsum(0, dtype=torch.float64)
        rows = x[:, -width:][torch.searchsorted(running, marks * running[-1]).clamp_(max=len(x) - 1)]
        block = cpu.recurring_product(rows.T, rows).double() * running[-1] / drawn
        block.diagonal().mul_(1.01).add_(ridge[-width:, 0])
        inverses[label] = torch.cholesky_inverse(torch.linalg.cholesky(block))
    return lambda left: torch.cat([left[:-width] / diagonal, (inverses @ left[-width:].T[:, :, None])[:, :, 0].T])


def newton_step(
    x: Tensor, p: Tensor, gradient: Tensor, ridge: Tensor, precondition: Map, several: bool
) -> tuple[Tensor, int]:
    """Solve Hessian @ step = -gradient, roughly. Return the step, and the iterations that it took."""
    step = torch.zeros_like(gradient)
    residual = centred(-gradient, several)
    direction = centred(precondition(residual), several)
    size = first = (residual * direction).sum()
    taken = 0
    while taken < CG_STEPS and size > 0.03 * first:
        taken += 1
        change = (x @ direction).mul_(p)
        change.sub_(p * (change if several else change.sum(1, keepdim=True)))
        curved = (change.T @ x).T + ridge * direction
        curvature = (direction * curved).sum()
        if curvature <= 0:
            break
        step = step + size / curvature * direction
        residual = centred(residual - size / curvature * curved, several)
        smoothed = centred(precondition(residual), several)
        size, before = (residual * smoothed).sum(), size
        direction = smoothed + size / before * direction
    return step, taken


def minimise(x: Tensor, y: Tensor, w: Tensor, penalty: float) -> tuple[Tensor, bool]:
    """Minimise the summed cross-entropy plus penalty / 2 · |w|², from w on. Also say whether it converged."""
    ridge = ridge_for(w, penalty)
    several = y.ndim > 1

    def objective(w: Tensor) -> tuple[float, Tensor]:
        logits = x @ w
        return float((ridge * w * w).double().sum() / 2) + cross_entropy(logits, y), logits

    value, logits = objective(w)
    taken = CG_STEPS
    for _ in range(NEWTON_STEPS):
        p = probabilities(logits, several)
        gradient = (errors(p, y).T @ x).T + ridge * w
        if taken > 4:  # A new preconditioner costs about as much as that many iterations.
            precondition = preconditioner(x, p, ridge)
        step, taken = newton_step(x, p, gradient, ridge, precondition, several)
        gain = -float((gradient * step).sum())
        if gain / 2 <= TOLERANCE * value:
            return w + step, True
        for length in (0.5**halvings for halvings in range(30)):
            trial, logits = objective(w + length * step)
            if trial <= value - 1e-4 * length * gain:
                break
        else:
            return w, False
        w = w + length * step
        value = trial
    return w, False
