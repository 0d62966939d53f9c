"""What lets one piece of code record a group of any number of rows.

A number that differs between the rows is a *column*: an array with an entry for each row. Arithmetic works on both. An
`if` goes through `holds`, `always` or `ever`, and code that loops or needs Python's scalars is a `rule`.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._base._random import current
from ._streams import Streams, compiled_rules

Function = TypeVar("Function", bound=Callable[..., Any])

_ARRAY = np.ndarray
_LARGEST_ARGUMENT = 1e9  # Python's integers never overflow, and with arguments below this the compiled ones do not.

# Each rule, and its own scalar code.
RULES: dict[Callable[..., Any], Callable[..., Any]] = {}


class Split(Exception):
    """Raised when a step cannot take these rows together. `for_each_group` then runs it again on each part.

    Rows with the same entry in `keys` stay together. With no keys, each row is a part.
    """

    def __init__(self, keys: np.ndarray | None = None) -> None:
        self.keys = keys


def is_column(value: Any) -> bool:
    """Whether it has a number for each row of a group. An array that users pass as an argument does not count."""
    return type(value) is _ARRAY and type(current.stream) is Streams


def always(condition: Any) -> bool:
    """Whether it is true of every row."""
    return b"\0" not in condition.tobytes() if type(condition) is _ARRAY else condition


def ever(condition: Any) -> bool:
    """Whether it is true of any row."""
    return b"\1" in condition.tobytes() if type(condition) is _ARRAY else condition


def holds(condition: Any) -> bool:
    """The condition of an `if`. Rows that disagree on it are split, and each part then takes its own branch."""
    if type(condition) is not _ARRAY:
        return condition
    if (is_true := ever(condition)) and not always(condition):
        raise Split(condition)
    return is_true


def same_in_all_rows(value: Any) -> Any:
    """The one number that all the rows have, for code that cannot take a column. Rows that differ are split."""
    if type(value := collapsed(value)) is _ARRAY:
        raise Split(np.unique(value, return_inverse=True)[1])
    return value


def collapsed(value: Any) -> Any:
    """The number itself if all the rows of a column have the same, and otherwise the column."""
    return value.item(0) if type(value) is _ARRAY and b"\1" not in (value != value[0]).tobytes() else value


def check_alike(signatures: list[Any]) -> None:
    """Split the group unless all its rows have the same signature."""
    if signatures.count(signatures[0]) < len(signatures):
        numbers = dict(zip(dict.fromkeys(signatures), itertools.count()))
        raise Split(np.array(list(map(numbers.__getitem__, signatures))))


def require_single_row() -> None:
    """Call it before code that works only for one sample. It splits a group into single rows."""
    if type(current.stream) is Streams:
        raise Split


def plain_number(value: Any) -> Any:
    """Return `value`, but split the group into single rows unless it is a Python number.

    A NumPy float32 or a tensor rounds a single row's draw to its own precision, and would not round a column so.
    """
    if not isinstance(value, int | float):
        require_single_row()
    return value


def larger(a: Any, b: Any) -> Any:
    return np.maximum(a, b) if type(a) is _ARRAY or type(b) is _ARRAY else a if a >= b else b


def smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if type(a) is _ARRAY or type(b) is _ARRAY else a if a <= b else b


def as_float(value: Any) -> Any:
    return value if type(value) is _ARRAY and type(current.stream) is Streams else float(value)


def as_int(value: Any) -> Any:
    return value.astype(np.int64, copy=False) if is_column(value) else int(value)


def pick(options: Sequence[Any], index: Any) -> Any:
    """`options[index]`, for options that are numbers."""
    if type(index) is not _ARRAY:
        return options[index]
    if not {*map(type, options)} <= {int, float, bool}:
        raise Split
    return np.array(options)[index]


def map_numbers(function: Callable[..., float], *numbers: Any) -> Any:
    """`function` of each row's numbers. Give it only built-in or cached functions, so that no Python runs per row."""
    if _ARRAY not in map(type, numbers):
        return function(*numbers)
    return np.array(list(map(function, *[n.tolist() if type(n) is _ARRAY else itertools.repeat(n) for n in numbers])))


def rule(function: Function) -> Function:
    """For scalar code in Numba's subset. It runs as Python for one row, and compiled over several.

    Its parameters and results are annotated as `int`, `float` or `bool`, or as tuples of those; a first parameter may
    be a `Stream`. It may call other rules, and must not raise.
    """

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if type(current.stream) is not Streams:
            return function(*arguments)
        return _over_rows(function, arguments)

    RULES[run] = function
    return run  # type: ignore[return-value]


@functools.cache
def _compiled(function: Callable[..., Any]) -> Any:
    return compiled_rules().compiled(function, RULES)


def compile_rules() -> None:
    Streams(np.zeros(1, np.uint64), np.zeros(1, np.int64)).chance()
    for function in RULES.values():
        kernel, parameters, results, _ = _compiled(function)
        kernel(np.empty((len(parameters) + len(results), 0)))


def _over_rows(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Run a rule's compiled loop. Its arguments and results are the lines of one table, with a column for each row."""
    numbers: list[Any] = []
    for argument in arguments:
        if type(argument) is tuple or type(argument) is list:
            numbers += argument
        else:
            numbers.append(argument.addresses() if type(argument) is Streams else argument)
    if _ARRAY not in map(type, numbers):
        return function(*arguments)
    kernel, parameters, results, is_tuple = _compiled(function)
    count = len(numbers[list(map(type, numbers)).index(_ARRAY)])
    table = np.empty((len(parameters) + len(results), count))  # float64 holds sizes and addresses exactly.
    for line, (number, kind) in enumerate(zip(numbers, parameters, strict=True)):
        # NumPy's scalars would be promoted, and drawn with, in other ways than Python's.
        is_plain = type(number) is int or type(number) is kind
        if type(number) is not _ARRAY and not (is_plain and abs(number) < _LARGEST_ARGUMENT):
            raise Split
        table[line] = number
    kernel(table)
    made = table[len(parameters) :]
    whole = made.astype(np.int64) if int in results else made
    columns = []
    for line, kind in enumerate(results):
        columns.append(made[line] if kind is float else whole[line] if kind is int else made[line] != 0)
    return tuple(columns) if is_tuple else columns[0]
