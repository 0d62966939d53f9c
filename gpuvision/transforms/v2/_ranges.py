"""Reading the ranges that transforms draw from."""

import math
import numbers
from collections.abc import Sequence
from typing import Any


def sequence_of(values: Any, name: str, *lengths: int) -> Any:
    """Check that `values` is a sequence of finite numbers, of one of these lengths, and return it."""
    wanted = f"{name} must be a sequence of {' or '.join(map(str, lengths))} numbers, got {values!r}"
    if not isinstance(values, Sequence) or isinstance(values, str):
        raise TypeError(wanted)
    if len(values) not in lengths or not all(isinstance(v, numbers.Real) and math.isfinite(v) for v in values):
        raise ValueError(wanted)
    return values


def one_or_two(values: Any, name: str) -> list[float]:
    """A pair of floats, from a pair or from one number for both."""
    values = sequence_of([values] if isinstance(values, numbers.Real) else values, name, 1, 2)
    return [float(values[0]), float(values[-1])]


def around_zero(values: Any, name: str, *lengths: int) -> list[float]:
    """Ranges, from their ends or from one number x for (-x, x)."""
    if isinstance(values, numbers.Real):
        if values < 0:
            raise ValueError(f"as one number, {name} must not be negative; got {values}")
        values = [-values, values]
    return [float(value) for value in sequence_of(values, name, *lengths)]


def ordered(values: Any, name: str, lowest: float = -math.inf, highest: float = math.inf) -> Any:
    """Check that `values` is (low, high) within these bounds, and return it."""
    low, high = sequence_of(values, name, 2)
    if not lowest <= low <= high <= highest:
        raise ValueError(f"{name} must be (low, high), within {lowest} to {highest}; got {values!r}")
    return values


def probability(p: float, name: str = "p") -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{name} must be between 0 and 1, got {p}")
    return p
