"""What the kernels need below Numba's level: raw addresses, and portable LLVM vectors of 16 lanes."""

from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from ..raw_kernels._table import ROW

LANES = 16
WEIGHT_BITS = 22

calloc: Any = types.ExternalFunction("calloc", types.intp(types.intp, types.intp))
malloc: Any = types.ExternalFunction("malloc", types.intp(types.intp))
free: Any = types.ExternalFunction("free", types.void(types.intp))

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_intrinsic: Any = intrinsic


def _from_address(result: Any, *other_arguments: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, *other_arguments), build


@_intrinsic
def pointer(typing: Any, address: Any, element: Any) -> Any:
    """`address` as a pointer to the type `element`, or to its type. No wraparound hinders vectorising."""
    return _from_address(types.CPointer(getattr(element, "instance_type", element)), element)


def record_reader(dtype: Any) -> Any:
    """An intrinsic that gives the record of this structured `dtype` at an address."""

    @_intrinsic
    def record_at(typing: Any, address: Any) -> Any:
        return _from_address(from_dtype(dtype))

    return record_at


row_at = record_reader(ROW)


@_intrinsic
def byte_at(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.load(builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())), _I64)

    return types.int64(types.int64), build


@_intrinsic
def fetch_add(typing: Any, address: Any, amount: Any) -> Any:
    """Add to an int64 that threads share, and return what it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(arguments[0], _I64.as_pointer()), arguments[1], "monotonic")

    return types.int64(types.int64, types.int64), build


@_intrinsic
def high_product(typing: Any, a: Any, b: Any) -> Any:
    """The upper half of the product of two uint64."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), _I64)

    return types.uint64(types.uint64, types.uint64), build


@_intrinsic
def address_of(typing: Any, buffer: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.make_array(buffer)(context, builder, arguments[0]).data, _I64)

    return types.int64(buffer), build


