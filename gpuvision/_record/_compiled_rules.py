"""Compiling a rule into a loop over a batch's rows. In compiled code a stream is a pointer to its counter."""

import linecache
import types
import typing
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, overload, overload_method

from .._base._random import INCREMENT, MULTIPLIERS, Stream
from .._native._intrinsics import high_product
from .._native._jit import OPTIONS, helper, kernel

Rules = dict[Callable[..., Any], Callable[..., Any]]

_INCREMENT, _FIRST, _SECOND = map(np.uint64, (INCREMENT, *MULTIPLIERS))
_STREAM = numba.types.CPointer(numba.uint64)
_TYPES = {int: numba.int64, float: numba.float64, bool: numba.boolean, Stream: _STREAM}
_AS_WRITTEN = {"jit_options": OPTIONS, "strict": False}
_registered: set[Callable[..., Any]] = set()
_intrinsic: Any = intrinsic


@helper
def next_bits(stream: Any) -> Any:
    stream[0] = z = stream[0] + _INCREMENT
    z = (z ^ z >> np.uint64(30)) * _FIRST
    z = (z ^ z >> np.uint64(27)) * _SECOND
    return z ^ z >> np.uint64(31)


@helper
def _next_chance(stream: Any) -> float:
    return np.int64(next_bits(stream) >> np.uint64(11)) * 2.0**-53


@partial(kernel, brief=True)
def draw_chances(counters: Any, rows: Any, chances: Any) -> None:
    """NumPy would take a dozen passes over the rows."""
    for k in range(len(rows)):
        chances[k] = _next_chance(counters[rows[k] :])


@overload_method(numba.types.CPointer, "chance", **_AS_WRITTEN)
def _chance(stream: Any) -> Any:
    return lambda stream: _next_chance(stream)


@overload_method(numba.types.CPointer, "uniform", **_AS_WRITTEN)
def _uniform(stream: Any, low: Any, high: Any) -> Any:
    return lambda stream, low, high: low + (high - low) * stream.chance()


@overload_method(numba.types.CPointer, "integers", **_AS_WRITTEN)
def _integers(stream: Any, count: Any) -> Any:
    return lambda stream, count: np.int64(high_product(next_bits(stream), np.uint64(count)))


@overload_method(numba.types.CPointer, "halves", **_AS_WRITTEN)
def _halves(stream: Any) -> Any:
    def halves(stream: Any) -> tuple[Any, Any]:
        bits = next_bits(stream)
        return np.int64(bits >> np.uint64(32)), np.int64(bits & np.uint64(0xFFFFFFFF))

    return halves


def _flat(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) or (annotation,)


def _cells(context: Any, builder: Any, table_type: Any, table: Any, row: Any, first: int) -> Iterator[Any]:
    """Pointers to a row's entries in the lines of a table, from line `first` on."""
    array = context.make_array(table_type)(context, builder, table)
    for line in range(first, 1 << 16):
        yield cgutils.get_item_pointer(context, builder, table_type, array, [row.type(line), row])


def _reader(annotations: list[Any]) -> Any:
    """An intrinsic that gives a row's arguments."""
    kinds = [_TYPES.get(each) or numba.types.Tuple([_TYPES[part] for part in _flat(each)]) for each in annotations]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cells = _cells(context, builder, signature.args[0], arguments[0], arguments[1], 0)

        def read(kind: Any) -> Any:
            if isinstance(kind, numba.types.BaseTuple):
                return context.make_tuple(builder, kind, [read(part) for part in kind])
            if kind is _STREAM:
                return builder.inttoptr(read(numba.int64), context.get_value_type(kind))
            return context.cast(builder, builder.load(next(cells)), numba.float64, kind)

        return read(signature.return_type)

    return _intrinsic(lambda typing, table, row: (numba.types.Tuple(kinds)(table, numba.int64), build))


def _writer(first: int) -> Any:
    """An intrinsic that stores a row's results, from line `first` on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (table, row, result), kind = arguments, signature.args[2]
        is_tuple = isinstance(kind, numba.types.BaseTuple)
        parts = zip(cgutils.unpack_tuple(builder, result), kind, strict=True) if is_tuple else [(result, kind)]
        cells = _cells(context, builder, signature.args[0], table, row, first)
        for part, part_type in parts:
            builder.store(context.cast(builder, part, part_type, numba.float64), next(cells))

    return _intrinsic(lambda typing, table, row, result: (numba.void(table, numba.int64, result), build))


# Each rule's loop is a copy of `_loop` that has its own of these. A closure would defeat Numba's cache.
_read: Any = None
_scalar: Any = None
_write: Any = None


def _loop(table: Any) -> None:
    for row in range(table.shape[1]):
        _write(table, row, _scalar(*_read(table, row)))


def _with_callees(function: Callable[..., Any], rules: Rules) -> Iterator[Callable[..., Any]]:
    """Yield the function and every rule that it calls. On the way, register those with Numba."""
    yield function
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if isinstance(callee, types.FunctionType) and callee in rules:
            if callee not in _registered:
                overload(callee, **_AS_WRITTEN)(_implementation(rules[callee]))
                _registered.add(callee)
            yield from _with_callees(rules[callee], rules)


def _implementation(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function


def compiled(function: Callable[..., Any], rules: Rules) -> tuple[Any, tuple[type, ...], tuple[type, ...], bool]:
    """Compile a rule's loop over the rows.

    Returns the kernel, the types of the rule's arguments and of its results with tuples flattened, and whether it
    returns a tuple. The kernel takes a table with a line for each argument and then for each result.
    """
    annotations = typing.get_type_hints(function)
    returned = annotations.pop("return")
    parameters = tuple(kind for annotation in annotations.values() for kind in _flat(annotation))
    files = sorted({each.__code__.co_filename for each in _with_callees(function, rules)})
    sources = "".join(line for file in files for line in linecache.getlines(file))
    name = f"{function.__name__}_{zlib.crc32(sources.encode() + function.__code__.co_code):08x}"
    own = {
        "_read": _reader(list(annotations.values())),
        "_scalar": helper(function),
        "_write": _writer(len(parameters)),
    }
    loop = types.FunctionType(_loop.__code__, globals() | own, name)
    return kernel(loop, brief=True), parameters, _flat(returned), typing.get_origin(returned) is tuple
