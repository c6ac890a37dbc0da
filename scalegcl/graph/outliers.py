"""Telling a column's wild values, such as an age of 99999 or a date in 9999, from its ordinary ones."""

import math

import numpy as np

# In spreads beyond the bulk of a column. Within the fence, which is Tukey's outer one, no value is wild.
FENCE = 3
FAR = 30
NO_EXTREMES = math.inf, -math.inf
STRAY_SHARE = 0.01  # of the nodes, whose times may lie ahead of the rest by a slip
LEAST_STRAYS = 4  # the ends of two edges


def _upper_bound(distinct: np.ndarray, bulk: np.ndarray, spread: float, far: float, highest: float) -> float:
    tail = distinct[distinct >= bulk[1]]
    fence = bulk[1] + FENCE * spread
    limit = bulk[1] + far * spread
    is_apart = np.diff(tail) > tail[:-1] - bulk[0]
    is_wild = (tail[1:] > fence) & (is_apart | (tail[1:] > limit))
    if is_wild.any():  # A tail that leads up to wild values is kept only so far, since they all land on its end.
        return min(max(fence, tail[is_wild.argmax()]), fence + FENCE * spread)
    if highest > limit:
        return max(fence, tail[-1])
    return max(fence, tail[-1], highest)


def _around(distinct: np.ndarray, bulk: np.ndarray, far: float, extremes: tuple[float, float]) -> tuple[float, float]:
    """The bounds, given the lowest and the highest value of a column's bulk."""
    spread = max(bulk[1] - bulk[0], np.diff(distinct).min())
    low = -_upper_bound(-distinct[::-1], -bulk[::-1], spread, far, -extremes[0])
    return float(low), float(_upper_bound(distinct, bulk, spread, far, extremes[1]))


def _without_ends(ascending: np.ndarray, parts: int) -> np.ndarray:
    """The lowest and the highest value that are left without one of so many parts at each end."""
    cut = len(ascending) // parts
    return ascending[[cut, -1 - cut]]


def bounds_of(
    values: np.ndarray, far: float = FAR, extremes: tuple[float, float] = NO_EXTREMES
) -> tuple[float, float] | None:
    """The range that holds a column's ordinary values and its fences. A constant column has none.

    A value beyond a fence is wild if a gap parts it from the rest that is wider than their own range, or if it is
    `far` out. If the values are a sample, `extremes` may give the whole column's lowest and highest.
    """
    known = np.sort(values[~np.isnan(values)]).astype(np.float64)
    distinct = known[np.diff(known, prepend=-np.inf) > 0]
    if len(distinct) < 2:
        return None
    # Among distinct values, a stand-in for "unknown" counts once however often it is used.
    low, high = _around(distinct, _without_ends(distinct, 4), far, extremes)
    # Among rows, a few slips count for little even if each is different. Zeros may be nearly all of a column.
    by_rows = _around(distinct, _without_ends(known[known != 0], 20), math.inf, extremes)
    return max(low, by_rows[0]), min(high, by_rows[1])


def without_wild(times: np.ndarray) -> np.ndarray:
    """Some times in ascending order, without gaps and wild ones. A long thin tail of times is not wild."""
    low, high = bounds_of(times, math.inf) or (-math.inf, math.inf)
    return np.sort(times[(low <= times) & (times <= high)]).astype(np.float64)


def latest_of(times: np.ndarray) -> float:
    """The latest of the nodes' times, of which there must be one.

    A few that lie ahead of the rest, by more than the latest quarter of the nodes span, are taken for slips.
    """
    ordinary = without_wild(times)
    quartile = ordinary[3 * len(ordinary) // 4]
    strays = min(max(int(STRAY_SHARE * len(ordinary)), LEAST_STRAYS), len(ordinary) // 20)
    last = ordinary[-1 - strays :]
    is_apart = np.diff(last) > last[:-1] - quartile
    return float(last[is_apart.argmax()] if is_apart.any() else last[-1])
