"""The CPU's inner loops. Every output row belongs to one thread, so results do not depend on their number."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from scalegcl.kernels.keys import COIN_BITS, FEISTEL_ROUNDS, GOLDEN, MIX_1, MIX_2

Array = np.ndarray
serial: Any = njit(cache=True, nogil=True, fastmath={"contract"})
parallel: Any = njit(cache=True, nogil=True, parallel=True, fastmath={"contract"})

LANES = 8
LINE_BYTES = 64
LOOK_AHEAD = 16  # edges; enough to keep a core's memory requests full
LONG_ROW = 1024  # Longer rows are summed in pieces, or rounding would grow with the degree.


def _cell(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    return cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, array), [row, column]
    )


def _lane_adder(lanes: int) -> Any:
    """total[0, c : c + lanes] += weight * x[u, c : c + lanes], where uint16 stands for float16.

    Numba has no float16, and LLVM leaves loops as short as a narrow panel's rows unvectorised.
    """

    @intrinsic
    def add(_: Any, total: Any, x: Any, u: Any, c: Any, weight: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            floats = ir.VectorType(ir.FloatType(), lanes)
            stored = ir.VectorType(ir.HalfType(), lanes) if x.dtype == types.uint16 else floats
            source = _cell(context, builder, x, args[1], args[2], args[3])
            value = builder.load(builder.bitcast(source, stored.as_pointer()), align=2, typ=stored)
            value = value if stored is floats else builder.fpext(value, floats)
            factor = floats(ir.Undefined)
            for lane in range(lanes):
                factor = builder.insert_element(factor, args[4], ir.IntType(32)(lane))
            target = _cell(context, builder, total, args[0], args[2].type(0), args[3])
            target = builder.bitcast(target, floats.as_pointer())
            before = builder.load(target, align=4, typ=floats)
            builder.store(builder.fadd(before, builder.fmul(value, factor)), target, align=4)

        return types.void(total, x, types.int64, types.int64, types.float32), emit

    return add


_add_lanes, _add_one = _lane_adder(LANES), _lane_adder(1)


@intrinsic
def _store(_: Any, out: Any, row: Any, c: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        result = args[3]
        if out.dtype == types.uint16:
            result = builder.bitcast(builder.fptrunc(result, ir.HalfType()), ir.IntType(16))
        builder.store(result, _cell(context, builder, out, *args[:3]))

    return types.void(out, types.int64, types.int64, types.float32), emit


@intrinsic
def _prefetch(_: Any, x: Any, row: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word, address = ir.IntType(32), builder.bitcast(_cell(context, builder, x, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [address, word(0), word(3), word(1)])

    return types.void(x, types.int64, types.int64), emit


@njit(inline="always")
def _add_row(total: Array, x: Array, u: int, weight: float) -> None:
    whole = x.shape[1] // LANES * LANES
    for c in range(0, whole, LANES):
        _add_lanes(total, x, u, c, weight)
    for c in range(whole, x.shape[1]):
        _add_one(total, x, u, c, weight)


@njit(inline="always")
def _prefetch_row(x: Array, u: int) -> None:
    # The hardware follows a row by itself after the first few lines.
    step = LINE_BYTES // x.itemsize
    for c in range(0, min(x.shape[1], 8 * step), step):
        _prefetch(x, u, c)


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
    indptr: Array, indices: Array, left: Array, right: Array, loops: bool, nodes: Array,
    key: int, drop_key: int, threshold: int, boost: float, index: Array, weight: Array,
) -> None:  # fmt: skip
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
            u = indices[indptr[v] + index[i, 1 + j]] if j < taken else v
            if j < taken and (threshold == 0 or _survives(drop_key, v, u, threshold)):
                index[i, 1 + j], weight[i, 1 + j] = u, share * right[u] if len(right) else share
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


@parallel
def gather_features(
    x: Array, index: Array, weight: Array, row_scale: Array, shift: Array, gain: Array, tasks: int, out: Array
) -> None:
    rows, slots = index.shape
    for task in prange(tasks):
        total = np.empty((1, x.shape[1]), np.float32)
        for i in range(rows * task // tasks, rows * (task + 1) // tasks):
            total[:] = 0
            mass = np.float32(0)
            ahead = min(i + 2, rows - 1)
            for j in range(slots):
                if weight[ahead, j] != 0:
                    _prefetch_row(x, index[ahead, j])
                u, w = index[i, j], weight[i, j]
                if w != 0:
                    mass += w
                    _add_row(total, x, u, w * row_scale[u] if len(row_scale) else w)
            for c in range(x.shape[1]):
                out[i, c] = (total[0, c] - mass * shift[c]) * gain[c]


@parallel
def aggregate(x: Array, index: Array, weight: Array, bias: Array, slope: float, out: Array) -> None:
    rows, slots = index.shape
    for i in prange(rows):
        out[i] = 0
        ahead = min(i + 1, rows - 1)
        for j in range(slots):
            if weight[ahead, j] != 0:
                _prefetch_row(x, index[ahead, j])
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


@parallel
def spread(
    grad: Array, offsets: Array, rows: Array, weights: Array, x: Array, bias: Array, slope: float,
    out: Array, sums: Array, slope_sums: Array,
) -> None:  # fmt: skip
    """`out` may be `x`. `sums` and `slope_sums` take one row of partial sums for each task."""
    tasks, width = sums.shape
    for task in prange(tasks):
        total = np.empty((1, width), np.float32)
        for u in range(len(x) * task // tasks, len(x) * (task + 1) // tasks):
            total[:] = 0
            for e in range(offsets[u], offsets[u + 1]):
                _prefetch_row(grad, rows[min(e + 4, len(rows) - 1)])
                _add_row(total, grad, rows[e], weights[e])
            for c in range(width):
                value = x[u, c] + bias[c]
                slope_sums[task, c] += total[0, c] * (np.float32(0) if value > 0 else value)
                total[0, c] *= np.float32(1) if value > 0 else slope
            for c in range(width):
                sums[task, c] += total[0, c]
                out[u, c] = total[0, c]


@parallel
def propagate(
    indptr: Array, indices: Array, left: Array, right: Array, loops: bool, first: int, bounds: Array,
    drop_key: int, threshold: int, boost: float, flipped: bool, x: Array, out: Array,
) -> None:  # fmt: skip
    one = np.float32(1)
    for task in prange(len(bounds) - 1):
        total = np.empty((1, x.shape[1]), np.float32)
        carried = np.empty((1, x.shape[1]), np.float32)
        for row in range(bounds[task], bounds[task + 1]):
            v, start, stop = first + row, indptr[row], indptr[row + 1]
            total[:] = 0
            if stop - start >= LONG_ROW:
                carried[:] = 0
            for e in range(start, stop):
                _prefetch_row(x, indices[min(e + LOOK_AHEAD, len(indices) - 1)])
                u = indices[e]
                if threshold == 0 or _survives(drop_key, u if flipped else v, v if flipped else u, threshold):
                    _add_row(total, x, u, np.float32(boost) * (right[u] if len(right) else one))
                if (e - start) % LONG_ROW == LONG_ROW - 1:
                    _add_row(carried, total, 0, one)
                    total[:] = 0
            if stop - start >= LONG_ROW:
                _add_row(total, carried, 0, one)
            if loops:
                _add_row(total, x, v, right[v] if len(right) else one)
            for c in range(x.shape[1]):
                _store(out, row, c, total[0, c] * left[row])
