"""How vectors are written as LLVM code: their Numba type, and the parts that every operation on them is made of."""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, register_model
from numba.np.arrayobj import get_array_memory_extents

# To a type checker, an intrinsic would seem to take the typing context that Numba passes to it.
intrinsic: Any = extending.intrinsic

# Inside a kernel, a value of the Numba type `Vectors`. It has no counterpart in Python.
Vector: TypeAlias = Any

LANES = 16
I32 = ir.IntType(32)
WHOLE = ir.VectorType(I32, LANES)


class Vectors(types.Type):
    """Numba's type for a bundle of `count` vectors of `dtype`."""

    def __init__(self, dtype: Any, count: int = 1) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vectors({dtype}, {count})")


@register_model(Vectors)
class _VectorsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vectors) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.ArrayType(ir.VectorType(lane, LANES), kind.count))


def call(builder: Any, name: str, result: Any, *operands: Any, **flags: Any) -> Any:
    """Call one of LLVM's own functions, which is named after the type of its first vector."""
    vector = next(kind for kind in (result, *(o.type for o in operands)) if isinstance(kind, ir.VectorType))
    name = name.format(f"v{LANES}{vector.element.intrinsic_name}")
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [o.type for o in operands]), name)
    return builder.call(function, operands, **flags)


def repeat(builder: Any, scalar: Any) -> Any:
    """A vector with `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, WHOLE(None))


def lanewise(operands: tuple[Any, ...], emit: Callable[..., Any], dtype: Any = None) -> Any:
    """The signature and code of ``emit(builder, *vectors)`` on each vector of the operands' bundles."""
    bundles = [kind for kind in operands if isinstance(kind, Vectors)]
    count = max(kind.count for kind in bundles)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def part(kind: Any, value: Any, index: int) -> Any:
            if isinstance(kind, Vectors):
                return builder.extract_value(value, index % kind.count)
            return repeat(builder, context.cast(builder, value, kind, bundles[-1].dtype))

        parts = [[part(kind, value, i) for kind, value in zip(operands, values, strict=True)] for i in range(count)]
        return cgutils.pack_array(builder, [emit(builder, *vectors) for vectors in parts])

    return Vectors(dtype or bundles[-1].dtype, count)(*operands), generate


def address(context: Any, builder: Any, array: Any, data: Any, index: Any, value: Any) -> Any:
    """The address of ``array[index]``, where `index` is an integer or a tuple, and missing last indices are 0."""
    several = isinstance(index, types.BaseTuple)
    given = zip(cgutils.unpack_tuple(builder, value), index, strict=True) if several else [(value, index)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    indices += [cgutils.intp_t(0)] * (array.ndim - len(indices))
    return cgutils.get_item_pointer(context, builder, array, context.make_array(array)(context, builder, data), indices)


def checks_bounds() -> bool:
    """Whether NUMBA_BOUNDSCHECK is set. If it is not, `find_extent` and `check_access` emit no code."""
    return bool(vars(config)["BOUNDSCHECK"])


def find_extent(context: Any, builder: Any, array: Any, data: Any) -> list[Any]:
    """The addresses at which an array's memory starts and ends, or an empty list if bounds are not checked."""
    if not checks_bounds():
        return []
    fields = context.make_array(array)(context, builder, data)
    shape, strides = (cgutils.unpack_tuple(builder, sizes) for sizes in (fields.shape, fields.strides))
    ends = get_array_memory_extents(context, builder, array, fields, shape, strides, fields.data)
    return [builder.inttoptr(end, fields.data.type) for end in ends]


def check_access(context: Any, builder: Any, extent: list[Any], first: Any, count: Any) -> None:
    """Raise IndexError unless the `count` values from the address `first` on lie within an array's `extent`.

    They may run on from one row of the array into the next, as bundles do. `count` is a constant or an intp.
    """
    if not extent:
        return
    count = cgutils.intp_t(count) if isinstance(count, int) else count
    before = builder.icmp_unsigned("<", first, extent[0])
    beyond = builder.icmp_unsigned(">", builder.gep(first, [count]), extent[1])
    touches_memory = builder.icmp_signed(">", count, cgutils.intp_t(0))
    with cgutils.if_unlikely(builder, builder.and_(touches_memory, builder.or_(before, beyond))):
        context.call_conv.return_user_exc(builder, IndexError, ("a vector's lanes are out of bounds",))


def checked_address(context: Any, builder: Any, array: Any, data: Any, index: Any, value: Any, count: int) -> Any:
    """Like `address`, for reading `count` values from there on."""
    first = address(context, builder, array, data, index, value)
    check_access(context, builder, find_extent(context, builder, array, data), first, count)
    return first
