"""How accuracy depends on degree, after Wang et al. (2022). Every score is a fraction."""

from typing import Any

import numpy as np
from scipy.stats import binomtest

from scalegcl.graph.splits import DEGREE_CAP

SHUFFLES = 1000


def _mean(correct: np.ndarray) -> float | None:
    return float(correct.mean()) if len(correct) else None


def _statistics(degrees: np.ndarray, accuracies: np.ndarray) -> dict[str, np.ndarray]:
    """Of the last axis of `accuracies`. One degree alone has no spread or slope."""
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
    scores["chance"]["slope_deviation"] = float(chance["slope"].std()) if "slope" in chance else None
    rows = zip(values.tolist(), counts.tolist(), accuracies.tolist(), strict=True)
    return scores | {"by_degree": [{"degree": k, "count": count, "accuracy": share} for k, count, share in rows]}


def _buckets(degrees: np.ndarray, correct: np.ndarray) -> list[dict[str, Any]]:
    """Degrees 0, 1, 2-3, 4-7 and so on, with Wilson's 95% intervals."""
    buckets, bits = [], np.frexp(degrees)[1]
    for size in np.unique(bits).tolist():
        inside = correct[bits == size]
        interval = binomtest(int(inside.sum()), len(inside)).proportion_ci(method="wilson")
        bucket = {"from": 2**size // 2, "to": 2**size - 1, "count": len(inside), "accuracy": _mean(inside)}
        buckets.append(bucket | {"interval": [float(interval.low), float(interval.high)]})
    return buckets


def fairness(degrees: np.ndarray, correct: np.ndarray, threshold: int) -> dict[str, Any]:
    tail, capped = degrees < threshold, degrees < DEGREE_CAP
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