@_intrinsic
def bytes_in(typing: Any, value: Any) -> Any:
    return types.int64(value), lambda *_: _I64(value.bitwidth // 8)


@_intrinsic
def call(typing: Any, address: Any, integers: Any) -> Any:
    """Call the routine at `address` with a tuple of integers."""
    count = len(integers)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = zip(cgutils.unpack_tuple(builder, arguments[1], count), integers, strict=True)
        function = builder.inttoptr(arguments[0], ir.FunctionType(_I64, [_I64] * count).as_pointer())
        return builder.call(function, [context.cast(builder, value, kind, types.int64) for value, kind in values])

    return types.int64(types.int64, integers), build


@_intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    """As an int64, since Numba makes a float of any mix of signed and unsigned."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], _I32), _I64)

    return types.int64(types.float32), build


@_intrinsic
def bits_float(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.trunc(arguments[0], _I32), ir.FloatType())

    return types.float32(types.int64), build


def _narrow(name: str) -> Any:
    """An operation on 32-bit integers. Numba's own widen to 64 bits, which halves the lanes or worse."""

    @_intrinsic
    def function(typing: Any, a: Any, b: Any) -> Any:
        return types.int32(types.int32, types.int32), lambda _, builder, __, values: getattr(builder, name)(*values)

    return function


add32, sub32, mul32, and32, or32, xor32, left32, right32, signed_right32 = map(
    _narrow, ("add", "sub", "mul", "and_", "or_", "xor", "shl", "lshr", "ashr")
)


def _unary(name: str) -> Any:
    @_intrinsic
    def function(typing: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.call(builder.module.declare_intrinsic(name, [ir.FloatType()]), arguments)

        return types.float32(types.float32), build

    return function


trunc, floor, rint = _unary("llvm.trunc"), _unary("llvm.floor"), _unary("llvm.rint")
sqrt, fabs = _unary("llvm.sqrt"), _unary("llvm.fabs")


@_intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c in float32, rounded once."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float32(types.float32, types.float32, types.float32), build


def _unaligned(bits: int) -> Any:
    @_intrinsic
    def load(typing: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.zext(
                builder.load(builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer()), align=1), _I64
            )

        return types.int64(types.int64), build

    return load


pair_at, wide_at = _unaligned(16), _unaligned(64)


@_intrinsic
def big_endian_at(typing: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bswap(builder.load(builder.inttoptr(arguments[0], _I64.as_pointer()), align=1))

    return types.int64(types.int64), build


@_intrinsic
def top_bits(typing: Any, word: Any, count: Any) -> Any:
    """The first 1 to 63 bits of an int64, as a number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(arguments[0], builder.and_(builder.neg(arguments[1]), _I64(63)))

    return types.int64(types.int64, types.int64), build


@_intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


def _vector_at(builder: Any, base: Any, index: Any, stride: Any, lane: Any) -> Any:
    address = builder.add(base, builder.mul(_I64(index) if isinstance(index, int) else index, stride))
    return builder.inttoptr(address, ir.VectorType(lane, LANES).as_pointer())


def _lanes(lane: Any, values: Any) -> Any:
    return ir.Constant(ir.VectorType(lane, LANES), values if isinstance(values, list) else [values] * LANES)


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(_lanes(value.type, ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(single, single, _lanes(_I32, 0))


@_intrinsic
def transpose(typing: Any, like: Any, source: Any, stride: Any, last_line: Any, target: Any, target_stride: Any) -> Any:
    """Transpose a 16 x 16 block of elements `like` this one.

    Lines after `last_line` repeat it, so the bottom of an image is never over-read.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, source, source_stride, last_line, target, target_stride = arguments
        lane = context.get_value_type(like)
        lines = []
        for k in range(LANES):
            line = builder.select(builder.icmp_signed("<", last_line, _I64(k)), last_line, _I64(k))
            lines.append(builder.load(_vector_at(builder, source, line, source_stride, lane), align=1))
        zips = [_lanes(_I32, [half + k // 2 + k % 2 * LANES for k in range(LANES)]) for half in (0, LANES // 2)]
        for _ in range(4):
            lines = [builder.shuffle_vector(lines[k], lines[k + 8], mask) for k in range(8) for mask in zips]
        for k, line in enumerate(lines):
            builder.store(line, _vector_at(builder, target, k, target_stride, lane), align=1)

    return types.void(like, *[types.int64] * 5), build


def _blender(ways: int) -> Any:
    """blend(like, source, tap_stride, first, mask, count, weights, way_stride, target, target_way_stride).

    Each of `ways` vectors becomes the sum over taps t of weights[t] * source[(first + t) & mask]. For uint8 the weights
    are fixed point, and the sum is rounded and clamped.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        like, source, tap_stride, first, mask, count, weights, way_stride, target, target_way_stride = arguments
        lane, fixed = like.type, signature.args[0] == types.uint8
        wide = _I32 if fixed else lane
        add, multiply = (builder.add, builder.mul) if fixed else (builder.fadd, builder.fmul)
        start = _lanes(wide, 1 << (WEIGHT_BITS - 1) if fixed else 0.0)
        sums = [cgutils.alloca_once_value(builder, start) for _ in range(ways)]

        with cgutils.for_range(builder, count) as loop:
            weight_at = builder.inttoptr(builder.add(weights, builder.shl(loop.index, _I64(2))), wide.as_pointer())
            weight = _splat(builder, builder.load(weight_at))
            tap = builder.add(source, builder.mul(builder.and_(builder.add(first, loop.index), mask), tap_stride))
            for way, total in enumerate(sums):
                value = builder.load(_vector_at(builder, tap, way, way_stride, lane), align=1)
                value = builder.zext(value, start.type) if fixed else value
                builder.store(add(builder.load(total), multiply(value, weight)), total)

        for way, total in enumerate(sums):
            value = builder.load(total)
            if fixed:
                value = builder.ashr(value, _lanes(wide, WEIGHT_BITS))
                for comparison, limit in (("<", _lanes(wide, 0)), (">", _lanes(wide, 255))):
                    value = builder.select(builder.icmp_signed(comparison, value, limit), limit, value)
                value = builder.trunc(value, ir.VectorType(lane, LANES))
            builder.store(value, _vector_at(builder, target, way, target_way_stride, lane), align=1)

    @_intrinsic
    def blend(_: Any, like: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any, i: Any) -> Any:
        return types.void(like, *[types.int64] * 9), build

    return blend


blend_one, blend_three, blend_four = _blender(1), _blender(3), _blender(4)
