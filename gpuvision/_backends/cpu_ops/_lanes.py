"""A vector of channels as a Numba value, so that sums over a bin stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

WIDTH = 32

_intrinsic: Any = intrinsic


class _Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"lanes({element})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.element).get_value_type(), WIDTH))


def _splat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined), value, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


@_intrinsic
def lanes_of(typing: Any, value: Any) -> Any:
    return _Lanes(value)(value), lambda _, builder, __, arguments: _splat(builder, arguments[0])


@_intrinsic
def where_larger(typing: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return first(first, second, then, otherwise), build


@_intrinsic
def load_lanes(typing: Any, like: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[1], context.get_value_type(_Lanes(like)).as_pointer()), align=4)

    return _Lanes(like)(like, types.int64), build


@_intrinsic
def store_lanes(typing: Any, address: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], arguments[1].type.as_pointer()), align=4)

    return types.void(types.int64, lanes), build


@_intrinsic
def add_scaled(typing: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor * lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, factor, lanes = arguments
        return builder.fadd(total, builder.fmul(_splat(builder, factor), lanes, flags=["contract"]), flags=["contract"])

    return total(total, total.element, lanes), build
