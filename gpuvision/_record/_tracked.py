"""A torch tensor whose gradient is wanted. Our kernels have no gradients, so only torch's own functions may read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from .._base._errors import UnsuitableInput
from .._plan._sources import ArraySource
from ..interop._framework import View, framework_named, framework_of

_DETACH = "Call .detach() on the tensor, or transform it under torch.no_grad()"


def wants_gradient(array: Any) -> bool:
    framework = framework_of(array)
    return framework is not None and framework.wants_gradient(array)


def no_gradient(step: str, why: str = "torchvision has no functional for it") -> UnsuitableInput:
    return UnsuitableInput(f"this tensor requires grad, but {step} has no gradient, since {why}. {_DETACH}")


class TrackedSource(ArraySource):
    """`array` is a plain tensor of shape (..., C, H, W), whatever layout it came in."""

    def __init__(self, array: Any, view: View, layout: str) -> None:
        array = view.owner
        if layout == "HW":
            array = array.unsqueeze(-3)
        elif array.ndim < 3:
            array = array.reshape((1, 1, 1, *array.shape)[-3:])
        elif layout == "HWC":
            array = array.movedim(-1, -3)
        *lead, self.channels, self.height, self.width = self.array_shape = tuple(array.shape)
        self.array, self.layout, self.lead, self.picked = array, "CHW", tuple(lead), ()
        self.dtype, self.device, self.queue = view.dtype, view.device, view.queue

    @property
    def pixels(self) -> NoReturn:  # type: ignore[override]
        """Whatever would compute on its memory comes here first, so no gradient is lost without a word."""
        raise no_gradient("a step of this pipeline")

    def pick(self, index: int) -> ArraySource:
        return self._of(self.array[index])

    def take_frames(self, indices: Sequence[int], axis: int = 0) -> ArraySource:
        return self._of(self.array[(slice(None),) * axis + (list(indices),)])

    def _of(self, array: Any) -> ArraySource:
        return type(self)(array, framework_named("torch").view(array), "CHW")


def check_has_no_steps(steps: Sequence[Any]) -> None:
    """A functional hands its step to torchvision at once, so a step that is still recorded came from elsewhere."""
    if steps:
        raise no_gradient(f"the step {steps[0].describe()!r}")
