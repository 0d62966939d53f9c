"""Questions about an image that need none of its pixels."""

from typing import Any

from ...._record._host_targets import is_target, size_of
from ...._record._pending import Kind, Pending, kind_of, lift
from ....interop._framework import framework_of
from ._dispatch import metadata_functional


def _described(inpt: Any) -> Pending:
    image = lift(inpt)
    if image.form.rank < 2:
        raise TypeError(f"an image has at least two dimensions, got shape {image.shape}")
    return image


@metadata_functional
def get_size(inpt: Any) -> list[int]:
    """Return [height, width].

    Args:
        inpt: an image, a video or a mask. Boxes and keypoints give their `canvas_size`.
    """
    if kind_of(inpt) is Kind.TARGET and is_target(inpt):
        return list(size_of(inpt))
    image = _described(inpt)
    return [image.height, image.width]


def get_image_size(inpt: Any) -> list[int]:
    """Return [width, height], which is the other way round from `get_size`.

    Args:
        inpt: an image, a stack of images or a video.
    """
    return get_size(inpt)[::-1]


@metadata_functional
def get_dimensions(inpt: Any) -> list[int]:
    """Return [channels, height, width], whatever the layout.

    Args:
        inpt: an image, a stack of images or a video.
    """
    image = _described(inpt)
    return [image.channels, image.height, image.width]


@metadata_functional
def get_num_channels(inpt: Any) -> int:
    """Return the number of channels.

    Args:
        inpt: an image, a stack of images or a video.
    """
    return _described(inpt).channels


@metadata_functional
def get_num_frames(inpt: Any) -> int:
    """Return the number of frames.

    Args:
        inpt: a video, whose frames are along the fourth axis from the end.
    """
    image = _described(inpt)
    if not image.source.lead:
        raise TypeError(f"a video has at least four dimensions, got shape {image.shape}")
    return image.source.lead[-1]


def is_pure_tensor(inpt: Any) -> bool:
    """Return whether something is a torch tensor and not one of the `tv_tensors` types.

    Args:
        inpt: any object.
    """
    if type(inpt) is Pending:
        return inpt.form.framework.name == "torch" and inpt.form.wrapper is None
    return kind_of(inpt) is Kind.ARRAY and framework_of(inpt).name == "torch"  # type: ignore[union-attr]
