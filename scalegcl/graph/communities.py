"""Communities of a capped size, by label propagation."""

import numpy as np
from numba import prange

from scalegcl.base.progress import track
from scalegcl.kernels.jit import Array, parallel, uncounted
from scalegcl.kernels.vectors import prefetch_row

# A stored run's seeds depend on these.
ROUNDS = 5
VOTERS = 16
ROUNDS_TOGETHER = 7
LEAST_BATCHES = 256
MOST_AT_ONCE = 2**14
TASKS = 64
NODES_AHEAD = 3


@uncounted
def _voters(indptr: Array, v: int, turn: int) -> range:
    """Some of a node's edges, evenly spread, and others at each turn."""
    degree = indptr[v + 1] - indptr[v]
    stride = max(degree // VOTERS, 1)
    first = indptr[v] + turn * max(degree - stride * (VOTERS - 1) - 1, 0) // (ROUNDS - 1)
    return range(first, first + stride * min(degree, VOTERS), stride)


@uncounted
def _favourite(
    indptr: Array, indices: Array, cap: int, labels: Array, sizes: Array, votes: Array, v: int, turn: int
) -> int:
    """The commonest community with room among some of a node's neighbours.

    A node's row of `labels` has its community, and may have a larger one that it must stay within.
    """
    for edge in _voters(indptr, min(v + NODES_AHEAD, len(labels) - 1), turn):
        prefetch_row(labels, int(indices[edge]))
    own = labels[v, 0]
    count = 0
    for edge in _voters(indptr, v, turn):
        votes[count] = labels[indices[edge], 0]
        count += labels.shape[1] == 1 or labels[indices[edge], 1] == labels[v, 1]
    votes[count:] = -1
    best = own
    most = 0
    for label in votes[:count]:
        same = np.int32(0)
        for other in range(VOTERS):  # A fixed length becomes two vector comparisons.
            same = np.int32(same + np.int32(votes[other] == label))
        support = 2 * same + (label == own)
        if support > most and (label == own or sizes[label] < cap):
            best = label
            most = support
    return best


@uncounted
def _join(cap: int, labels: Array, sizes: Array, v: int, label: int) -> None:
    own = labels[v, 0]
    if own != label and sizes[label] < cap:
        sizes[own], sizes[label], labels[v, 0] = sizes[own] - 1, sizes[label] + 1, label


@uncounted
def _vote_in_turn(indptr: Array, indices: Array, cap: int, labels: Array, sizes: Array, votes: Array) -> None:
    """One after another, the nodes join their favourites."""
    for turn in range(ROUNDS):
        for v in range(len(labels)):
            _join(cap, labels, sizes, v, _favourite(indptr, indices, cap, labels, sizes, votes, v, turn))


@parallel
def _vote_together(indptr: Array, indices: Array, cap: int, labels: Array, sizes: Array, turn: int) -> None:
    """One round on all threads. Many nodes choose before any of them joins, so the threads' number changes nothing."""
    chosen = np.empty(min(len(labels) // LEAST_BATCHES + 1, MOST_AT_ONCE), np.int32)
    for first in range(0, len(labels), len(chosen)):
        count = min(len(chosen), len(labels) - first)
        for task in prange(TASKS):
            votes = np.empty(VOTERS + 1, np.int32)
            for i in range(count * task // TASKS, count * (task + 1) // TASKS):
                chosen[i] = _favourite(indptr, indices, cap, labels, sizes, votes, first + i, turn)
        for i in range(count):
            _join(cap, labels, sizes, first + i, chosen[i])


def communities(indptr: Array, indices: Array, cap: int, within: Array | None = None, together: bool = False) -> Array:
    """Find each node's community. None has over `cap` nodes, and each lies inside one of those `within`."""
    own = np.arange(len(indptr) - 1, dtype=np.int32)
    if within is None:
        labels = own.reshape(-1, 1)
    else:
        labels = np.stack([own, within], 1)
    sizes = np.ones_like(own)
    if together:
        with track("Finding communities", ROUNDS_TOGETHER, "rounds") as meter:
            for turn in range(ROUNDS_TOGETHER):
                _vote_together(indptr, indices, cap, labels, sizes, turn % ROUNDS)
                meter.advance()
    else:
        _vote_in_turn(indptr, indices, cap, labels, sizes, np.empty(VOTERS + 1, np.int32))
    return labels[:, 0].copy()
