"""Vectors of 16 lanes as values in Numba code.

They are LLVM's generic vector types, so one source serves every processor: 16 floats fill one AVX-512 register, two of
AVX2 or four of NEON. A value may bundle several vectors, on which every operation acts alike; that is how a loop keeps
independent sums in flight. Scalars and single vectors broadcast against bundles.

`load` and `store` touch all 16 lanes, so their arrays must be padded. Only NUMBA_BOUNDSCHECK=1 checks bounds.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from somatlas._core.simd.codegen import (
    I32,
    WHOLE,
    Vectors,
    address,
    call,
    check_access,
    checked_address,
    checks_bounds,
    find_extent,
    intrinsic,
    lanewise,
    repeat,
)
from somatlas._core.simd.codegen import LANES as LANES
from somatlas._core.simd.codegen import Vector as Vector
from somatlas._core.simd.processors import this_processor

AHEAD = 1024  # values: a loop over all the rows runs several times as fast if it asks for them this early
HAS_AVX512 = this_processor().has_avx512

_IN_ORDER = WHOLE(list(range(LANES)))


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector in it straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)


def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def _operator(symbol: Any, emit: Callable[..., Any], dtype: Any = None) -> None:
    apply = intrinsic(lambda _, a, b: lanewise((a, b), emit, dtype))
    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vectors) else None
    )


_operator(operator.add, lambda builder, a, b: builder.fadd(a, b))
_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b))
_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b))
_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), types.boolean)
_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), types.boolean)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, in one instruction where the processor has it."""
    return lanewise((a, b, c), lambda builder, *abc: call(builder, "llvm.fmuladd.{}", abc[0].type, *abc))


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The lesser of each pair of lanes; `b` where either is NaN."""
    return lanewise((a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater of each pair of lanes; `b` where either is NaN."""
    return lanewise((a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return lanewise((a,), lambda builder, a: call(builder, "llvm.fabs.{}", a.type, a))


@intrinsic
def root(_: Any, a: Any) -> Any:
    return lanewise((a,), lambda builder, a: call(builder, "llvm.sqrt.{}", a.type, a))


@intrinsic
def power_of_two(_: Any, a: Any) -> Any:
    """2 to the power of the whole number that stands, plus 1023, in the last bits of each float64 lane."""

    def emit(builder: Any, a: Any) -> Any:
        whole = builder.bitcast(a, ir.VectorType(ir.IntType(64), LANES))
        return builder.bitcast(builder.shl(whole, repeat(builder, ir.IntType(64)(52))), a.type)

    return lanewise((a,), emit)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return lanewise((mask, a, b), lambda builder, *operands: builder.select(*operands))


@intrinsic
def zeros_like(_: Any, a: Any) -> Any:
    return lanewise((a,), lambda builder, a: a.type(None))


@intrinsic
def to_float32(_: Any, a: Any) -> Any:
    return lanewise((a,), lambda builder, a: builder.fptrunc(a, ir.VectorType(ir.FloatType(), LANES)), types.float32)


@intrinsic
def to_float64(_: Any, a: Any) -> Any:
    return lanewise((a,), lambda builder, a: builder.fpext(a, ir.VectorType(ir.DoubleType(), LANES)), types.float64)


@intrinsic
def like(_: Any, a: Any, array: Any) -> Any:
    """Float64 lanes in the type of a float `array`."""
    lanes = ir.VectorType(ir.FloatType() if array.dtype == types.float32 else ir.DoubleType(), LANES)
    return Vectors(array.dtype, a.count)(a, array), lambda context, builder, signature, values: cgutils.pack_array(
        builder, [builder.fptrunc(vector, lanes) for vector in cgutils.unpack_tuple(builder, values[0], a.count)]
    )


@intrinsic
def from_unsigned(_: Any, a: Any) -> Any:
    """Unsigned integers as float32."""
    return lanewise((a,), lambda builder, a: builder.uitofp(a, ir.VectorType(ir.FloatType(), LANES)), types.float32)


@intrinsic
def compress(_: Any, mask: Any, a: Any) -> Any:
    """The lanes of `a` that `mask` picks, moved to the front."""
    name = "llvm.experimental.vector.compress.{}"
    return lanewise((mask, a), lambda builder, mask, a: call(builder, name, a.type, a, mask, a))


@intrinsic
def numbered(_: Any, a: Any, first: Any) -> Any:
    """Non-negative float32 lanes with ``first + lane`` in place of their last six bits. Infinity turns into NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = builder.extract_value(values[0], 0)
        keys = builder.and_(builder.bitcast(floats, WHOLE), repeat(builder, I32(-64)))
        keys = builder.or_(keys, builder.add(repeat(builder, values[1]), _IN_ORDER))
        return cgutils.pack_array(builder, [builder.bitcast(keys, floats.type)])

    return a(a, types.int32), generate


def _across(a: Vectors, result: Any, emit: Callable[..., Any]) -> Any:
    """The signature and code of a function from one vector to a scalar."""
    return result(a), lambda context, builder, signature, values: emit(builder, builder.extract_value(values[0], 0))


def _reduce(name: str) -> Callable[..., Any]:
    return lambda builder, a: call(builder, f"llvm.vector.reduce.{name}.{{}}", a.type.element, a, fastmath=("nnan",))


@intrinsic
def least(_: Any, a: Any) -> Any:
    """The least lane. No lane may be NaN."""
    return _across(a, a.dtype, _reduce("fmin"))


@intrinsic
def greatest(_: Any, a: Any) -> Any:
    """The greatest lane. No lane may be NaN."""
    return _across(a, a.dtype, _reduce("fmax"))


@intrinsic
def least_number(_: Any, a: Any) -> Any:
    """The number that `numbered` gave to the least lane."""

    def emit(builder: Any, a: Any) -> Any:
        key = call(builder, "llvm.vector.reduce.smin.{}", I32, builder.bitcast(a, WHOLE))
        return builder.and_(key, I32(63))

    return _across(a, types.uint32, emit)


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, a: Any) -> Any:
        lane = a.type.element
        return call(builder, "llvm.vector.reduce.fadd.{}", lane, lane(-0.0), a, fastmath=("reassoc",))

    return _across(a, a.dtype, emit)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in the lowest bit."""
    whole = ir.IntType(64)
    return _across(mask, types.int64, lambda builder, a: builder.zext(builder.bitcast(a, ir.IntType(LANES)), whole))


@intrinsic
def count_bits(_: Any, number: Any) -> Any:
    return number(number), lambda context, builder, signature, values: builder.ctpop(values[0])


@intrinsic
def first_bit(_: Any, number: Any) -> Any:
    """The index of the lowest set bit. There must be one."""
    return number(number), lambda context, builder, signature, values: builder.cttz(values[0], cgutils.true_bit)


def _access(array: Any, index: Any, n_values: int | None, emit: Callable[..., Any], *more: Any) -> Any:
    """The signature and code of ``emit(builder, pointer, *more)`` at ``array[index]``.

    In place of an array, the result of `starts` gives a bundle: from each start, `index` values on.
    `emit` touches `n_values` values. None means as many as its last argument says, up to a whole vector.
    """
    bundled = isinstance(array, types.UniTuple)
    n_starts = array.count - _count_extent_addresses() if bundled else 1

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if bundled:
            addresses = cgutils.unpack_tuple(builder, values[0])
            pointers = [builder.gep(start, [values[1]]) for start in addresses[:n_starts]]
            extent = addresses[n_starts:]
        else:
            pointers = [address(context, builder, array, values[0], index, values[1])]
            extent = find_extent(context, builder, array, values[0])
        if extent:
            count = _at_most_one_vector(builder, values[-1]) if n_values is None else n_values
            for pointer in pointers:
                check_access(context, builder, extent, pointer, count)
        return cgutils.pack_array(builder, [emit(builder, pointer, *values[2:]) for pointer in pointers])

    if bundled:
        return Vectors(array.dtype.dtype, n_starts)(array, types.intp, *more), generate
    return Vectors(array.dtype)(array, index, *more), generate


def _count_extent_addresses() -> int:
    """Where bounds are checked, the result of `starts` ends with the two addresses of its array's extent."""
    return 2 if checks_bounds() else 0


def _at_most_one_vector(builder: Any, count: Any) -> Any:
    return builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))


