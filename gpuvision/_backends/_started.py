"""Work in two steps, so that a caller can queue more between them."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Result = TypeVar("Result")


class Started(NamedTuple, Generic[Result]):
    """Work that is under way. Call `finish` once, for its result.

    If it `is_late`, `finish` waits for the GPU to check the files, so the caller does well to queue more work first.
    """

    finish: Callable[[], Result]
    is_late: bool = False


def done(result: Result) -> Started[Result]:
    """Work that is already finished."""
    return Started(lambda: result)
