"""How accuracy depends on degree, after Wang et al. (2022). Every score is a fraction."""

import math
from typing import Any

import numpy as np

from scalegcl.graph.splits import DEGREE_CAP

SHUFFLES = 1000
Z_95 = 1.959963984540054  # 95% of a normal distribution lies within this many deviations.


def _mean(correct: np.ndarray) -> float | None:
    if len(correct):
        return float(correct.mean())
    return None


def _statistics(degrees: np.ndarray, accuracies: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, variance and slope over degrees, along the last axis. One degree alone has only a mean."""
    found = {"group_mean": accuracies.mean(-1)}
    if len(degrees) > 1:
        centred = degrees - degrees.mean()
        found |= {"bias": accuracies.var(-1), "slope": accuracies @ centred / (centred @ centred)}
    return found


def _by_degree(degrees: np.ndarray, correct: np.ndarray) -> dict[str, Any]:
    scores: dict[str, Any] = dict.fromkeys(("group_mean", "bias", "slope"))
    scores |= {"chance": dict.fromkeys([*scores, "slope_deviation"]), "by_degree": []}
    if not len(degrees):
        return scores
    values, groups, counts = np.unique(degrees, return_inverse=True, return_counts=True)
    accuracies = np.bincount(groups, correct) / counts
    scores |= {name: float(value) for name, value in _statistics(values, accuracies).items()}
    # Shuffling correctness across nodes deals the correct answers out among the groups.
    shuffled = np.random.default_rng(0).multivariate_hypergeometric(counts, int(correct.sum()), SHUFFLES) / counts
    chance = _statistics(values, shuffled)
    scores["chance"] |= {name: float(value.mean()) for name, value in chance.items()}
    if "slope" in chance:
        scores["chance"]["slope_deviation"] = float(chance["slope"].std())
    else:
        scores["chance"]["slope_deviation"] = None
    rows = zip(values.tolist(), counts.tolist(), accuracies.tolist(), strict=True)
    return scores | {"by_degree": [{"degree": k, "count": count, "accuracy": share} for k, count, share in rows]}


def wilson_interval(hits: int, count: int) -> list[float]:
    """Wilson's 95% interval for a share. SciPy has it, but takes longer to import than a small run."""
    share = hits / count
    total = 2 * (count + Z_95**2)
    centre = (2 * count * share + Z_95**2) / total
    reach = Z_95 / total * math.sqrt(4 * count * share * (1 - share) + Z_95**2)
    return [centre - reach if hits else 0.0, centre + reach if hits < count else 1.0]


def _buckets(degrees: np.ndarray, correct: np.ndarray) -> list[dict[str, Any]]:
    """Degrees 0, 1, 2-3, 4-7 and so on, with Wilson's 95% intervals."""
    buckets = []
    bits = np.frexp(degrees)[1]
    for size in np.unique(bits).tolist():
        inside = correct[bits == size]
        bucket = {"from": 2**size // 2, "to": 2**size - 1, "count": len(inside), "accuracy": _mean(inside)}
        buckets.append(bucket | {"interval": wilson_interval(int(inside.sum()), len(inside))})
    return buckets


def fairness(degrees: np.ndarray, correct: np.ndarray, threshold: int) -> dict[str, Any]:
    """Break the test nodes' accuracy down by their degrees."""
    tail = degrees < threshold
    capped = degrees < DEGREE_CAP
    return {
        "micro_f1": _mean(correct),  # With one label a node, it equals accuracy.
        "threshold": threshold,
        "tail_accuracy": _mean(correct[tail]),
        "head_accuracy": _mean(correct[~tail]),
        "tail_count": int(tail.sum()),
        "head_count": int((~tail).sum()),
        **_by_degree(degrees[capped], correct[capped]),
        "buckets": _buckets(degrees, correct),
    }
