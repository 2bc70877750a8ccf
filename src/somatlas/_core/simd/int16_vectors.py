"""Vectors of 16 int32 lanes, each of which holds a number or a pair of int16.

One instruction squares and adds both halves of every lane, so a distance between int16 points takes half the steps and
half the loads of one between float32 points. Functions named ``pair_...`` act on the halves, the others on whole lanes.
Nothing here checks for overflow.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from somatlas._core.simd.codegen import (
    I32,
    LANES,
    WHOLE,
    Vectors,
    address,
    call,
    check_access,
    checked_address,
    find_extent,
    intrinsic,
    lanewise,
    repeat,
)

_HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def _pairwise(operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """`lanewise` on the halves of the lanes."""

    def on_halves(builder: Any, *vectors: Any) -> Any:
        return builder.bitcast(emit(builder, *(builder.bitcast(vector, _HALVES) for vector in vectors)), WHOLE)

    return lanewise(operands, on_halves)


@intrinsic
def pair_subtract(_: Any, a: Any, b: Any) -> Any:
    return _pairwise((a, b), lambda builder, a, b: builder.sub(a, b))


@intrinsic
def pair_absolute(_: Any, a: Any) -> Any:
    return _pairwise((a,), lambda builder, a: _emit_maximum(builder, a, builder.sub(_HALVES(None), a)))


@intrinsic
def pair_minimum(_: Any, a: Any, b: Any) -> Any:
    return _pairwise((a, b), _emit_minimum)


@intrinsic
def pair_maximum(_: Any, a: Any, b: Any) -> Any:
    return _pairwise((a, b), _emit_maximum)


@intrinsic
def pair_average(_: Any, a: Any, b: Any) -> Any:
    """Half of each sum, which must fit."""
    return _pairwise((a, b), lambda builder, a, b: builder.ashr(builder.add(a, b), _HALVES([1] * _HALVES.count)))


@intrinsic
def pair_dot(_: Any, a: Any, b: Any, sums: Any) -> Any:
    """`sums` plus, in each lane, the products of the first and of the second halves of `a` and `b`."""

    def emit(builder: Any, a: Any, b: Any, sums: Any) -> Any:
        a, b = (builder.sext(builder.bitcast(v, _HALVES), ir.VectorType(I32, 2 * LANES)) for v in (a, b))
        products = builder.mul(a, b)
        first, second = (
            builder.shuffle_vector(products, products, WHOLE(list(range(half, 2 * LANES, 2)))) for half in range(2)
        )
        return builder.add(builder.add(first, second), sums)

    return lanewise((a, b, sums), emit)


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.add(a, b))


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.sub(a, b))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), _emit_minimum)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), _emit_maximum)


@intrinsic
def equal(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.icmp_signed("==", a, b), types.boolean)


@intrinsic
def less_equal(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.icmp_signed("<=", a, b), types.boolean)


@intrinsic
def less(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.icmp_signed("<", a, b), types.boolean)


@intrinsic
def bit_and(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.and_(a, b))


@intrinsic
def bit_or(_: Any, a: Any, b: Any) -> Any:
    return lanewise((a, b), lambda builder, a, b: builder.or_(a, b))


@intrinsic
def to_float32(_: Any, a: Any) -> Any:
    return lanewise((a,), lambda builder, a: builder.sitofp(a, ir.VectorType(ir.FloatType(), LANES)), types.float32)


@intrinsic
def to_int32(_: Any, a: Any) -> Any:
    """Truncate floats towards zero. They must fit."""
    return lanewise((a,), lambda builder, a: builder.fptosi(a, WHOLE), types.int32)


@intrinsic
def round_to_int16(_: Any, a: Any) -> Any:
    """Round floats. One that does not fit gives any number."""

    def emit(builder: Any, a: Any) -> Any:
        whole = builder.fptosi(call(builder, "llvm.rint.{}", a.type, a), WHOLE)
        return builder.trunc(whole, ir.VectorType(ir.IntType(16), LANES))

    return lanewise((a,), emit, types.int16)


@intrinsic(prefer_literal=True)
def splat_bundle(_: Any, array: Any, index: Any, count: Any) -> Any:
    """A constant `count` of vectors, each filled with the next value from ``array[index]`` on."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = checked_address(context, builder, array, values[0], index, values[1], count.literal_value)
        pointers = (builder.gep(first, [I32(i)]) for i in range(count.literal_value))
        return cgutils.pack_array(builder, [repeat(builder, builder.load(pointer)) for pointer in pointers])

    return Vectors(array.dtype, count.literal_value)(array, index, count), generate


@intrinsic
def least_two(_: Any, bundle: Any, first: Any, second: Any) -> Any:
    """In each lane, the least and the next of the `bundle`'s vectors, `first` and `second`, which is no less."""
    result = types.UniTuple(first, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        low, above = (builder.extract_value(value, 0) for value in values[1:])
        for vector in cgutils.unpack_tuple(builder, values[0], bundle.count):
            above = _emit_minimum(builder, above, _emit_maximum(builder, low, vector))
            low = _emit_minimum(builder, low, vector)
        return context.make_tuple(builder, result, [cgutils.pack_array(builder, [v]) for v in (low, above)])

    return result(bundle, first, second), generate


@intrinsic
def load_transposed(_: Any, array: Any, rows: Any, column: Any) -> Any:
    """Four columns of an int32 matrix from `column` on, as vectors with a lane for each of the first 16 `rows`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def shuffle(a: Any, b: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))

        listed = checked_address(context, builder, rows, values[1], types.intp, cgutils.intp_t(0), LANES)
        extent = find_extent(context, builder, array, values[0])
        pieces = []
        for lane in range(LANES):
            row = builder.load(builder.gep(listed, [I32(lane)]))
            first = builder.gep(address(context, builder, array, values[0], rows.dtype, row), [values[2]])
            check_access(context, builder, extent, first, 4)
            pieces.append(builder.load(builder.bitcast(first, ir.VectorType(I32, 4).as_pointer()), align=1))
        # Vector i holds rows i, 4 + i, 8 + i and 12 + i in its quarters, which are then each transposed on their own.
        eights = [shuffle(pieces[i], pieces[i + 4], [*range(8)]) for i in (*range(4), *range(8, 12))]
        a, b, c, d = (shuffle(eights[i], eights[i + 4], [*range(16)]) for i in range(4))

        def quarters(a: Any, b: Any, *lanes: int) -> Any:
            return shuffle(a, b, [first + lane for first in range(0, LANES, 4) for lane in lanes])

        halves = [[quarters(*two, i, 16 + i, i + 1, 17 + i) for two in ((a, b), (c, d))] for i in (0, 2)]
        return cgutils.pack_array(builder, [quarters(*two, i, i + 1, 16 + i, 17 + i) for two in halves for i in (0, 2)])

    return Vectors(types.int32, 4)(array, rows, types.intp), generate


@intrinsic
def any_in_each(_: Any, masks: Any) -> Any:
    """For each mask of a bundle, whether any lane is set."""
    result, whole = types.UniTuple(types.boolean, masks.count), ir.IntType(LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = [builder.bitcast(mask, whole) for mask in cgutils.unpack_tuple(builder, values[0], masks.count)]
        return context.make_tuple(builder, result, [builder.icmp_signed("!=", n, whole(0)) for n in numbers])

    return result(masks), generate
