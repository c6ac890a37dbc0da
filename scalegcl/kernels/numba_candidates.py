"""Whom a node may link to next: a walk of up to three hops with bounded work, and the best nodes that it reaches.

A walk carries several channels. With A a channel's matrix and D the degrees, they reach:

    channel 0, and 3 on    A,  A D^-½ A,  A D^-½ A D^-½ A
    channel 1              A,  A D⁻¹ A,   A D⁻¹ A D⁻¹ A
    channel 2              A,  A D^-½ A,  (A D^-½ A D^-½)² A, where each entry is squared to favour the likest nodes

The first three take every edge as 1, and each later one has a column of `strengths`.
"""

import numpy as np

from scalegcl.kernels.jit import Array, serial, uncounted

PLAIN_CHANNELS = 3
HOPS = 3
MARK = HOPS  # the column of `slots` after the hops'
LINKED = 1
CHOSEN = 2
BUCKETS = 2**11  # A positive float32's top bits: eight to a factor of 2.
BUCKET_SHIFT = 20
HUB_SHARE = 4  # One node may take this part of a hop's budget.


@uncounted
def _take_best(bits: Array, costs: Array, count: int, allowed: int, totals: Array, taken: Array) -> int:
    """Put the places of the highest keys in `taken`, as many as are `allowed` to cost, and return their number.

    Keys within a tenth of each other may count as equal, which needs no sorting. A key of 0 is never taken.
    """
    highest = 0
    lowest = BUCKETS
    for i in range(count):
        bucket = bits[i] >> BUCKET_SHIFT
        totals[bucket] += costs[i]
        highest = max(highest, bucket)
        lowest = min(lowest, bucket if bucket else BUCKETS)
    last = lowest - 1  # the bucket that does not fit whole
    for bucket in range(highest, lowest - 1, -1):
        if last < lowest and totals[bucket] > allowed:
            last = bucket
        if last < lowest:
            allowed -= totals[bucket]
        totals[bucket] = 0
    totals[0] = 0
    size = 0
    for i in range(count):
        bucket = bits[i] >> BUCKET_SHIFT
        if bucket > last or (bucket == last and bucket and costs[i] <= allowed):
            allowed -= costs[i] * (bucket == last)
            taken[size] = i
            size += 1
    return size


@uncounted
def _push(
    indptr: Array,
    indices: Array,
    strengths: Array,
    node: int,
    visits: int,
    x: Array,
    slots: Array,
    reached: Array,
    sums: Array,
    count: int,
) -> int:
    """Add x to so many of a node's neighbours, evenly spaced, and return the new number of nodes reached."""
    start = indptr[node]
    degree = indptr[node + 1] - start
    stride = degree / max(visits, 1)
    for visit in range(visits):
        edge = start + int(visit * stride)
        other = indices[edge]
        slot = slots[other] - 1
        if slot < 0:
            slot = count
            count += 1
            slots[other] = count
            reached[slot] = other
            for c in range(len(x)):
                sums[slot, c] = 0
        for c in range(PLAIN_CHANNELS):
            sums[slot, c] += x[c]
        for c in range(strengths.shape[1]):
            sums[slot, PLAIN_CHANNELS + c] += x[PLAIN_CHANNELS + c] * strengths[edge, c]
    return count


