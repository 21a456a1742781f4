"""SIMD intrinsics on 16 float32 lanes, since numba does not vectorise short sums.

LLVM lowers these to whatever the CPU has: AVX-512, AVX2 or NEON. No index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
# numba supplies the first argument, which its type annotations do not express.
intrinsic: Callable[[Callable], Any] = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__('Lanes')


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _get_element_pointer(
    context: Any, builder: Any, signature: Any, args: Any, pointee: ir.Type
) -> ir.Value:
    """A pointer to flat element args[1] of the contiguous array args[0]."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _shuffle_lanes(builder: Any, first: ir.Value, second: ir.Value, order: list[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, LANES), order))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Loads and converts 16 float32 or unsigned integer elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        stored_type = ir.VectorType(context.get_data_type(array.dtype), LANES)
        value = builder.load(
            _get_element_pointer(context, builder, signature, args, stored_type), align=1
        )
        return value if array.dtype == types.float32 else builder.uitofp(value, _VECTOR)

    return _lanes(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _get_element_pointer(context, builder, signature, args, _VECTOR), align=1
        )

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """A hint, so the index may lie past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _get_element_pointer(context, builder, signature, args, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, 'llvm.prefetch.p0')
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), args[0], _INT(0))
        return _shuffle_lanes(builder, first, first, [0] * LANES)

    return _lanes(types.float32), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, total: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.fadd(builder.fmul(*args[:2], flags=['fast']), args[2], flags=['fast'])

    return _lanes(_lanes, _lanes, _lanes), emit


def _list_group_lanes(width: int, parity: int) -> list[int]:
    """Of two concatenated vectors, the lanes of every second group of `width` lanes."""
    return [lane for lane in range(2 * LANES) if lane // width % 2 == parity]


def _define_group_sum(width: int) -> Any:
    """Adds neighbouring groups of `width` lanes: those of `first`, then those of `second`."""

    @intrinsic
    def add_groups(_: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
            orders = (_list_group_lanes(width, parity) for parity in range(2))
            return builder.fadd(
                *(_shuffle_lanes(builder, args[0], args[1], order) for order in orders)
            )

        return _lanes(_lanes, _lanes), emit

    return add_groups


add_groups_of_8, add_groups_of_4, add_groups_of_2 = map(_define_group_sum, (8, 4, 2))


@intrinsic
def deinterleave(_: Any, first: Any, second: Any) -> Any:
    """The even lanes of `first` and `second`, and their odd lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        halves = [
            _shuffle_lanes(builder, args[0], args[1], _list_group_lanes(1, parity))
            for parity in range(2)
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_lanes, 2)(_lanes, _lanes), emit
