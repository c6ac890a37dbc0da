"""The GPU's kernels. They use no atomics and no shapes that depend on data, so a CUDA graph can replay them.

Triton's interpreter runs them in CI. It needs `while` for loaded bounds, and a conversion after each load.
"""

import triton
import triton.language as tl
from triton.language import tensor

from scalegcl.kernels import hashing

GOLDEN, MIX_1, MIX_2 = tl.constexpr(hashing.GOLDEN), tl.constexpr(hashing.MIX_1), tl.constexpr(hashing.MIX_2)
COIN_SHIFT, FEISTEL_ROUNDS = tl.constexpr(64 - hashing.COIN_BITS), tl.constexpr(hashing.FEISTEL_ROUNDS)


@triton.jit
def _mix(z: tensor) -> tensor:
    z = (z ^ (z >> 30)) * tl.full((), MIX_1, tl.uint64)
    z = (z ^ (z >> 27)) * tl.full((), MIX_2, tl.uint64)
    return z ^ (z >> 31)


@triton.jit
def _key(state: tensor, salt: tensor) -> tensor:
    return _mix(tl.load(state).to(tl.uint64) + tl.cast(salt, tl.uint64) * tl.full((), GOLDEN, tl.uint64))


@triton.jit
def _draw(key: tensor, first: tensor, second: tensor) -> tensor:
    counter = (tl.cast(first, tl.uint64) << 32) | tl.cast(second, tl.uint64)
    return _mix(key + counter * tl.full((), GOLDEN, tl.uint64))


@triton.jit
def _below(bits: tensor, limit: tensor) -> tensor:
    return (((bits >> 32) * tl.cast(limit, tl.uint64)) >> 32).to(tl.int32)


@triton.jit
def _survives(key: tensor, v: tensor, u: tensor, threshold: tensor) -> tensor:
    return (_draw(key, v, u) >> COIN_SHIFT).to(tl.int32) >= threshold


@triton.jit
def _span(axis: tl.constexpr, SIZE: tl.constexpr) -> tensor:
    return tl.program_id(axis).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit(do_not_specialize=["count", "size", "rows", "columns", "salt"])
