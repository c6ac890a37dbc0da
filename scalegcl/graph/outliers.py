"""Telling a column's wild values, such as an age of 99999 or a date in 9999, from its ordinary ones.

Everything here goes by a column's distinct values, in ascending order. So a stand-in for "unknown" counts once however
often it is used, and so do the zeros of a column that is mostly 0.
"""

import math

import numpy as np

# In interquartile ranges beyond a quartile. Within the fence, which is Tukey's outer one, no value is wild.
FENCE = 3
FAR = 30


def distinct_values(values: np.ndarray) -> np.ndarray:
    """A column's distinct values, without its gaps."""
    return np.unique(values[~np.isnan(values)]).astype(np.float64)


def _upper_bound(distinct: np.ndarray, far: float, highest: float) -> float:
    quarter = len(distinct) // 4
    lower = distinct[quarter]
    tail = distinct[len(distinct) - 1 - quarter :]
    spread = tail[0] - lower
    fence = tail[0] + FENCE * spread
    limit = tail[0] + far * spread
    is_apart = np.diff(tail) > tail[:-1] - lower
    is_wild = (tail[1:] > fence) & (is_apart | (tail[1:] > limit))
    if is_wild.any():
        return max(fence, tail[is_wild.argmax()])
    if highest > limit:
        return max(fence, tail[-1])
    return max(fence, tail[-1], highest)


def bounds_of(
    distinct: np.ndarray, far: float = FAR, extremes: tuple[float, float] = (math.inf, -math.inf)
) -> tuple[float, float]:
    """The range that holds a column's ordinary values and its fences. It needs two distinct values.

    A value beyond a fence is wild if a gap parts it from the rest that is wider than their own range, or if it is
    `far` out. If the values are a sample, `extremes` may give the whole column's lowest and highest.
    """
    low = -_upper_bound(-distinct[::-1], far, -extremes[0])
    high = _upper_bound(distinct, far, extremes[1])
    return float(low), float(high)


def ordinary_span(times: np.ndarray) -> tuple[float, float]:
    """The first and the last of some times, without wild ones. A long thin tail of times is not wild."""
    distinct = distinct_values(times)
    if len(distinct) > 1:
        low, high = bounds_of(distinct, math.inf)
        distinct = distinct[(low <= distinct) & (distinct <= high)]
    if not len(distinct):
        return 0.0, 0.0
    return float(distinct[0]), float(distinct[-1])
