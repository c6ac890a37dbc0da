"""Preconditioned L-BFGS (Nocedal and Wright 2006, chapter 7), for a loss that takes a pass over many rows."""

from collections import deque
from collections.abc import Callable, Sequence

from torch import Tensor

from scalegcl.evaluation.newton import Map

MOST_STEPS = 100
REMEMBERED_STEPS = 16
MOST_HALVINGS = 20

Objective = Callable[[Tensor], tuple[float, Tensor]]  # the loss and its gradient
Change = tuple[Tensor, Tensor]  # of the weights in one step, and of the gradient


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum()


def _direction(gradient: Tensor, changes: Sequence[Change], precondition: Map) -> Tensor:
    """Minus the gradient, times the inverse Hessian that the last steps suggest."""
    direction = -gradient
    shares = []
    for step, turn in reversed(changes):
        shares.append(_dot(step, direction) / _dot(step, turn))
        direction = direction - shares[-1] * turn
    direction = precondition(direction)
    if changes:
        step, turn = changes[-1]
        direction = direction * _dot(step, turn) / _dot(turn, precondition(turn))
    for step, turn in changes:
        direction = direction + step * (shares.pop() - _dot(turn, direction) / _dot(step, turn))
    return direction


def minimise(objective: Objective, w: Tensor, precondition: Map, tolerance: float) -> tuple[Tensor, bool]:
    """Go on from w until a step promises less than `tolerance` of the loss. Also say whether that happened."""
    value, gradient = objective(w)
    changes: deque[Change] = deque(maxlen=REMEMBERED_STEPS)
    for _ in range(MOST_STEPS):
        step = _direction(gradient, changes, precondition)
        if -_dot(gradient, step) / 2 <= tolerance * value:
            return w + step, True
        for _ in range(MOST_HALVINGS):
            new_value, new_gradient = objective(w + step)
            if new_value <= value + 1e-4 * _dot(gradient, step):
                break
            step = step / 2
        else:
            return w, False
        if _dot(step, new_gradient - gradient) > 0:
            changes.append((step, new_gradient - gradient))
        w = w + step
        value = new_value
        gradient = new_gradient
    return w, False
