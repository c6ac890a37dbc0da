"""What may be concluded from the scores of an embedding and its baselines."""

import math
from typing import Any

import numpy as np

from scalegcl.evaluation.intervals import interval

LEAST_TESTED = 30
LEAST_POSITIVES = 5
LEVEL_WITHIN = 0.003  # about the spread between seeds
# Two scores are level only if the interval of their difference lies within both of these.
CLOSE_POINTS = 0.03
CLOSE_SHARE = 0.1  # of the rival's score
SURE = 1.5  # A lead over chance counts from this many half-widths of its interval, which is three standard errors.


def bare(scores: dict[str, Any] | None) -> dict[str, Any] | None:
    """The scores without what only a verdict needs."""
    return scores and {key: value for key, value in scores.items() if key not in ("replicates", "chance")}


def compare_with_baselines(score: str, ours: dict[str, Any], baselines: dict[str, Any], enough: bool) -> dict[str, Any]:
    """Say whether our scores are ahead of the best baseline's, level, behind or at chance, or that we cannot tell.

    The rival is the best baseline on validation data. Without any, it is the best on the test data.
    """
    value = ours["test"][score]
    repeated = ours["replicates"]
    if not enough or value is None or not repeated:
        return {"score": score, "outcome": "too few"}
    least = -math.inf if score == "r2" else 0
    found: dict[str, Any] = {
        "score": score,
        "outcome": "no control",
        "interval": interval(value, repeated, least),
        "chance": ours.get("chance"),
    }
    scored = {name: each for name, each in baselines.items() if each}
    if scored:
        name = max(scored, key=lambda name: (scored[name]["valid"] or scored[name]["test"])[score] or 0)
        theirs = scored[name]["test"][score]
        margin = value - theirs
        low, high = interval(margin, np.subtract(repeated, scored[name]["replicates"]), -1)
        is_clear = not low <= 0 <= high and abs(margin) >= LEVEL_WITHIN
        is_close = max(-low, high) <= max(min(CLOSE_POINTS, CLOSE_SHARE * theirs), 2 * LEVEL_WITHIN)
        if is_clear:
            outcome = "ahead" if margin > 0 else "behind"
        else:
            outcome = "level" if is_close else "too few"
        found |= {"outcome": outcome, "rival": name, "margin": margin, "margin_interval": [low, high]}
    if found["chance"] is not None and value - SURE * (value - found["interval"][0]) <= found["chance"]:
        found["outcome"] = "chance"
    return found