def _whole(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, LANES).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The 16 values from ``array[index]`` on."""
    return _access(array, index, LANES, lambda builder, pointer: builder.load(_whole(builder, pointer), align=1))


@intrinsic(prefer_literal=True)
def load_bundle(_: Any, array: Any, index: Any, count: Any) -> Any:
    """A constant `count` of vectors, one after the other, from ``array[index]`` on."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        n_values = LANES * count.literal_value
        first = _whole(builder, checked_address(context, builder, array, values[0], index, values[1], n_values))
        pointers = (builder.gep(first, [I32(i)]) for i in range(count.literal_value))
        return cgutils.pack_array(builder, [builder.load(pointer, align=1) for pointer in pointers])

    return Vectors(array.dtype, count.literal_value)(array, index, count), generate


@intrinsic
def splat(_: Any, array: Any, index: Any) -> Any:
    """``array[index]`` in every lane."""
    return _access(array, index, 1, lambda builder, pointer: repeat(builder, builder.load(pointer)))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.bitcast(address(context, builder, array, values[0], index, values[1]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(0), I32(3), I32(1)])  # to read, into every level, as data
        return context.get_dummy_value()

    return types.none(array, index), generate


@intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load` for an array that is not padded: only the first `count` lanes are read, and the others are 0."""

    def emit(builder: Any, pointer: Any, count: Any) -> Any:
        pointer = _whole(builder, pointer)
        vector = pointer.type.pointee

        def masked() -> Any:
            mask = builder.icmp_signed("<", _IN_ORDER, repeat(builder, builder.trunc(count, I32)))
            return call(builder, "llvm.masked.load.{}.p0", vector, pointer, I32(1), mask, vector(None))

        if HAS_AVX512:
            return masked()
        result = cgutils.alloca_once(builder, vector)  # elsewhere masks are slow, so whole vectors do without
        with builder.if_else(builder.icmp_signed("<", count, count.type(LANES))) as (partly, wholly):
            with partly:
                builder.store(masked(), result)
            with wholly:
                builder.store(builder.load(pointer, align=1), result)
        return builder.load(result)

    return _access(array, index, None, emit, types.intp)


@intrinsic
def store(_: Any, array: Any, index: Any, a: Any) -> Any:
    """Write the vectors of `a`, one after the other, from ``array[index]`` on. A scalar fills one vector."""
    several = isinstance(a, Vectors)

    def emit(builder: Any, pointer: Any, value: Any) -> Any:
        vectors = cgutils.unpack_tuple(builder, value, a.count) if several else [repeat(builder, value)]
        for i, vector in enumerate(vectors):
            builder.store(vector, builder.gep(_whole(builder, pointer), [I32(i)]), align=1)
        return vectors[0]

    return _access(array, index, LANES * a.count if several else LANES, emit, a if several else array.dtype)


@intrinsic(prefer_literal=True)
def starts(_: Any, array: Any, indices: Any, first: Any, count: Any) -> Any:
    """The addresses of ``array[i] for i in indices[first:first + count]``, for a constant `count`."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        listed = checked_address(context, builder, indices, values[1], types.intp, values[2], count.literal_value)
        pointers = []
        for i in range(count.literal_value):
            index = builder.load(builder.gep(listed, [I32(i)]))
            pointer = address(context, builder, array, values[0], indices.dtype, index)
            # Passed through empty assembly, an address stays in one register. Otherwise LLVM takes it apart
            # again inside the loop that uses it, and runs out of registers.
            pointers.append(builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], False))
        return cgutils.pack_array(builder, pointers + find_extent(context, builder, array, values[0]))

    result = types.UniTuple(types.CPointer(array.dtype), count.literal_value + _count_extent_addresses())
    return result(array, indices, types.intp, count), generate
