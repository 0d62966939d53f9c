"""Keeping `torch.compile` out of our code.

It follows every Python call that a compiled function makes, even after a break in its graph. Our code passes arrays by
address, and the compiler may replace an array by another, so compiled it would read and write the wrong memory.
"""

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_forwarders: set[CodeType] = set()
_uncompiled: dict[Callable[..., Any], Callable[..., Any]] = {}


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function leave `torch.compile`'s graph, along with all that it calls."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules:  # Then nothing is compiled, and importing it would take a second.
            return function(*args, **kwargs)
        return (_uncompiled.get(function) or _hide(function))(*args, **kwargs)

    return forwarder(call)


def forwarder(function: Function) -> Function:
    """Mark a function that, under `torch.compile`, only calls an `eager` one.

    Many closures share its code, so the compiler would compile it for each until it warned of too many attempts.
    """
    if function.__code__ not in _forwarders:
        _forwarders.add(function.__code__)
        _uncompiled.clear()
    return function


@forwarder
def _hide(function: Callable[..., Any]) -> Callable[..., Any]:
    dynamo = sys.modules["torch._dynamo"]
    if not hasattr(dynamo, "disable"):  # Another thread is still importing it.
        return function
    for code in tuple(_forwarders):
        dynamo.eval_frame.skip_code(code)
    return _uncompiled.setdefault(function, dynamo.disable(function))