@serial
def walk(
    indptr: Array,
    indices: Array,
    strengths: Array,
    starts: Array,
    weights: Array,
    hops: int,
    budget: int,
    scratch: tuple,
) -> None:
    """Walk from some nodes. `scratch` gets the nodes that each hop reaches, and their sums.

    A hop visits at most `budget` edges. It goes on from the nodes that have most to give each neighbour.
    """
    slots, reached, sums, counts, keys, bits, costs, totals, taken = scratch
    x = np.empty(sums.shape[2], np.float32)
    counts[:] = 0
    for i in range(len(starts)):
        x[:] = weights[i]
        visits = min(indptr[starts[i] + 1] - indptr[starts[i]], budget // len(starts))
        counts[0] = _push(indptr, indices, strengths, starts[i], visits, x, slots[:, 0], reached[0], sums[0], counts[0])
    for hop in range(1, hops):
        for i in range(counts[hop - 1]):
            degree = indptr[reached[hop - 1, i] + 1] - indptr[reached[hop - 1, i]]
            costs[i] = min(degree, budget // HUB_SHARE)
            keys[i] = sums[hop - 1, i, 0] / np.sqrt(np.float32(degree))
        for i in taken[: _take_best(bits, costs, counts[hop - 1], budget, totals, taken)]:
            node = reached[hop - 1, i]
            damping = 1 / np.sqrt(np.float32(indptr[node + 1] - indptr[node]))
            for c in range(len(x)):
                x[c] = sums[hop - 1, i, c] * damping
            x[1] *= damping
            if hop == 2:
                x[2] *= x[2]
            counts[hop] = _push(
                indptr, indices, strengths, node, costs[i], x, slots[:, hop], reached[hop], sums[hop], counts[hop]
            )


@uncounted
def _choose(node: int, marks: Array, appeal: Array, barred: int, found: Array, size: int) -> int:
    """Add a node to the candidates if it may be one and is not yet, and return their new number."""
    if node < 0 or not appeal[node] or marks[node] & (barred | CHOSEN):
        return size
    marks[node] |= CHOSEN
    found[size] = node
    return size + 1


@serial
def _choose_best(
    hop: int, channels: Array, each: int, appeal: Array, barred: int, scratch: tuple, found: Array, size: int
) -> int:
    """Add about the `each` best nodes of a hop, by each of these channels."""
    slots, reached, sums, counts, keys, bits, costs, totals, taken = scratch
    marks = slots[:, MARK]
    count = counts[hop]
    factors = np.empty(count, np.float32)
    for i in range(count):
        factors[i] = appeal[reached[hop, i]] * (marks[reached[hop, i]] & barred == 0)
        costs[i] = 1
    for channel in channels:
        for i in range(count):
            keys[i] = sums[hop, i, channel] * factors[i]
        for i in taken[: _take_best(bits, costs, count, each, totals, taken)]:
            size = _choose(reached[hop, i], marks, appeal, barred, found, size)
    return size


@serial
def candidates(
    indptr: Array, indices: Array, strengths: Array, askers: Array, starts: Array, weights: Array,
    told: Array, choosing: Array, budget: int, each: int, appeal: Array, repeats: bool,
    popular: Array, offered: Array, forced_ends: Array, forced: Array, scratch: tuple,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """Each asker's candidates, and their signals in each of the hops that are `told`.

    They are the best by each channel in `choosing`, the first of each list in `popular`, and those that are `offered`.
    A node whose `appeal` is 0 is none. The asker's `forced` nodes come last, whatever they are.
    Return where each asker's candidates end, the candidates, whether each is linked to its asker, and the signals.
    """
    slots, reached, sums, counts = scratch[:4]
    marks = slots[:, MARK]
    channels = sums.shape[2]
    most = len(askers) * (each * (len(told) * len(choosing) + len(popular)) + offered.shape[1]) + len(forced)
    ends = np.zeros(len(askers) + 1, np.int64)
    found = np.empty(most, np.int32)
    is_linked = np.empty(most, np.bool_)
    signals = np.empty((most, len(told) * channels), np.float32)
    barred = 0 if repeats else LINKED
    for a, asker in enumerate(askers):
        neighbours = indices[indptr[asker] : indptr[asker + 1]]
        for node in neighbours:
            marks[node] = LINKED
        marks[asker] = CHOSEN
        walk(indptr, indices, strengths, starts[a], weights[a], told[-1] + 1, budget, scratch)
        size = ends[a]
        for hop in told:
            size = _choose_best(hop, choosing, each, appeal, barred, scratch, found, size)
        for nodes in popular:
            left = each
            for node in nodes:
                if not left:
                    break
                left -= node != asker and marks[node] & barred == 0
                size = _choose(node, marks, appeal, barred, found, size)
        for node in offered[a]:
            size = _choose(node, marks, appeal, barred, found, size)
        for node in forced[forced_ends[a] : forced_ends[a + 1]]:
            found[size] = node
            size += 1
        ends[a + 1] = size

        for row in range(ends[a], size):
            node = found[row]
            is_linked[row] = marks[node] & LINKED != 0
            for h, hop in enumerate(told):
                slot = slots[node, hop] - 1
                for c in range(channels):
                    signals[row, h * channels + c] = sums[hop, slot, c] if slot >= 0 else 0
        for node in found[ends[a] : size]:
            marks[node] = 0
        for node in neighbours:
            marks[node] = 0
        marks[asker] = 0
        for hop in range(HOPS):
            for node in reached[hop, : counts[hop]]:
                slots[node, hop] = 0
    return ends, found[: ends[-1]], is_linked[: ends[-1]], signals[: ends[-1]]


def new_scratch(nodes: int, channels: int, budget: int) -> tuple:
    """What one thread's walks work in. They leave it as they found it."""
    keys = np.empty(budget, np.float32)
    return (
        np.zeros((nodes, HOPS + 1), np.int32),  # each node's place in each hop, from 1, and its mark
        np.empty((HOPS, budget), np.int32),  # the nodes that each hop has reached
        np.empty((HOPS, budget, channels), np.float32),  # their sums
        np.zeros(HOPS, np.int64),  # their number
        keys,
        keys.view(np.int32),
        np.empty(budget, np.int64),  # what each key costs
        np.zeros(BUCKETS, np.int64),  # what each bucket costs
        np.empty(budget, np.int32),  # the places of the best keys
    )


@serial
def relative_to_best(signals: Array, ends: Array, own_ends: Array) -> None:
    """Divide each asker's signals by the largest among its candidates up to `own_ends`."""
    gains = np.empty(signals.shape[1], np.float32)
    for a in range(len(own_ends)):
        gains[:] = 1e-30
        for row in range(ends[a], own_ends[a]):
            for c in range(len(gains)):
                gains[c] = max(gains[c], signals[row, c])
        for c in range(len(gains)):
            gains[c] = 1 / gains[c]
        for row in range(ends[a], ends[a + 1]):
            for c in range(len(gains)):
                signals[row, c] = min(signals[row, c] * gains[c], 1)


@serial
def best_rows(scores: Array, ends: Array, count: int) -> Array:
    """The rows of each asker's highest scores, best first, and -1 where it has no more."""
    best = np.full((len(ends) - 1, count), -1, np.int64)
    for a in range(len(best)):
        size = 0
        for row in range(ends[a], ends[a + 1]):
            if size == count and scores[row] <= scores[best[a, size - 1]]:
                continue
            size = min(size + 1, count)
            place = size - 1
            while place and scores[best[a, place - 1]] < scores[row]:
                best[a, place] = best[a, place - 1]
                place -= 1
            best[a, place] = row
    return best


@serial
def inner_products(vectors: Array, bounds: Array, askers: Array, ends: Array, nodes: Array) -> Array:
    """Those of each candidate's vector with its asker's, for each run of columns between `bounds`."""
    products = np.empty((len(nodes), len(bounds) - 1), np.float32)
    for a, asker in enumerate(askers):
        for row in range(ends[a], ends[a + 1]):
            for run in range(len(bounds) - 1):
                columns = slice(bounds[run], bounds[run + 1])
                products[row, run] = np.dot(vectors[asker, columns], vectors[nodes[row], columns])
    return products
