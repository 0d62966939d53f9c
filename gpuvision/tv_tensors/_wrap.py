"""Giving an array the type and metadata of another."""

import sys
from typing import Any

from ._targets import BoundingBoxes, parse_format
from ._wrappers import TVTensor, torchvision_base, with_metadata


def wrap(wrappee: Any, *, like: Any, **kwargs: Any) -> Any:
    """Give an array the type and the metadata of a tv_tensor.

    Args:
        wrappee: the array.
        like: the tv_tensor to take them from.
        **kwargs: a `format`, `canvas_size` or `clamping_mode` to use instead of that of `like`.
    """
    if not isinstance(like, TVTensor):
        raise TypeError(f"`like` must be one of tv_tensors' types, got {type(like).__name__}")
    if isinstance(like, BoundingBoxes) and "format" in kwargs:
        kwargs["format"] = parse_format(kwargs["format"])
    theirs = sys.modules.get("torchvision.tv_tensors")  # Before it had keypoints, it knew less of boxes than we do.
    if isinstance(like, torchvision_base()) and (not isinstance(like, BoundingBoxes) or hasattr(theirs, "KeyPoints")):
        names = {"format": kwargs["format"].name} if isinstance(like, BoundingBoxes) and "format" in kwargs else {}
        return sys.modules["torchvision.tv_tensors"].wrap(wrappee, like=like, **{**kwargs, **names})
    return with_metadata(wrappee, type(like), {**vars(like), **kwargs})
