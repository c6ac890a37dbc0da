"""The ranker: a weight for each signal, by softmax regression over each asker's candidates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalegcl.answers.recommend.signals import Candidates

PENALTY = 5  # toward the usual weights. It counts as about so many askers.
LEAST_ASKERS = 20  # Fewer would teach only noise.
MOST_STEPS = 100


def log_totals(logits: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The logarithm of each asker's summed exponentials, or 0 if it has no candidates."""
    sizes = np.diff(ends)
    firsts = ends[:-1][sizes > 0]
    totals = np.zeros(len(sizes), logits.dtype)
    if len(firsts):
        highest = np.maximum.reduceat(logits, firsts)
        totals[sizes > 0] = highest + np.log(
            np.add.reduceat(np.exp(logits - np.repeat(highest, sizes[sizes > 0])), firsts)
        )
    return totals


@dataclass(frozen=True)
class Examples:
    """Some askers' candidates, with the share of its asker's later links that each one is."""

    features: np.ndarray
    ends: np.ndarray
    credit: np.ndarray

    @classmethod
    def of(cls, candidates: Candidates, credit: np.ndarray) -> Self:
        """Those of the askers that have a right candidate. The others teach nothing."""
        owners = candidates.owners
        teaches = np.bincount(owners, credit, len(candidates.ends) - 1) > 0
        kept = teaches[owners]
        return cls(candidates.features[kept], np.append(0, np.diff(candidates.ends)[teaches].cumsum()), credit[kept])

    def loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The cross-entropy, and its gradient."""
        sizes = np.diff(self.ends)
        logits = self.features @ weights.astype(np.float32)
        logs = logits - np.repeat(log_totals(logits, self.ends), sizes)
        errors = np.repeat(np.add.reduceat(self.credit, self.ends[:-1]), sizes) * np.exp(logs) - self.credit
        return -float((self.credit * logs).sum(dtype=np.float64)), errors @ self.features


def fit_weights(examples: list[Examples], usual: np.ndarray, is_monotone: bool) -> np.ndarray:
    """The weights with the least loss. If `is_monotone`, none falls below a hundredth of its usual one."""
    from scipy.optimize import minimize

    examples = [each for each in examples if len(each.credit)]
    if sum(len(each.ends) - 1 for each in examples) < LEAST_ASKERS:
        return usual.astype(np.float32)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        away = weights - usual
        loss = PENALTY * float(away @ away) / 2
        gradient = PENALTY * away
        for each in examples:
            own_loss, own_gradient = each.loss(weights)
            loss += own_loss
            gradient += own_gradient
        return loss, gradient

    bounds = [(each / 100, None) for each in usual] if is_monotone else None
    options = {"maxiter": MOST_STEPS, "maxcor": 30, "ftol": 1e-6}
    return minimize(objective, usual, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x.astype(np.float32)


def fit_activity(popularity: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Poisson regression of the number of links that nodes went on to make. The last weight is the intercept."""
    from scipy.optimize import minimize

    x = np.column_stack([popularity, popularity[:, 0] == 0, np.ones(len(links))]).astype(np.float64)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = (x @ weights).clip(max=30)
        return float((np.exp(logs) - links * logs).sum() + weights @ weights / 2), (np.exp(logs) - links) @ x + weights

    return minimize(objective, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x.astype(np.float32)


def expected_links(popularity: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """The number of links that `fit_activity` expects of these nodes."""
    return np.exp(popularity @ activity[:-2] + (popularity[:, 0] == 0) * activity[-2] + activity[-1])
