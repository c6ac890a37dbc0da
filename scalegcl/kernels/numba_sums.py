"""The CPU's sums of rows. Every output row belongs to one thread, so results do not depend on their number."""

import numpy as np
from numba import prange

from scalegcl.kernels.jit import Array, parallel, serial, uncounted
from scalegcl.kernels.numba_draws import survives
from scalegcl.kernels.vectors import Mix, add_rows, plain_row, prefetch_row, rows_ahead, store_row

ROWS_PER_TASK = 256
LONG_ROW = 1024  # Longer rows are summed in pieces, or rounding would grow with the degree.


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
            u = index[i, j]
            w = weight[i, j]
            nodes[count] = u
            if len(row_scale):
                weights[count] = w * row_scale[u]
            else:
                weights[count] = w
            count += w != 0
    start = 0
    filled = nodes[:count]
    for i in range(len(index)):
        mass = np.float32(0)
        stop = start
        for j in range(index.shape[1]):
            mass = mass + weight[i, j]
            stop = stop + (weight[i, j] != 0)
        total[:] = 0
        add_rows(total, x, filled, start, weights[start:stop], rows_ahead(x))
        for c in range(x.shape[1]):
            out[i, c] = (total[c] - mass * shift[c]) * gain[c]
        start = stop


@parallel
def gather_features(
    x: Array, index: Array, weight: Array, row_scale: Array, shift: Array, gain: Array, out: Array
) -> None:
    """Write the weighted sums of scaled feature rows."""
    for task in prange(-(-len(index) // ROWS_PER_TASK)):
        rows = slice(task * ROWS_PER_TASK, (task + 1) * ROWS_PER_TASK)
        size = ROWS_PER_TASK * index.shape[1]
        total = np.empty(x.shape[1], np.float32)
        nodes = np.empty(size, np.int32)
        weights = np.empty(size, np.float32)
        _gather_rows(x, index[rows], weight[rows], row_scale, shift, gain, out[rows], total, nodes, weights)


@uncounted
def move_rows(x: Array, index: Array, rows: Array, into_x: bool) -> None:
    """Copy rows out of x, or into it."""
    ahead = rows_ahead(x)
    for i in range(len(index)):
        prefetch_row(x, np.int64(index[min(i + ahead, len(index) - 1)]))
        if into_x:
            source = rows[i]
            target = x[index[i]]
        else:
            source = x[index[i]]
            target = rows[i]
        for c in range(len(source)):
            target[c] = source[c]


@parallel
def aggregate(x: Array, index: Array, weight: Array, bias: Array, slope: float, out: Array) -> None:
    """Write a block's weighted sums of the activated rows of x."""
    rows, slots = index.shape
    for i in prange(rows):
        out[i] = 0
        ahead = min(i + 1, rows - 1)
        for j in range(slots):
            if weight[ahead, j] != 0:
                prefetch_row(x, index[ahead, j])
            u = index[i, j]
            w = weight[i, j]
            if w != 0:
                leak = w * slope
                for c in range(x.shape[1]):
                    value = x[u, c] + bias[c]
                    out[i, c] += value * (w if value > 0 else leak)


@serial
def transpose_block(index: Array, weight: Array, inputs: int) -> tuple[Array, Array, Array]:
    """For each input row of a block, list the output rows that take it, with their weights."""
    offsets = np.zeros(inputs + 2, np.int64)
    for i in range(len(index)):
        for j in range(index.shape[1]):
            offsets[index[i, j] + 2] += weight[i, j] != 0
    offsets = np.cumsum(offsets)
    rows = np.empty(offsets[-1], np.int32)
    weights = np.empty(offsets[-1], np.float32)
    for i in range(len(index)):
        for j in range(index.shape[1]):
            if weight[i, j] != 0:
                place = offsets[index[i, j] + 1]
                rows[place] = i
                weights[place] = weight[i, j]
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
    """Write the gradient of `aggregate`.

    `out` may be `x`. `sums` and `slope_sums` take one row of partial sums for each task.
    """
    tasks, width = sums.shape
    for task in prange(tasks):
        low = len(x) * task // tasks
        high = len(x) * (task + 1) // tasks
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
    one = np.float32(1)
    ahead = rows_ahead(x)
    weights[:] = boost
    is_plain = not (threshold or len(right) or len(edge_weights) or x.shape[1] % 32) and boost == 1
    for row in range(low, high):
        v = first + row
        stop = indptr[row + 1]
        long = stop - indptr[row] > LONG_ROW
        mix = left[row] * hop[0], hop[1], hop[2]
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
                    kept = threshold == 0 or survives(drop_key, u if flipped else v, v if flipped else u, threshold)
                    weights[j] = np.float32(boost) * (right[u] if len(right) else one) * np.float32(kept)
                    if len(edge_weights):
                        weights[j] *= edge_weights[start + j]
            add_rows(total, x, indices, start, weights[:count], ahead)
            if long and (start + count == stop or (start + count - indptr[row]) % LONG_ROW < ahead):
                for c in range(len(total)):
                    carried[c] = carried[c] + total[c]
                    total[c] = 0
        if loops:
            own[0] = v
            weights[ahead] = right[v] if len(right) else one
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
    """Take one hop, with a task for each run of rows between `bounds`."""
    for task in prange(len(bounds) - 1):
        total = np.empty(x.shape[1], np.float32)
        carried = np.empty(x.shape[1], np.float32)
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
