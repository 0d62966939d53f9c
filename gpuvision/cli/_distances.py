"""What a check of `gpuvision selfcheck` is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..interop import convert

# Its name, what gives each element's distance from what it should be, and the largest distance allowed.
Check = tuple[str, Callable[[], np.ndarray], float]


class NotOnThisCard(Exception):
    """The card lacks what a check is for."""


def distances(results: list[Any], expected: list[Any]) -> np.ndarray:
    pairs = zip(results, expected, strict=True)
    return np.concatenate([abs(convert(a, "numpy").astype(float) - convert(b, "numpy")).ravel() for a, b in pairs])
