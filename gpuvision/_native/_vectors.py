"""Integer SIMD code as portable LLVM vectors, for loops that Numba would vectorise badly or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)


class Vector:
    """An LLVM value with Python's operators. The other operand is a `Vector`, a number, or a number for each lane.

    One lane makes it a plain integer, such as an address.
    """

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.lanes = getattr(value.type, "count", 1)
        self.bits = getattr(value.type, "element", value.type).width

    def _new(self, value: Any) -> Vector:
        return Vector(self.builder, value)

    def _operand(self, other: Any) -> Any:
        if isinstance(other, Vector):
            return other.value
        return self.value.type([other] * self.lanes if isinstance(other, int) and self.lanes > 1 else other)

    def _with(self, instruction: str, other: Any) -> Vector:
        return self._new(getattr(self.builder, instruction)(self.value, self._operand(other)))

    def __add__(self, other: Any) -> Vector:
        return self._with("add", other)

    def __sub__(self, other: Any) -> Vector:
        return self._with("sub", other)

    def __mul__(self, other: Any) -> Vector:
        return self._with("mul", other)

    def __or__(self, other: Any) -> Vector:
        return self._with("or_", other)

    def __lshift__(self, other: Any) -> Vector:
        return self._with("shl", other)

    def __rshift__(self, other: Any) -> Vector:
        return self._with("ashr", other)

    def __abs__(self) -> Vector:
        is_negative = self.builder.icmp_signed("<", self.value, self._operand(0))
        return self._new(self.builder.select(is_negative, self.builder.sub(self._operand(0), self.value), self.value))

    def lanes_where(self, comparison: str, other: Any) -> Vector:
        """An int64 with a bit for each lane in which the unsigned comparison holds."""
        holds = self.builder.icmp_unsigned(comparison, self.value, self._operand(other))
        return self._new(self.builder.zext(self.builder.bitcast(holds, ir.IntType(self.lanes)), _WORD))

    def clamped(self, lowest: int, highest: int) -> Vector:
        value = self.value
        for comparison, limit in (("<", self._operand(lowest)), (">", self._operand(highest))):
            value = self.builder.select(self.builder.icmp_signed(comparison, value, limit), limit, value)
        return self._new(value)

    def _as(self, instruction: str, bits: int, lanes: int) -> Vector:
        return self._new(getattr(self.builder, instruction)(self.value, _type(bits, lanes)))

    def widened(self, is_signed: bool = True) -> Vector:
        return self._as("sext" if is_signed else "zext", 2 * self.bits, self.lanes)

    def truncated(self, bits: int) -> Vector:
        return self._as("trunc", bits, self.lanes)

    def view(self, bits: int) -> Vector:
        """The same bytes, in lanes of another width."""
        return self._as("bitcast", bits, self.lanes * self.bits // bits)

    def pick(self, lanes: Iterable[int], other: Vector | None = None) -> Vector:
        """These lanes, where those of `other` follow ours."""
        mask = list(lanes)
        return self._new(self.builder.shuffle_vector(self.value, (other or self).value, _type(32, len(mask))(mask)))

    def lane(self, index: int) -> Vector:
        return self._new(self.builder.extract_element(self.value, ir.IntType(32)(index)))

    def repeated(self, lanes: int) -> Vector:
        """An integer in every lane."""
        empty = _type(self.bits, lanes)(ir.Undefined)
        return self._new(self.builder.insert_element(empty, self.value, ir.IntType(32)(0))).pick([0] * lanes)

    def dot_pairs(self, weights: Any) -> Vector:
        """The weighted sum of each two neighbouring 16-bit lanes, in 32 bits. On x86 that is one instruction."""
        products = self.widened() * (weights.widened() if isinstance(weights, Vector) else weights)
        sums = products.pick(range(0, self.lanes, 2)) + products.pick(range(1, self.lanes, 2))
        # LLVM would regroup this sum with the ones around it, and then no longer see the instruction in it.
        frozen = ir.Instruction(self.builder.block, sums.value.type, "freeze", [sums.value])
        self.builder._insert(frozen)
        return self._new(frozen)

    def load(self, bits: int, lanes: int = 1) -> Vector:
        """What lies at this address."""
        return self._new(self.builder.load(self.builder.inttoptr(self.value, _type(bits, lanes).as_pointer()), align=1))

    def store(self, address: Vector) -> None:
        self.builder.store(self.value, self.builder.inttoptr(address.value, self.value.type.as_pointer()), align=1)


def _type(bits: int, lanes: int) -> Any:
    return ir.VectorType(ir.IntType(bits), lanes) if lanes > 1 else ir.IntType(bits)


def vector_code(function: Callable[..., Vector | None]) -> Any:
    """Let kernels call `function` with integers, which it gets as `Vector`s. It may return an int64."""

    def typing(context: Any, *given: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = zip(cgutils.unpack_tuple(builder, packed[0]), signature.args[0], strict=True)
            result = function(*(Vector(builder, context.cast(builder, *each, types.int64)) for each in values))
            return _WORD(0) if result is None else result.value

        return types.int64(types.StarArgTuple.from_types(given)), build

    typing.__name__ = function.__name__
    return intrinsic(typing)
