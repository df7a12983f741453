"""A machine-width vector type for Numba.

Numba's loop vectorizer cannot hold a block of sums in registers or find the paired 16-bit multiply,
and the convolution needs both. All that is emitted here is portable LLVM IR: the CPU decides only the
width, and the order of the weights in that multiply. Loads and stores take an element offset into a
C-contiguous array, and check no bounds.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

CPU_FEATURES = frozenset(
    feature[1:]
    for feature in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
        ","
    )
    if feature.startswith("+")
)
LANES = 16 if "avx512bw" in CPU_FEATURES else 8 if "avx2" in CPU_FEATURES else 4
IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
# x86 broadcasts one pair of int16 straight from memory. Arm loads a vector of pairs, and picks from that.
PAIRS_PER_STEP = LANES if IS_ARM else 1

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT32, LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
Lowering = tuple[Any, Callable[..., Any]]


class Vector(types.Type):
    """LANES values of float32 or int32."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype} x {LANES})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _FLOATS if vector.dtype == types.float32 else _INTS)


floats, ints = Vector(types.float32), Vector(types.int32)


def _lowering(signature: Any, emit: Callable[..., Any]) -> Lowering:
    return signature, lambda _context, builder, _signature, args: emit(builder, *args)


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(order))


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, LANES)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, value, _INT32(0)), [0] * LANES)


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def load(_typing: Any, array: Any, offset: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(_element(context, builder, signature, args), pointer), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def load_broadcast(_typing: Any, array: Any, offset: Any) -> Lowering:
    """One element, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat(builder, builder.load(_element(context, builder, signature, args)))

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_typing: Any, array: Any, offset: Any, vector: Any) -> Lowering:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_element(context, builder, signature, args), args[2].type.as_pointer())
        builder.store(args[2], pointer, align=4)

    return types.void(array, types.intp, Vector(array.dtype)), emit


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Lowering:
    """Ask for an element's cache line. An offset outside the array is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.bitcast(_element(context, builder, signature, args), cgutils.voidptr_t)
        for_reading, into_second_level, is_data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [pointer, for_reading, into_second_level, is_data])

    return types.void(array, types.intp), emit


@intrinsic
def splat(_typing: Any, value: Any) -> Lowering:
    return _lowering(floats(types.float32), _splat)


@intrinsic
def zero_ints(_typing: Any) -> Lowering:
    return _lowering(ints(), lambda _builder: _INTS(None))


@intrinsic
def to_floats(_typing: Any, vector: Any) -> Lowering:
    return _lowering(floats(ints), lambda builder, value: builder.sitofp(value, _FLOATS))


@intrinsic
def maximum(_typing: Any, left: Any, right: Any) -> Lowering:
    return _lowering(
        floats(floats, floats), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
    )


@intrinsic
def lane_sum(_typing: Any, vector: Any) -> Lowering:
    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            value = builder.fadd(
                _shuffle(builder, value, range(half)), _shuffle(builder, value, range(half, 2 * half))
            )
        return builder.extract_element(value, _INT32(0))

    return _lowering(types.float32(floats), emit)


@intrinsic
def round_into_pairs(_typing: Any, low: Any, high: Any) -> Lowering:
    """Round two vectors to int16, and put one value of each into the halves of every 32-bit lane."""

    def emit(builder: Any, low: Any, high: Any) -> Any:
        # Adding 1.5 * 2**23 leaves the nearest integer in the last bits of the mantissa.
        shift = _FLOATS([1.5 * 2**23] * LANES)
        low, high = (builder.bitcast(builder.fadd(v, shift, flags=["contract"]), _INTS) for v in (low, high))
        return builder.or_(builder.and_(low, _INTS([0xFFFF] * LANES)), builder.shl(high, _INTS([16] * LANES)))

    return _lowering(ints(floats, floats), emit)


@intrinsic
def arrange_pairs(_typing: Any, pairs: Any) -> Lowering:
    """Put a vector of int16 pairs into the order that `add_pair_products` wants its weights in."""

    def emit(builder: Any, pairs: Any) -> Any:
        if not IS_ARM:
            return pairs
        firsts_then_seconds = [*range(0, 2 * LANES, 2), *range(1, 2 * LANES, 2)]
        return builder.bitcast(_shuffle(builder, builder.bitcast(pairs, _SHORTS), firsts_then_seconds), _INTS)

    return _lowering(ints(ints), emit)


@intrinsic
def add_pair_products(
    _typing: Any, sums: Any, row: Any, offset: Any, weights: Any, start: Any, stride: Any
) -> Lowering:
    """To each lane of `sums`, add the dot product of PAIRS_PER_STEP int16 pairs with that lane's weights.

    The pairs begin at `offset` in `row`. Each has a vector of `weights` from `arrange_pairs`, and those
    vectors lie `stride` apart from `start` on.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, row, offset, weights, start, stride = args

        def read(kind: Any, array_type: Any, array: Any, at: Any) -> Any:
            element = builder.gep(context.make_array(array_type)(context, builder, array).data, [at])
            return builder.load(builder.bitcast(element, kind.as_pointer()), align=4)

        pairs = read(_SHORTS if IS_ARM else _INT32, signature.args[1], row, offset)
        for pair in range(PAIRS_PER_STEP):
            vector = read(_SHORTS, signature.args[3], weights, start)
            if IS_ARM:
                sums = _add_by_element(builder, sums, vector, pairs, 2 * pair)
            else:
                sums = _add_adjacent(builder, sums, vector, pairs)
            start = builder.add(start, stride)
        return sums

    return ints(ints, row, types.intp, weights, types.intp, types.intp), emit


def _widening_product(builder: Any, left: Any, right: Any) -> Any:
    wide = ir.VectorType(_INT32, left.type.count)
    return builder.mul(builder.sext(left, wide), builder.sext(right, wide))


def _add_adjacent(builder: Any, sums: Any, weights: Any, pair: Any) -> Any:
    """The pattern of x86's `pmaddwd` and `vpdpwssd`, which add adjacent products."""
    products = _widening_product(builder, builder.bitcast(_splat(builder, pair), _SHORTS), weights)
    even, odd = (_shuffle(builder, products, range(first, 2 * LANES, 2)) for first in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _add_by_element(builder: Any, sums: Any, weights: Any, values: Any, first: int) -> Any:
    """The pattern of Arm's `smlal` and `smlal2`, which multiply half a vector by one element of another."""
    for half in (0, 1):
        part = _shuffle(builder, weights, range(half * LANES, (half + 1) * LANES))
        value = _shuffle(builder, values, [first + half] * LANES)
        sums = builder.add(sums, _widening_product(builder, part, value))
    return sums


def _define_arithmetic(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Lowering:
        return _lowering(
            floats(floats, floats),
            lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]),
        )

    @overload(operation)
    def select(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == floats else None


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
