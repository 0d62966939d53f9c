"""Work in two steps, so that a caller can queue more between them."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Result = TypeVar("Result")


class Started(NamedTuple, Generic[Result]):
    """Call `finish` once, for the result. If the work `is_late`, that waits for the GPU to check the files."""

    finish: Callable[[], Result]
    is_late: bool = False


def done(result: Result) -> Started[Result]:
    return Started(lambda: result)
