"""How sure a score is, by the jackknife: it is computed again without each of a few groups of the test nodes."""

from collections.abc import Callable

import numpy as np

GROUPS = 20
T_95 = 2.093  # Student's t for one degree of freedom fewer than that


def replicates(score: Callable[[np.ndarray], float | None], strata: np.ndarray) -> list[float]:
    """The score without each of a few groups of the test nodes, or nothing if there are too few nodes."""
    groups = np.empty(len(strata), int)
    shuffled = np.random.default_rng(0).permutation(len(strata))
    groups[shuffled[strata[shuffled].argsort(kind="stable")]] = np.arange(len(strata)) % GROUPS
    found = []
    if len(strata) >= GROUPS:
        found = [score(groups != group) for group in range(GROUPS)]
    if None in found:
        return []
    return [each for each in found if each is not None]


def interval(value: float, repeated: list[float] | np.ndarray, least: float = 0) -> list[float]:
    """The 95% interval around a value, from its replicates."""
    reach = T_95 * float(np.sqrt((GROUPS - 1) * np.var(repeated)))
    return [max(value - reach, least), min(value + reach, 1.0)]
