"""The CPU's inner loops. Every output row belongs to one thread, so results do not depend on their number."""

from typing import Any

import numpy as np
from numba import njit, prange, uint64

from scalegcl.kernels.hashing import COIN_BITS, FEISTEL_ROUNDS, GOLDEN, MIX_1, MIX_2
from scalegcl.kernels.vectors import Mix, add_rows, plain_row, prefetch_row, rows_ahead, store_row

Array = np.ndarray
serial: Any = njit(cache=True, nogil=True, fastmath={"contract"})
# For loops that allocate nothing. Counting the references to their slices would cost more than their sums.
uncounted: Any = njit(cache=True, nogil=True, fastmath={"contract"}, _nrt=False)
parallel: Any = njit(cache=True, nogil=True, parallel=True, fastmath={"contract"})

ROWS_PER_TASK = 256
LONG_ROW = 1024  # Longer rows are summed in pieces, or rounding would grow with the degree.


@serial
def draw(key: int, first: int, second: int) -> int:
    z = uint64(key) + ((uint64(first) << uint64(32)) | uint64(second)) * uint64(GOLDEN)
    z = (z ^ (z >> uint64(30))) * uint64(MIX_1)
    z = (z ^ (z >> uint64(27))) * uint64(MIX_2)
    return z ^ (z >> uint64(31))


@serial
def below(bits: int, limit: int) -> int:
    return np.int64(((bits >> uint64(32)) * uint64(limit)) >> uint64(32))


@serial
def _survives(key: int, v: int, u: int, threshold: int) -> bool:
    return np.int64(draw(key, v, u) >> uint64(64 - COIN_BITS)) >= threshold


