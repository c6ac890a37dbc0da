"""A GPU's sums. They use no atomics and no shapes that depend on data, so a CUDA graph can replay them.

Triton's interpreter runs them in CI. It needs `while` for loaded bounds, and a conversion after each load.
"""

import triton
import triton.language as tl
from triton.language import tensor

from scalegcl.kernels.triton_draws import key_of, span, survives


@triton.jit(do_not_specialize=["count"])
def aggregate(
    x: tensor,
    index: tensor,
    weight: tensor,
    bias: tensor,
    slope: tensor,
    row_scale: tensor,
    shift: tensor,
    gain: tensor,
    out: tensor,
    count: tensor,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write weighted sums of rows, which it may first scale or activate."""
    i = span(0, ROWS)
    c = span(1, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    mass = tl.zeros((ROWS,), tl.float32)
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
    grad: tensor,
    x: tensor,
    weight: tensor,
    bias: tensor,
    slope: tensor,
    out: tensor,
    sums: tensor,
    slope_sums: tensor,
    count: tensor,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write the gradient of `aggregate`."""
    i = span(0, ROWS)
    c = span(1, COLUMNS)
    inside = (i < count)[:, None] & (c < WIDTH)[None, :]
    g = tl.load(grad + i[:, None] * WIDTH + c[None, :], mask=inside, other=0.0).to(tl.float32)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    slope_total = tl.zeros((ROWS, COLUMNS), tl.float32)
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
    x: tensor,
    matrix: tensor,
    bias: tensor,
    slope: tensor,
    weight: tensor,
    out: tensor,
    count: tensor,
    INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Multiply, activate and sum the first layer, without storing the product."""
    # Programs that share rows of x are neighbours in the grid, so all but one find them in L2.
    panels: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    i = (tl.program_id(0) // panels).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    c = tl.program_id(0) % panels * COLUMNS + tl.arange(0, COLUMNS)
    f = tl.arange(0, DEPTH)
    panel = _tile(matrix, f, INPUTS, c, WIDTH)
    offset = tl.load(bias + c, mask=c < WIDTH, other=0.0)
    leak = tl.load(slope)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for j in range(SLOTS):
        u = i * SLOTS + j
        pre = tl.dot(_tile(x, u, count * SLOTS, f, INPUTS), panel) + offset[None, :]
        total += tl.load(weight + u, mask=i < count, other=0.0)[:, None] * tl.where(pre > 0, pre, pre * leak)
    inside = (i < count)[:, None] & (c < WIDTH)[None, :]
    tl.store(out + i[:, None] * WIDTH + c[None, :], total.to(out.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["count"])
def fused_backward(
    grad: tensor,
    x: tensor,
    matrix: tensor,
    bias: tensor,
    slope: tensor,
    weight: tensor,
    matrix_sums: tensor,
    sums: tensor,
    slope_sums: tensor,
    count: tensor,
    INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write the gradients of `fused_forward`.

    Every tile is held transposed, columns first, so that `share` stays in registers between the two products.
    """
    c = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    f = tl.arange(0, DEPTH)
    panel = tl.trans(_tile(matrix, f, INPUTS, c, WIDTH))
    offset = tl.load(bias + c, mask=c < WIDTH, other=0.0)
    leak = tl.load(slope)
    matrix_total = tl.zeros((COLUMNS, DEPTH), tl.float32)
    total = tl.zeros((COLUMNS, ROWS), tl.float32)
    slope_total = tl.zeros((COLUMNS, ROWS), tl.float32)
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
    total: tensor,
    start: tensor,
    stop: tensor,
    v: tensor,
    c: tensor,
    indices: tensor,
    edge_weights: tensor,
    right: tensor,
    x: tensor,
    drop_state: tensor,
    drop_salt: tensor,
    threshold: tensor,
    FLIPPED: tl.constexpr,
    WIDTH: tl.constexpr,
    EDGES: tl.constexpr,
) -> tensor:
    while start < stop:
        e = start + tl.arange(0, EDGES)
        wanted = e < stop
        u = tl.load(indices + e, mask=wanted, other=0).to(tl.int64)
        if drop_state is not None:
            if FLIPPED:
                wanted = wanted & survives(key_of(drop_state, drop_salt), u, v, threshold)
            else:
                wanted = wanted & survives(key_of(drop_state, drop_salt), v, u, threshold)
        inside = wanted[:, None] & (c < WIDTH)[None, :]
        rows = tl.load(x + u[:, None] * WIDTH + c[None, :], mask=inside, other=0.0).to(tl.float32)
        if right is not None:
            rows *= tl.load(right + u)[:, None]
        if edge_weights is not None:
            rows *= tl.load(edge_weights + e, mask=wanted, other=0.0)[:, None]
        total += rows
        start += EDGES
    return total


