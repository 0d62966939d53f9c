"""Questions about an image that need none of its pixels."""

from typing import Any

from ...._engine._pending import Kind, Pending, kind_of, lift
from ....interop._framework import framework_of
from ....tv_tensors import TVTensor


def _described(inpt: Any) -> Pending:
    if getattr(inpt, "requires_grad", False):  # Refused for transforms, but its size is no secret.
        inpt = inpt.detach()
    image = lift(inpt)
    if image.form.rank < 2:
        raise TypeError(f"an image has at least two dimensions, got shape {image.shape}")
    return image


def get_size(inpt: Any) -> list[int]:
    """[height, width]."""
    if kind_of(inpt) is Kind.TARGET and isinstance(inpt, TVTensor):
        return list(getattr(inpt, "canvas_size", inpt.shape[-2:]))
    image = _described(inpt)
    return [image.height, image.width]


def get_image_size(inpt: Any) -> list[int]:
    """[width, height], the other way round from `get_size`."""
    return get_size(inpt)[::-1]


def get_dimensions(inpt: Any) -> list[int]:
    """[channels, height, width], whatever the layout."""
    image = _described(inpt)
    return [image.channels, image.height, image.width]


def get_num_channels(inpt: Any) -> int:
    """The number of channels."""
    return _described(inpt).channels


def is_pure_tensor(inpt: Any) -> bool:
    """Whether `inpt` is a torch tensor that is not one of tv_tensors' types."""
    if type(inpt) is Pending:
        return inpt.form.framework.name == "torch" and inpt.form.wrapper is None
    return kind_of(inpt) is Kind.ARRAY and framework_of(inpt).name == "torch"  # type: ignore[union-attr]