@serial
def shuffled(value: int, size: int, rows: int, columns: int, key: int) -> int:
    """A Feistel network on a rows × columns grid, repeated until it lands below `size`."""
    row, column = np.int64(np.uint32(value) // np.uint32(columns)), np.int64(np.uint32(value) % np.uint32(columns))
    while True:
        for turn in range(FEISTEL_ROUNDS):
            row += below(draw(key, 2 * turn, column), rows)
            row -= rows * (row >= rows)
            column += below(draw(key, 2 * turn + 1, row), columns)
            column -= columns * (column >= columns)
        if row * columns + column < size:
            return row * columns + column


@parallel
def permute(ids: Array, size: int, rows: int, columns: int, key: int, out: Array) -> None:
    # With more ids than the range has, most are repeats, and looking them up is cheaper.
    images = np.empty(size if 2 * size <= len(ids) else 0, np.int32)
    for i in prange(len(images)):
        images[i] = shuffled(np.int32(i), size, rows, columns, key)
    for i in prange(len(ids)):
        out[i] = images[ids[i]] if len(images) else shuffled(ids[i], size, rows, columns, key)


@parallel
def sample(
    indptr: Array,
    indices: Array,
    edge_weights: Array,
    left: Array,
    right: Array,
    loops: bool,
    nodes: Array,
    key: int,
    drop_key: int,
    threshold: int,
    boost: float,
    index: Array,
    weight: Array,
) -> None:
    k = index.shape[1] - 1
    for i in prange(len(nodes)):
        v = nodes[i]
        degree = indptr[v + 1] - indptr[v]
        taken = min(degree, k)
        for j in range(taken):
            position = j
            if degree > k:  # Floyd's algorithm: k distinct positions in k draws
                position = below(draw(key, v, j), degree - k + j + 1)
                seen = False
                for earlier in range(j):
                    seen |= index[i, 1 + earlier] == position
                if seen:
                    position = degree - k + j
            index[i, 1 + j] = position
        share = left[v] * np.float32(degree) / np.float32(max(taken, 1)) * np.float32(boost)
        for j in range(k):
            edge = indptr[v] + index[i, 1 + j] if j < taken else 0
            u = indices[edge] if j < taken else v
            if j < taken and (threshold == 0 or _survives(drop_key, v, u, threshold)):
                index[i, 1 + j], weight[i, 1 + j] = u, share * right[u] if len(right) else share
                if len(edge_weights):
                    weight[i, 1 + j] *= edge_weights[edge]
            else:
                index[i, 1 + j], weight[i, 1 + j] = v, 0
        index[i, 0] = v
        weight[i, 0] = left[v] * (right[v] if len(right) else np.float32(1)) if loops else 0


@serial
def deduplicate(index: Array) -> Array:
    """Renumber `index` in place, and return the distinct nodes, those of slot 0 first."""
    capacity = 16
    while capacity < 2 * index.size:
        capacity *= 2
    table = np.full(capacity, -1, np.int32)
    nodes = np.empty(index.size, np.int32)
    count = 0
    for low, high in ((0, 1), (1, index.shape[1])):
        for i in range(len(index)):
            for j in range(low, high):
                u = index[i, j]
                place = below(uint64(u) * uint64(GOLDEN), capacity)
                while table[place] >= 0 and nodes[table[place]] != u:
                    place = (place + 1) & (capacity - 1)
                if table[place] < 0:
                    table[place], nodes[count] = count, u
                    count += 1
                index[i, j] = table[place]
    return nodes[:count]


@uncounted
def _gather_rows(
    x: Array,
    index: Array,
    weight: Array,
    row_scale: Array,
    shift: Array,
    gain: Array,
    out: Array,
    total: Array,
    nodes: Array,
    weights: Array,
) -> None:
    count = 0
    for i in range(len(index)):
        for j in range(index.shape[1]):
            u, w = index[i, j], weight[i, j]
            nodes[count], weights[count] = u, w * row_scale[u] if len(row_scale) else w
            count += w != 0
    start, filled = 0, nodes[:count]
    for i in range(len(index)):
        mass, stop = np.float32(0), start
        for j in range(index.shape[1]):
            mass, stop = mass + weight[i, j], stop + (weight[i, j] != 0)
        total[:] = 0
        add_rows(total, x, filled, start, weights[start:stop], rows_ahead(x))
        for c in range(x.shape[1]):
            out[i, c] = (total[c] - mass * shift[c]) * gain[c]
        start = stop


@parallel
def gather_features(
    x: Array, index: Array, weight: Array, row_scale: Array, shift: Array, gain: Array, out: Array
) -> None:
    for task in prange(-(-len(index) // ROWS_PER_TASK)):
        rows, size = slice(task * ROWS_PER_TASK, (task + 1) * ROWS_PER_TASK), ROWS_PER_TASK * index.shape[1]
        total, nodes, weights = np.empty(x.shape[1], np.float32), np.empty(size, np.int32), np.empty(size, np.float32)
        _gather_rows(x, index[rows], weight[rows], row_scale, shift, gain, out[rows], total, nodes, weights)


@uncounted
def move_rows(x: Array, index: Array, rows: Array, into_x: bool) -> None:
    ahead = rows_ahead(x)
    for i in range(len(index)):
        prefetch_row(x, np.int64(index[min(i + ahead, len(index) - 1)]))
        source, target = (rows[i], x[index[i]]) if into_x else (x[index[i]], rows[i])
        for c in range(len(source)):
            target[c] = source[c]


@parallel
def aggregate(x: Array, index: Array, weight: Array, bias: Array, slope: float, out: Array) -> None:
    rows, slots = index.shape
    for i in prange(rows):
        out[i] = 0
        ahead = min(i + 1, rows - 1)
        for j in range(slots):
            if weight[ahead, j] != 0:
                prefetch_row(x, index[ahead, j])
            u, w = index[i, j], weight[i, j]
            if w != 0:
                leak = w * slope
                for c in range(x.shape[1]):
                    value = x[u, c] + bias[c]
                    out[i, c] += value * (w if value > 0 else leak)


@serial
def transpose_block(index: Array, weight: Array, inputs: int) -> tuple[Array, Array, Array]:
    offsets = np.zeros(inputs + 2, np.int64)
    for i in range(len(index)):
        for j in range(index.shape[1]):
            offsets[index[i, j] + 2] += weight[i, j] != 0
    offsets = np.cumsum(offsets)
    rows, weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
    for i in range(len(index)):
        for j in range(index.shape[1]):
            if weight[i, j] != 0:
                place = offsets[index[i, j] + 1]
                rows[place], weights[place] = i, weight[i, j]
                offsets[index[i, j] + 1] += 1
    return offsets[:-1], rows, weights


@uncounted
def _spread_rows(
    grad: Array,
    offsets: Array,
    rows: Array,
    weights: Array,
    x: Array,
    bias: Array,
    slope: float,
    out: Array,
    sums: Array,
    slope_sums: Array,
    total: Array,
) -> None:
    for u in range(len(x)):
        total[:] = 0
        add_rows(total, grad, rows, offsets[u], weights[offsets[u] : offsets[u + 1]], rows_ahead(grad))
        for c in range(len(total)):
            value = x[u, c] + bias[c]
            slope_sums[c] += total[c] * (np.float32(0) if value > 0 else value)
            total[c] *= np.float32(1) if value > 0 else slope
        for c in range(len(total)):
            sums[c] += total[c]
            out[u, c] = total[c]


@parallel
def spread(
    grad: Array,
    offsets: Array,
    rows: Array,
    weights: Array,
    x: Array,
    bias: Array,
    slope: float,
    out: Array,
    sums: Array,
    slope_sums: Array,
) -> None:
    """`out` may be `x`. `sums` and `slope_sums` take one row of partial sums for each task."""
    tasks, width = sums.shape
    for task in prange(tasks):
        low, high = len(x) * task // tasks, len(x) * (task + 1) // tasks
        _spread_rows(
            grad,
            offsets[low:],
            rows,
            weights,
            x[low:high],
            bias,
            slope,
            out[low:high],
            sums[task],
            slope_sums[task],
            np.empty(width, np.float32),
        )


@uncounted
def _propagate_rows(
    indptr: Array,
    indices: Array,
    edge_weights: Array,
    left: Array,
    right: Array,
    loops: bool,
    first: int,
    low: int,
    high: int,
    drop_key: int,
    threshold: int,
    boost: float,
    flipped: bool,
    hop: Mix,
    x: Array,
    out: Array,
    total: Array,
    carried: Array,
    weights: Array,
    own: Array,
) -> None:
    one, ahead = np.float32(1), rows_ahead(x)
    weights[:] = boost
    is_plain = not (threshold or len(right) or len(edge_weights) or x.shape[1] % 32) and boost == 1
    for row in range(low, high):
        v, stop = first + row, indptr[row + 1]
        long, mix = stop - indptr[row] > LONG_ROW, (left[row] * hop[0], hop[1], hop[2])
        if is_plain and not long:
            plain_row(out, x, (row, v), mix, indices, indptr[row], stop, loops, ahead)
            continue
        total[:] = 0
        if long:
            carried[:] = 0
        for start in range(indptr[row], stop, ahead):
            count = min(ahead, stop - start)
            if threshold or len(right) or len(edge_weights):
                for j in range(count):
                    u = indices[start + j]
                    kept = threshold == 0 or _survives(drop_key, u if flipped else v, v if flipped else u, threshold)
                    weights[j] = np.float32(boost) * (right[u] if len(right) else one) * np.float32(kept)
                    if len(edge_weights):
                        weights[j] *= edge_weights[start + j]
            add_rows(total, x, indices, start, weights[:count], ahead)
            if long and (start + count == stop or (start + count - indptr[row]) % LONG_ROW < ahead):
                for c in range(len(total)):
                    carried[c], total[c] = carried[c] + total[c], 0
        if loops:
            own[0], weights[ahead] = v, right[v] if len(right) else one
            add_rows(carried if long else total, x, own, 0, weights[ahead:], 0)
        store_row(out, x, (row, v), mix, carried if long else total)


@parallel
def propagate(
    indptr: Array,
    indices: Array,
    edge_weights: Array,
    left: Array,
    right: Array,
    loops: bool,
    first: int,
    bounds: Array,
    drop_key: int,
    threshold: int,
    boost: float,
    flipped: bool,
    hop: Mix,
    x: Array,
    out: Array,
) -> None:
    for task in prange(len(bounds) - 1):
        total, carried = np.empty(x.shape[1], np.float32), np.empty(x.shape[1], np.float32)
        _propagate_rows(
            indptr,
            indices,
            edge_weights,
            left,
            right,
            loops,
            first,
            bounds[task],
            bounds[task + 1],
            drop_key,
            threshold,
            boost,
            flipped,
            hop,
            x,
            out,
            total,
            carried,
            np.empty(rows_ahead(x) + 1, np.float32),
            np.empty(1, np.int32),
        )
