"""A GPU's random draws, which equal the CPU's. `triton_sums` says how such kernels are written."""

import triton
import triton.language as tl
from triton.language import tensor

from scalegcl.kernels import hashing

GOLDEN = tl.constexpr(hashing.GOLDEN)
MIX_1 = tl.constexpr(hashing.MIX_1)
MIX_2 = tl.constexpr(hashing.MIX_2)
COIN_SHIFT = tl.constexpr(64 - hashing.COIN_BITS)
FEISTEL_ROUNDS = tl.constexpr(hashing.FEISTEL_ROUNDS)


@triton.jit
def _mix(z: tensor) -> tensor:
    z = (z ^ (z >> 30)) * tl.full((), MIX_1, tl.uint64)
    z = (z ^ (z >> 27)) * tl.full((), MIX_2, tl.uint64)
    return z ^ (z >> 31)


@triton.jit
def key_of(state: tensor, salt: tensor) -> tensor:
    """A key's 64 bits, from its state in memory and its salt."""
    return _mix(tl.load(state).to(tl.uint64) + tl.cast(salt, tl.uint64) * tl.full((), GOLDEN, tl.uint64))


@triton.jit
def _draw(key: tensor, first: tensor, second: tensor) -> tensor:
    counter = (tl.cast(first, tl.uint64) << 32) | tl.cast(second, tl.uint64)
    return _mix(key + counter * tl.full((), GOLDEN, tl.uint64))


@triton.jit
def _below(bits: tensor, limit: tensor) -> tensor:
    return (((bits >> 32) * tl.cast(limit, tl.uint64)) >> 32).to(tl.int32)


@triton.jit
def survives(key: tensor, v: tensor, u: tensor, threshold: tensor) -> tensor:
    """Whether the edge from v to u is kept."""
    return (_draw(key, v, u) >> COIN_SHIFT).to(tl.int32) >= threshold


@triton.jit
def span(axis: tl.constexpr, SIZE: tl.constexpr) -> tensor:
    """The indices that this program has along an axis."""
    return tl.program_id(axis).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit(do_not_specialize=["count", "size", "rows", "columns", "salt"])
def permute(
    ids: tensor,
    out: tensor,
    count: tensor,
    size: tensor,
    rows: tensor,
    columns: tensor,
    state: tensor,
    salt: tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write each id's image under the key's bijection of range(size)."""
    i = span(0, BLOCK)
    key = key_of(state, salt)
    value = tl.load(ids + i, mask=i < count, other=0)
    row = value // columns
    column = value % columns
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
    """Write a vector with each value set to 0 at this rate."""
    i = span(0, BLOCK)
    kept = _odd_fraction(key_of(state, salt), i, 0).to(tl.float32) >= rate * 16777216.0
    tl.store(out + i, tl.where(kept, tl.load(values + i, mask=i < count), 0.0), mask=i < count)


@triton.jit(do_not_specialize=["count", "salt"])
def walk(
    indptr: tensor,
    indices: tensor,
    nodes: tensor,
    out: tensor,
    count: tensor,
    state: tensor,
    salt: tensor,
    STEPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write where a uniform random walk from each node ends."""
    i = span(0, BLOCK)
    key = key_of(state, salt)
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
    indptr: tensor,
    indices: tensor,
    edge_weights: tensor,
    left: tensor,
    right: tensor,
    nodes: tensor,
    index: tensor,
    weight: tensor,
    count: tensor,
    state: tensor,
    salt: tensor,
    drop_state: tensor,
    drop_salt: tensor,
    threshold: tensor,
    boost: tensor,
    LOOPS: tl.constexpr,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Draw each node's neighbours without replacement, with the weights that keep their sum unbiased."""
    i = span(0, ROWS)
    key = key_of(state, salt)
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
        drawn = drawn & survives(key_of(drop_state, drop_salt), v[:, None], u, threshold)
    u = tl.where(drawn, u, v[:, None])
    own = tl.load(left + v)
    share = own * degree.to(tl.float32) / tl.maximum(taken, 1).to(tl.float32) * boost
    w = tl.where(drawn, share[:, None], 0.0)
    if edge_weights is not None:
        w *= tl.load(edge_weights + start[:, None] + position, mask=drawn, other=0.0)
    if LOOPS:
        w = tl.where(slot == 0, own[:, None], w)
    if right is not None:
        w *= tl.load(right + u)
    cell = i[:, None] * (K + 1) + slot
    inside = (i < count)[:, None] & (slot <= K)
    tl.store(index + cell, u, mask=inside)
    tl.store(weight + cell, w, mask=inside)
