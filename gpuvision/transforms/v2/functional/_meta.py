"""Questions about an image that need none of its pixels."""

from typing import Any

from ...._record._pending import Kind, Pending, kind_of, lift
from ...._record._targets import is_target, size_of
from ....interop._framework import framework_of
from ._dispatch import question


def _described(inpt: Any) -> Pending:
    if getattr(inpt, "requires_grad", False):  # Refused for transforms, but its size is no secret.
        inpt = inpt.detach()
    image = lift(inpt)
    if image.form.rank < 2:
        raise TypeError(f"an image has at least two dimensions, got shape {image.shape}")
    return image


@question
def get_size(inpt: Any) -> list[int]:
    """[height, width], of an image, a mask, or the canvas of boxes or keypoints."""
    if kind_of(inpt) is Kind.TARGET and is_target(inpt):
        return list(size_of(inpt))
    image = _described(inpt)
    return [image.height, image.width]


def get_image_size(inpt: Any) -> list[int]:
    """[width, height], the other way round from `get_size`."""
    return get_size(inpt)[::-1]


@question
def get_dimensions(inpt: Any) -> list[int]:
    """[channels, height, width], whatever the layout."""
    image = _described(inpt)
    return [image.channels, image.height, image.width]


@question
def get_num_channels(inpt: Any) -> int:
    """The number of channels."""
    return _described(inpt).channels


@question
def get_num_frames(inpt: Any) -> int:
    """The length of the last leading dimension."""
    image = _described(inpt)
    if not image.source.lead:
        raise TypeError(f"a video has at least four dimensions, got shape {image.shape}")
    return image.source.lead[-1]


def is_pure_tensor(inpt: Any) -> bool:
    """Whether `inpt` is a torch tensor that is not one of tv_tensors' types."""
    if type(inpt) is Pending:
        return inpt.form.framework.name == "torch" and inpt.form.wrapper is None
    return kind_of(inpt) is Kind.ARRAY and framework_of(inpt).name == "torch"  # type: ignore[union-attr]
