"""Weighted sums of rows in the CPU's vector registers, for Numba. An array of uint16 stands for float16.

Numba has no float16, and LLVM leaves loops as short as a narrow panel's rows unvectorised. Numba's cache does not
notice a change to this file alone: touch numba_sums.py after one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

Array = np.ndarray
intrinsic: Any = extending.intrinsic
Place = tuple[int, int]  # an output row, and its node's row of the input
Mix = tuple[float, float, float]  # the factors of a sum, of that input row, and of what the output row held
_PLACE = types.UniTuple(types.int64, 2)
_MIX = types.UniTuple(types.float32, 3)

LINE_BYTES = 64
AHEAD_BYTES = 2**13  # of rows asked for before their turn: enough to keep a core's memory requests full


def _cell(context: Any, builder: Any, kind: Any, array: Any, *place: Any) -> Any:
    return cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), place)


def _vector(kind: Any, lanes: int) -> ir.VectorType:
    return ir.VectorType(ir.HalfType() if kind.dtype == types.uint16 else ir.FloatType(), lanes)


def _load(builder: Any, cell: Any, stored: ir.VectorType) -> Any:
    value = builder.load(builder.bitcast(cell, stored.as_pointer()), align=2, typ=stored)
    floats = ir.VectorType(ir.FloatType(), stored.count)
    if stored == floats:
        return value
    return builder.fpext(value, floats)


def _save(builder: Any, value: Any, cell: Any, stored: ir.VectorType) -> None:
    if stored != value.type:
        value = builder.fptrunc(value, stored)
    builder.store(value, builder.bitcast(cell, stored.as_pointer()), align=2)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), lanes)(None))


def _ask_for(builder: Any, cell: Any) -> None:
    word = ir.IntType(32)
    address = builder.bitcast(cell, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(prefetch, [address, word(0), word(3), word(1)])


def _adder(lanes: int) -> Any:
    """`add_rows` for the columns from c to c + lanes."""

    @intrinsic
    def add(_: Any, total: Any, x: Any, rows: Any, start: Any, weights: Any, ahead: Any, c: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            def length(kind: Any, array: Any) -> Any:
                return context.make_array(kind)(context, builder, array).nitems

            def source(e: Any, column: int = 0) -> Any:
                row = builder.sext(builder.load(_cell(context, builder, rows, args[2], e)), e.type)
                return _cell(context, builder, x, args[1], row, builder.add(args[6], e.type(column)))

            target = _cell(context, builder, total, args[0], args[6])
            floats = _vector(total, lanes)
            running = cgutils.alloca_once_value(builder, _load(builder, target, floats))
            with cgutils.for_range(builder, length(weights, args[4])) as loop:
                e = builder.add(args[3], loop.index)
                later = builder.add(e, args[5])
                later = builder.select(builder.icmp_signed("<", later, length(rows, args[2])), later, e)
                for column in range(0, lanes, 8 * LINE_BYTES // x.dtype.bitwidth):
                    _ask_for(builder, source(later, column))
                weight = _repeat(builder, builder.load(_cell(context, builder, weights, args[4], loop.index)), lanes)
                value = _load(builder, source(e), _vector(x, lanes))
                builder.store(builder.fadd(builder.load(running), builder.fmul(value, weight)), running)
            _save(builder, builder.load(running), target, floats)

        return types.void(total, x, rows, types.int64, weights, types.int64, types.int64), emit

    return add


def _end_row(context: Any, builder: Any, kinds: Any, args: Any, total: Any) -> None:
    """Mix a sum and store it. The arguments start with out, x, a `Place`, a `Mix` and the first column."""
    (row, v), (factor, own, kept) = (cgutils.unpack_tuple(builder, each) for each in args[2:4])
    lanes = total.type.count
    c = args[4]
    target = _cell(context, builder, kinds[0], args[0], row, c)
    source = _cell(context, builder, kinds[1], args[1], v, c)
    value = cgutils.alloca_once_value(builder, builder.fmul(total, _repeat(builder, factor, lanes)))
    for weight, cell, kind in ((own, source, kinds[1]), (kept, target, kinds[0])):
        with builder.if_then(builder.fcmp_ordered("!=", weight, weight.type(0))):
            term = builder.fmul(_load(builder, cell, _vector(kind, lanes)), _repeat(builder, weight, lanes))
            builder.store(builder.fadd(builder.load(value), term), value)
    _save(builder, builder.load(value), target, _vector(kinds[0], lanes))


def _averager(lanes: int) -> Any:
    """`plain_row` for the columns from c to c + lanes."""

    @intrinsic
    def average(_: Any, out: Any, x: Any, place: Any, mix: Any, c: Any, rows: Any, edges: Any, loops: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            start, stop, ahead = cgutils.unpack_tuple(builder, args[6])
            stored = _vector(x, lanes)
            floats = ir.VectorType(ir.FloatType(), lanes)

            def source(e: Any, column: int = 0) -> Any:
                u = builder.sext(builder.load(_cell(context, builder, rows, args[5], e)), e.type)
                return _cell(context, builder, x, args[1], u, builder.add(args[4], e.type(column)))

            def add(cell: Any) -> None:
                builder.store(builder.fadd(builder.load(running), _load(builder, cell, stored)), running)

            running = cgutils.alloca_once_value(builder, floats(None))
            with cgutils.for_range(builder, stop, start) as loop:
                for column in range(0, lanes, 8 * LINE_BYTES // x.dtype.bitwidth):
                    _ask_for(builder, source(builder.add(loop.index, ahead), column))
                add(source(loop.index))
            with builder.if_then(args[7]):
                add(_cell(context, builder, x, args[1], builder.extract_value(args[2], 1), args[4]))
            _end_row(context, builder, (out, x), args, builder.load(running))

        return types.void(out, x, _PLACE, _MIX, types.int64, rows, types.UniTuple(types.int64, 3), loops), emit

    return average


def _ender(lanes: int) -> Any:
    """`store_row` for the columns from c to c + lanes."""

    @intrinsic
    def end(_: Any, out: Any, x: Any, place: Any, mix: Any, c: Any, total: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            value = _load(builder, _cell(context, builder, total, args[5], args[4]), _vector(total, lanes))
            _end_row(context, builder, (out, x), args, value)

        return types.void(out, x, _PLACE, _MIX, types.int64, total), emit

    return end


_add_64, _add_32, _add_8, _add_1 = map(_adder, (64, 32, 8, 1))
_average_64, _average_32 = map(_averager, (64, 32))
_end_8, _end_1 = map(_ender, (8, 1))


@intrinsic
def _prefetch(_: Any, x: Any, row: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _ask_for(builder, _cell(context, builder, x, *args))

    return types.void(x, types.int64, types.int64), emit


@njit(inline="always")
def add_rows(total: Array, x: Array, rows: Array, start: int, weights: Array, ahead: int) -> None:
    """total += weights @ x[rows[start:]], for as many rows as weights. It asks memory for those `ahead` places on."""
    width = x.shape[1]
    for c in range(0, width // 64 * 64, 64):
        _add_64(total, x, rows, start, weights, ahead, c)
    if width & 32:
        _add_32(total, x, rows, start, weights, ahead, width // 64 * 64)
    for c in range(width // 32 * 32, width // 8 * 8, 8):
        _add_8(total, x, rows, start, weights, ahead, c)
    for c in range(width // 8 * 8, width):
        _add_1(total, x, rows, start, weights, ahead, c)


@njit(inline="always")
def plain_row(
    out: Array, x: Array, place: Place, mix: Mix, rows: Array, start: int, stop: int, loops: bool, ahead: int
) -> None:
    """`store_row` of the sum of x[rows[start:stop]], and with `loops` the node's own, for a multiple of 32 columns.

    With so few instructions between its reads, a core keeps more of them on their way.
    """
    edges = start, stop, min(ahead, len(rows) - stop)
    width = x.shape[1]
    for c in range(0, width // 64 * 64, 64):
        _average_64(out, x, place, mix, c, rows, edges, loops)
    if width & 32:
        _average_32(out, x, place, mix, width - 32, rows, edges, loops)


@njit(inline="always")
def rows_ahead(x: Array) -> int:
    """How many rows ahead to ask memory for."""
    return min(max(AHEAD_BYTES // (x.shape[1] * x.itemsize), 8), 128)


@njit(inline="always")
def store_row(out: Array, x: Array, place: Place, mix: Mix, total: Array) -> None:
    """Mix a row's sum with the hop's other terms, and store it."""
    for c in range(0, len(total) // 8 * 8, 8):
        _end_8(out, x, place, mix, c, total)
    for c in range(len(total) // 8 * 8, len(total)):
        _end_1(out, x, place, mix, c, total)


@njit(inline="always")
def prefetch_row(x: Array, u: int) -> None:
    """Ask memory for row u."""
    # The hardware follows a row by itself after the first few lines.
    step = LINE_BYTES // x.itemsize
    for c in range(0, min(x.shape[1], 8 * step), step):
        _prefetch(x, u, c)