@triton.jit(do_not_specialize=["first", "drop_salt", "threshold"])
def sum_windows(
    indptr: tensor,
    indices: tensor,
    edge_weights: tensor,
    right: tensor,
    x: tensor,
    window_rows: tensor,
    partial: tensor,
    first: tensor,
    drop_state: tensor,
    drop_salt: tensor,
    threshold: tensor,
    FLIPPED: tl.constexpr,
    WIDTH: tl.constexpr,
    WINDOW: tl.constexpr,
    EDGES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Sum each aligned window of edges that lies within one row, so that a hub is many programs' work."""
    window = tl.program_id(0).to(tl.int64)
    c = span(1, COLUMNS)
    row = tl.load(window_rows + window)
    start = window * WINDOW
    if (row >= 0) & (tl.load(indptr + row + 1) >= start + WINDOW):
        total = _add_edges(
            tl.zeros((EDGES, COLUMNS), tl.float32),
            start,
            start + WINDOW,
            first + row,
            c,
            indices,
            edge_weights,
            right,
            x,
            drop_state,
            drop_salt,
            threshold,
            FLIPPED,
            WIDTH,
            EDGES,
        )
        tl.store(partial + window * WIDTH + c, tl.sum(total, axis=0), mask=c < WIDTH)


@triton.jit(do_not_specialize=["first", "drop_salt", "threshold"])
def propagate(
    indptr: tensor,
    indices: tensor,
    edge_weights: tensor,
    left: tensor,
    right: tensor,
    x: tensor,
    partial: tensor,
    out: tensor,
    first: tensor,
    boost: tensor,
    gain: tensor,
    own_gain: tensor,
    kept: tensor,
    drop_state: tensor,
    drop_salt: tensor,
    threshold: tensor,
    FLIPPED: tl.constexpr,
    LOOPS: tl.constexpr,
    WIDTH: tl.constexpr,
    WINDOW: tl.constexpr,
    EDGES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Take one hop, with a program for each row and panel."""
    row = tl.program_id(0).to(tl.int64)
    c = span(1, COLUMNS)
    v = first + row
    start = tl.load(indptr + row)
    stop = tl.load(indptr + row + 1)
    total = tl.zeros((EDGES, COLUMNS), tl.float32)
    window = (start + WINDOW - 1) // WINDOW
    last = stop // WINDOW
    if window < last:
        total = _add_edges(
            total,
            start,
            window * WINDOW,
            v,
            c,
            indices,
            edge_weights,
            right,
            x,
            drop_state,
            drop_salt,
            threshold,
            FLIPPED,
            WIDTH,
            EDGES,
        )
        start = last * WINDOW
        while window < last:
            total += _tile(partial, window + tl.arange(0, EDGES), last, c, WIDTH)
            window += EDGES
    total = _add_edges(
        total,
        start,
        stop,
        v,
        c,
        indices,
        edge_weights,
        right,
        x,
        drop_state,
        drop_salt,
        threshold,
        FLIPPED,
        WIDTH,
        EDGES,
    )
    result = tl.sum(total, axis=0) * boost
    if LOOPS:
        own = tl.load(x + v * WIDTH + c, mask=c < WIDTH, other=0.0).to(tl.float32)
        if right is not None:
            own *= tl.load(right + v)
        result += own
    result *= tl.load(left + row) * gain
    if own_gain != 0:
        result += own_gain * tl.load(x + v * WIDTH + c, mask=c < WIDTH, other=0.0).to(tl.float32)
    if kept != 0:
        result += kept * tl.load(out + row * WIDTH + c, mask=c < WIDTH, other=0.0).to(tl.float32)
    tl.store(out + row * WIDTH + c, result.to(out.dtype.element_ty), mask=c < WIDTH)