def permute(
    ids: tensor, out: tensor, count: tensor, size: tensor, rows: tensor, columns: tensor, state: tensor, salt: tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    i = _span(0, BLOCK)
    key = _key(state, salt)
    value = tl.load(ids + i, mask=i < count, other=0)
    row, column = value // columns, value % columns
    walking = i < count
    while tl.max(walking.to(tl.int32), axis=0) > 0:
        for turn in tl.static_range(FEISTEL_ROUNDS):
            moved = row + _below(_draw(key, 2 * turn, column), rows)
            row = tl.where(walking, tl.where(moved >= rows, moved - rows, moved), row)
            moved = column + _below(_draw(key, 2 * turn + 1, row), columns)
            column = tl.where(walking, tl.where(moved >= columns, moved - columns, moved), column)
        walking = walking & (row.to(tl.int64) * columns + column >= size)
    tl.store(out + i, row * columns + column, mask=i < count)


@triton.jit
def _odd_fraction(key: tensor, first: tensor, second: tensor) -> tensor:
    """`Key.uniform`, times 2^24."""
    return (_draw(key, first, second) >> 41).to(tl.int64) * 2 + 1


@triton.jit(do_not_specialize=["count", "salt"])
def mask(
    values: tensor, out: tensor, count: tensor, rate: tensor, state: tensor, salt: tensor, BLOCK: tl.constexpr
) -> None:
    i = _span(0, BLOCK)
    kept = _odd_fraction(_key(state, salt), i, 0).to(tl.float32) >= rate * 16777216.0
    tl.store(out + i, tl.where(kept, tl.load(values + i, mask=i < count), 0.0), mask=i < count)


@triton.jit(do_not_specialize=["count", "salt"])
def walk(
    indptr: tensor, indices: tensor, nodes: tensor, out: tensor, count: tensor, state: tensor, salt: tensor,
    STEPS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    i, key = _span(0, BLOCK), _key(state, salt)
    origin = tl.load(nodes + i, mask=i < count, other=0)
    v = origin
    for step in range(STEPS):
        start = tl.load(indptr + v)
        degree = tl.load(indptr + v + 1) - start
        place = start + (_odd_fraction(key, origin, step) * degree >> 24)
        v = tl.where(degree > 0, tl.load(indices + place, mask=degree > 0, other=0), v)
    tl.store(out + i, v, mask=i < count)


@triton.jit(do_not_specialize=["count", "salt", "drop_salt", "threshold"])
def sample(
    indptr: tensor, indices: tensor, left: tensor, right: tensor, nodes: tensor, index: tensor, weight: tensor,
    count: tensor, state: tensor, salt: tensor, drop_state: tensor, drop_salt: tensor, threshold: tensor, boost: tensor,
    LOOPS: tl.constexpr, K: tl.constexpr, SLOTS: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    i = _span(0, ROWS)
    key = _key(state, salt)
    v = tl.load(nodes + i, mask=i < count, other=0)
    start = tl.load(indptr + v)
    degree = (tl.load(indptr + v + 1) - start).to(tl.int32)
    slot = tl.arange(0, SLOTS)[None, :]

    # Floyd's algorithm: K distinct positions in K draws. Each slot makes its own draw, and takes its `top` instead
    # if an earlier slot has that position.
    turn = tl.maximum(slot - 1, 0)
    top = tl.maximum(degree - K, 0)[:, None] + turn
    position = tl.where((degree > K)[:, None], _below(_draw(key, v[:, None], turn), top + 1), top)
    for j in range(1, K):
        settled = tl.max(tl.where(slot == j, position, 0), axis=1)
        position = tl.where((slot > j) & (position == settled[:, None]), top, position)

    taken = tl.minimum(degree, K)
    drawn = (slot >= 1) & (slot <= taken[:, None])
    u = tl.load(indices + start[:, None] + position, mask=drawn, other=0)
    if drop_state is not None:
        drawn = drawn & _survives(_key(drop_state, drop_salt), v[:, None], u, threshold)
    u = tl.where(drawn, u, v[:, None])
    own = tl.load(left + v)
    share = own * degree.to(tl.float32) / tl.maximum(taken, 1).to(tl.float32) * boost
    w = tl.where(drawn, share[:, None], 0.0)
    if LOOPS:
        w = tl.where(slot == 0, own[:, None], w)
    if right is not None:
        w *= tl.load(right + u)
    cell, inside = i[:, None] * (K + 1) + slot, (i < count)[:, None] & (slot <= K)
    tl.store(index + cell, u, mask=inside)
    tl.store(weight + cell, w, mask=inside)


@triton.jit(do_not_specialize=["count"])
def aggregate(
    x: tensor, index: tensor, weight: tensor, bias: tensor, slope: tensor, row_scale: tensor, shift: tensor,
    gain: tensor, out: tensor, count: tensor, WIDTH: tl.constexpr, SLOTS: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    i, c = _span(0, ROWS), _span(1, COLUMNS)
    total, mass = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS,), tl.float32)
    for j in range(SLOTS):
        u = i * SLOTS + j
        w = tl.load(weight + u, mask=i < count, other=0.0)
        if index is not None:
            u = tl.load(index + u, mask=i < count, other=0).to(tl.int64)
        wanted = (w != 0)[:, None] & (c < WIDTH)[None, :]
        row = tl.load(x + u[:, None] * WIDTH + c[None, :], mask=wanted, other=0.0).to(tl.float32)
        if slope is not None:
            row += tl.load(bias + c, mask=c < WIDTH, other=0.0)[None, :]
            row = tl.where(row > 0, row, row * tl.load(slope))
        mass += w
        if row_scale is not None:
            w *= tl.load(row_scale + u)
        total += w[:, None] * row
    if shift is not None:
        total -= mass[:, None] * tl.load(shift + c, mask=c < WIDTH, other=0.0)[None, :]
        total *= tl.load(gain + c, mask=c < WIDTH, other=0.0)[None, :]
    inside = (i < count)[:, None] & (c < WIDTH)[None, :]
    tl.store(out + i[:, None] * WIDTH + c[None, :], total.to(out.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["count"])
def spread(
    grad: tensor, x: tensor, weight: tensor, bias: tensor, slope: tensor, out: tensor, sums: tensor, slope_sums: tensor,
    count: tensor, WIDTH: tl.constexpr, SLOTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    i, c = _span(0, ROWS), _span(1, COLUMNS)
    inside = (i < count)[:, None] & (c < WIDTH)[None, :]
    g = tl.load(grad + i[:, None] * WIDTH + c[None, :], mask=inside, other=0.0).to(tl.float32)
    total, slope_total = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for j in range(SLOTS):
        u = i * SLOTS + j
        cell = u[:, None] * WIDTH + c[None, :]
        share = g * tl.load(weight + u, mask=i < count, other=0.0)[:, None]
        if slope is not None:
            row = tl.load(x + cell, mask=inside, other=0.0).to(tl.float32)
            row += tl.load(bias + c, mask=c < WIDTH, other=0.0)[None, :]
            slope_total += share * tl.minimum(row, 0.0)
            share = tl.where(row > 0, share, share * tl.load(slope))
        total += share
        tl.store(out + cell, share.to(out.dtype.element_ty), mask=inside)
    if slope is not None:
        partial = tl.program_id(0).to(tl.int64) * WIDTH + c
        tl.store(sums + partial, tl.sum(total, axis=0), mask=c < WIDTH)
        tl.store(slope_sums + partial, tl.sum(slope_total, axis=0), mask=c < WIDTH)


@triton.jit
def _tile(matrix: tensor, rows: tensor, count: tensor, columns: tensor, WIDTH: tl.constexpr) -> tensor:
    inside = (rows < count)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(matrix + rows[:, None] * WIDTH + columns[None, :], mask=inside, other=0.0)


@triton.jit(do_not_specialize=["count"])
def fused_forward(
    x: tensor, matrix: tensor, bias: tensor, slope: tensor, weight: tensor, out: tensor, count: tensor,
    INPUTS: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    # Programs that share rows of x are neighbours in the grid, so all but one find them in L2.
    panels: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    i = (tl.program_id(0) // panels).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    c, f = tl.program_id(0) % panels * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, DEPTH)
    panel = _tile(matrix, f, INPUTS, c, WIDTH)
    offset, leak = tl.load(bias + c, mask=c < WIDTH, other=0.0), tl.load(slope)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for j in range(SLOTS):
        u = i * SLOTS + j
        pre = tl.dot(_tile(x, u, count * SLOTS, f, INPUTS), panel) + offset[None, :]
        total += tl.load(weight + u, mask=i < count, other=0.0)[:, None] * tl.where(pre > 0, pre, pre * leak)
    inside = (i < count)[:, None] & (c < WIDTH)[None, :]
    tl.store(out + i[:, None] * WIDTH + c[None, :], total.to(out.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["count"])
def fused_backward(
    grad: tensor, x: tensor, matrix: tensor, bias: tensor, slope: tensor, weight: tensor, matrix_sums: tensor,
    sums: tensor, slope_sums: tensor, count: tensor, INPUTS: tl.constexpr, WIDTH: tl.constexpr, SLOTS: tl.constexpr,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Every tile is held transposed, columns first, so that `share` stays in registers between the two products."""
    c, f = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, DEPTH)
    panel = tl.trans(_tile(matrix, f, INPUTS, c, WIDTH))
    offset, leak = tl.load(bias + c, mask=c < WIDTH, other=0.0), tl.load(slope)
    matrix_total = tl.zeros((COLUMNS, DEPTH), tl.float32)
    total, slope_total = tl.zeros((COLUMNS, ROWS), tl.float32), tl.zeros((COLUMNS, ROWS), tl.float32)
    first = tl.program_id(1) * ROWS
    while first < count:
        i = first + tl.arange(0, ROWS)
        g = tl.trans(_tile(grad, i.to(tl.int64), count, c, WIDTH)).to(tl.float32)
        own_rows = x + i.to(tl.int64)[:, None] * (SLOTS * INPUTS) + f[None, :]
        present = (i < count)[:, None] & (f < INPUTS)[None, :]
        for j in range(SLOTS):
            rows = tl.load(own_rows + j * INPUTS, mask=present, other=0.0)
            pre = tl.dot(panel, tl.trans(rows)) + offset[:, None]
            share = g * tl.load(weight + i * SLOTS + j, mask=i < count, other=0.0)[None, :]
            slope_total += share * tl.minimum(pre, 0.0)
            share = tl.where(pre > 0, share, share * leak)
            total += share
            matrix_total = tl.dot(share.to(rows.dtype), rows, matrix_total)
        first += tl.num_programs(1) * ROWS
    part = tl.program_id(1)
    inside = (c < WIDTH)[:, None] & (f < INPUTS)[None, :]
    tl.store(matrix_sums + (part * INPUTS + f[None, :]) * WIDTH + c[:, None], matrix_total, mask=inside)
    tl.store(sums + part * WIDTH + c, tl.sum(total, axis=1), mask=c < WIDTH)
    tl.store(slope_sums + part * WIDTH + c, tl.sum(slope_total, axis=1), mask=c < WIDTH)


@triton.jit
def _add_edges(
    total: tensor, start: tensor, stop: tensor, v: tensor, c: tensor, indices: tensor, right: tensor, x: tensor,
    drop_state: tensor, drop_salt: tensor, threshold: tensor, FLIPPED: tl.constexpr, WIDTH: tl.constexpr,
    EDGES: tl.constexpr,
) -> tensor:  # fmt: skip
    while start < stop:
        e = start + tl.arange(0, EDGES)
        wanted = e < stop
        u = tl.load(indices + e, mask=wanted, other=0).to(tl.int64)
        if drop_state is not None:
            if FLIPPED:
                wanted = wanted & _survives(_key(drop_state, drop_salt), u, v, threshold)
            else:
                wanted = wanted & _survives(_key(drop_state, drop_salt), v, u, threshold)
        inside = wanted[:, None] & (c < WIDTH)[None, :]
        rows = tl.load(x + u[:, None] * WIDTH + c[None, :], mask=inside, other=0.0).to(tl.float32)
        if right is not None:
            rows *= tl.load(right + u)[:, None]
        total += rows
        start += EDGES
    return total


@triton.jit(do_not_specialize=["first", "drop_salt", "threshold"])
def sum_windows(
    indptr: tensor, indices: tensor, right: tensor, x: tensor, window_rows: tensor, partial: tensor, first: tensor,
    drop_state: tensor, drop_salt: tensor, threshold: tensor, FLIPPED: tl.constexpr, WIDTH: tl.constexpr,
    WINDOW: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Sum each aligned window of edges that lies within one row, so that a hub is many programs' work."""
    window, c = tl.program_id(0).to(tl.int64), _span(1, COLUMNS)
    row, start = tl.load(window_rows + window), window * WINDOW
    if (row >= 0) & (tl.load(indptr + row + 1) >= start + WINDOW):
        total = _add_edges(
            tl.zeros((EDGES, COLUMNS), tl.float32), start, start + WINDOW, first + row, c,
            indices, right, x, drop_state, drop_salt, threshold, FLIPPED, WIDTH, EDGES,
        )  # fmt: skip
        tl.store(partial + window * WIDTH + c, tl.sum(total, axis=0), mask=c < WIDTH)


@triton.jit(do_not_specialize=["first", "drop_salt", "threshold"])
def propagate(
    indptr: tensor, indices: tensor, left: tensor, right: tensor, x: tensor, partial: tensor, out: tensor,
    first: tensor, boost: tensor, drop_state: tensor, drop_salt: tensor, threshold: tensor, FLIPPED: tl.constexpr,
    LOOPS: tl.constexpr, WIDTH: tl.constexpr, WINDOW: tl.constexpr, EDGES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, c = tl.program_id(0).to(tl.int64), _span(1, COLUMNS)
    v, start, stop = first + row, tl.load(indptr + row), tl.load(indptr + row + 1)
    total = tl.zeros((EDGES, COLUMNS), tl.float32)
    window, last = (start + WINDOW - 1) // WINDOW, stop // WINDOW
    if window < last:
        total = _add_edges(
            total, start, window * WINDOW, v, c,
            indices, right, x, drop_state, drop_salt, threshold, FLIPPED, WIDTH, EDGES,
        )  # fmt: skip
        start = last * WINDOW
        while window < last:
            total += _tile(partial, window + tl.arange(0, EDGES), last, c, WIDTH)
            window += EDGES
    total = _add_edges(
        total, start, stop, v, c, indices, right, x, drop_state, drop_salt, threshold, FLIPPED, WIDTH, EDGES
    )
    result = tl.sum(total, axis=0) * boost
    if LOOPS:
        own = tl.load(x + v * WIDTH + c, mask=c < WIDTH, other=0.0).to(tl.float32)
        if right is not None:
            own *= tl.load(right + v)
        result += own
    result *= tl.load(left + row)
    tl.store(out + row * WIDTH + c, result.to(out.dtype.element_ty), mask=c < WIDTH)
