"""What lets one piece of code record a single sample or a whole batch.

In a batch, a number that differs between the samples is a column: an array with an entry for each row. Arithmetic then
needs nothing special. Conditions go through `holds` or `always`, and all else that is scalar code is a `rule`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._random import current

Function = TypeVar("Function", bound=Callable[..., Any])

_ARRAY = np.ndarray
_LARGEST_ARGUMENT = 1e9  # Python's integers never overflow, and with arguments below this the compiled ones do not.

# Each rule, and its own scalar code.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}


class Diverged(Exception):
    """The rows cannot go on together. They start again in the two groups that `where` tells apart, or else alone."""

    def __init__(self, where: np.ndarray | None = None) -> None:
        self.where = where


def is_column(value: Any) -> bool:
    """An array that a caller passes for a number is none."""
    return type(value) is _ARRAY and current.rows > 0


def always(condition: Any) -> bool:
    """Whether it is true of every row."""
    return b"\0" not in condition.tobytes() if type(condition) is _ARRAY else condition


def ever(condition: Any) -> bool:
    """Whether it is true of any row."""
    return b"\1" in condition.tobytes() if type(condition) is _ARRAY else condition


def holds(condition: Any) -> bool:
    """For choosing a branch. Rows that disagree are split, and each group takes its own."""
    if type(condition) is not _ARRAY:
        return condition
    if (is_true := ever(condition)) and not always(condition):
        raise Diverged(condition)
    return is_true


def shared(value: Any) -> Any:
    """The one value that all rows have, for code that cannot take a column."""
    if type(value) is not _ARRAY:
        return value
    if ever(value != value[0]):
        raise Diverged
    return value[0].item()


def alone() -> None:
    """Say that what follows can be done only for one sample."""
    if current.rows:
        raise Diverged


def plain_number(value: Any) -> Any:
    """`value`, to compare with a column. NumPy's scalars and tensors would do that in other ways than for a sample."""
    if not isinstance(value, int | float):
        raise Diverged
    return value


def larger(a: Any, b: Any) -> Any:
    return np.maximum(a, b) if type(a) is _ARRAY or type(b) is _ARRAY else a if a >= b else b


def smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if type(a) is _ARRAY or type(b) is _ARRAY else a if a <= b else b


def as_float(value: Any) -> Any:
    return value if is_column(value) else float(value)


def as_int(value: Any) -> Any:
    return value.astype(np.int64, copy=False) if is_column(value) else int(value)


def pick(options: Sequence[Any], index: Any) -> Any:
    """`options[index]`, for options that are Python's numbers."""
    if type(index) is not _ARRAY:
        return options[index]
    if not {*map(type, options)} <= {int, float, bool}:
        raise Diverged
    return np.array(options)[index]


def rule(function: Function) -> Function:
    """For scalar code in Numba's subset. It runs as Python for one sample, and compiled over the rows of a batch.

    Its parameters and results are annotated as `int`, `float` or `bool`, or as tuples of those; a first parameter may
    be a `Stream`. It may call other rules, and must not raise.
    """

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if not current.rows:
            return function(*arguments)
        return _over_rows(function, arguments)

    RULES[run] = function
    return run  # type: ignore[return-value]


@functools.cache
def _compiled(function: Callable[..., Any]) -> Any:
    from ._compiled_rules import compiled  # Importing Numba takes longer than all the rest.

    return compiled(function, RULES)


def compile_rules() -> None:
    for function in RULES.values():
        kernel, parameters, results, _ = _compiled(function)
        kernel(np.empty((len(parameters) + len(results), 0)))


def _over_rows(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    numbers: list[Any] = []
    for argument in arguments:
        if type(argument) is tuple or type(argument) is list:
            numbers += argument
        else:
            numbers.append(getattr(argument, "addresses", argument))
    if _ARRAY not in map(type, numbers):
        return function(*arguments)
    kernel, parameters, results, is_tuple = _compiled(function)
    table = np.empty((len(parameters) + len(results), current.rows))  # float64 holds sizes and addresses exactly.
    for line, (number, kind) in enumerate(zip(numbers, parameters, strict=True)):
        # NumPy's scalars would be promoted, and drawn with, in other ways than Python's.
        is_plain = type(number) is int or type(number) is kind
        if type(number) is not _ARRAY and not (is_plain and abs(number) < _LARGEST_ARGUMENT):
            raise Diverged
        table[line] = number
    kernel(table)
    made = table[len(parameters) :]
    whole = made.astype(np.int64) if int in results else made
    columns = [
        made[k] if kind is float else whole[k] if kind is int else made[k] != 0 for k, kind in enumerate(results)
    ]
    return tuple(columns) if is_tuple else columns[0]
