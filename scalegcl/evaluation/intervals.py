"""How sure a score is, by the jackknife: it is computed again without each of a few groups of the test nodes."""

from collections.abc import Callable

import numpy as np

GROUPS = 20
T_95 = 2.093  # Student's t for one degree of freedom fewer than that


def replicates(score: Callable[[np.ndarray], float | None], strata: np.ndarray) -> list[float]:
    """`score` takes a mask of the nodes to keep. Each stratum, such as a class, is dealt out evenly."""
    groups, shuffled = np.empty(len(strata), int), np.random.default_rng(0).permutation(len(strata))
    groups[shuffled[strata[shuffled].argsort(kind="stable")]] = np.arange(len(strata)) % GROUPS
    found = [score(groups != group) for group in range(GROUPS)] if len(strata) >= GROUPS else []
    return [] if None in found else [each for each in found if each is not None]


def interval(value: float, repeated: list[float] | np.ndarray, least: float = 0) -> list[float]:
    """For 95%. The differences between two embeddings' replicates give the interval of their difference."""
    reach = T_95 * float(np.sqrt((GROUPS - 1) * np.var(repeated)))
    return [max(value - reach, least), min(value + reach, 1.0)]
