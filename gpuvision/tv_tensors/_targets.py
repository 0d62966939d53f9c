"""What follows an image: masks, boxes and keypoints."""

from __future__ import annotations

import operator
import sys
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from .._decode._encoded import EncodedImage
from ..interop._dtypes import FLOATS, as_dtype
from ..interop._eager import eager
from ..interop._framework import framework_of
from ._wrappers import TVTensor, as_torch, cast_and_move, from_python, torch_class, with_metadata


class BoundingBoxFormat(Enum):
    """The meaning of a box's numbers. Each member equals torchvision's of the same name.

    XYXY is left, top, right and bottom. XYWH is left, top, width and height. CXCYWH is the centre, width and height.
    XYWHR and CXCYWHR add an angle about that corner or centre, in degrees counter-clockwise. XYXYXYXY is all four
    corners.
    """

    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name

    XYXY = auto()  # left, top, right, bottom
    XYWH = auto()  # left, top, width, height
    CXCYWH = auto()  # the centre, width, height
    XYWHR = auto()  # XYWH, turned about that corner by an angle
    CXCYWHR = auto()  # CXCYWH, turned about the centre by an angle
    XYXYXYXY = auto()  # all four corners

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other).__name__ == "BoundingBoxFormat" and self.name == getattr(other, "name", None)
        )

    __hash__ = Enum.__hash__


COLUMNS = dict(zip(BoundingBoxFormat, (4, 4, 4, 5, 5, 8), strict=True))


def parse_format(format: Any) -> BoundingBoxFormat:
    """From ours, torchvision's or a string."""
    if type(format) is BoundingBoxFormat:
        return format
    try:
        return BoundingBoxFormat(str(getattr(format, "value", format)).upper())
    except ValueError:
        raise ValueError(f"unknown box format {format!r}; use one of {', '.join(f.name for f in COLUMNS)}") from None


def is_rotated_bounding_format(format: BoundingBoxFormat | str) -> bool:
    """Return whether boxes of a format can be rotated.

    Args:
        format: a `BoundingBoxFormat` or its name.
    """
    return COLUMNS[parse_format(format)] > 4


def checked_clamping(mode: str | None) -> str | None:
    if mode not in ("soft", "hard", None):
        raise ValueError(f"clamping_mode must be 'soft', 'hard' or None, got {mode!r}")
    return mode


def checked_canvas(canvas_size: Any) -> tuple[int, int]:
    try:
        height, width = map(operator.index, canvas_size)
    except (TypeError, ValueError):
        raise ValueError(f"canvas_size must be the image's (height, width) in integers, got {canvas_size!r}") from None
    return height, width


def _array_of(data: Any) -> Any:
    if isinstance(data, TVTensor) and not hasattr(data, "as_subclass"):
        return data.data
    return data if framework_of(data) is not None else from_python(data, None)[0]


def _rows_of(data: Any, columns: int) -> Any:
    """One bare row becomes a list of one, and an empty list one of none."""
    data = _array_of(data)
    if len(data.shape) == 1:
        shape = (1, data.shape[0]) if data.shape[0] else (0, columns)
        data = data.reshape(shape) if hasattr(data, "reshape") else sys.modules["tensorflow"].reshape(data, shape)
    return data


def _made(cls: type, name: str, data: Any, dtype: Any, device: Any, requires_grad: bool | None, **metadata: Any) -> Any:
    if hasattr(data, "as_subclass"):
        return with_metadata(as_torch(data, dtype, device, requires_grad), torch_class(name), metadata)
    if requires_grad:
        raise ValueError("requires_grad applies only to torch data")
    return with_metadata(cast_and_move(data, dtype, device), cls, metadata)


class Mask(TVTensor):
    """Marks an array of shape (..., H, W) as classes or instances. Transforms move it, and never blend its values.

    Args:
        data: an array of any framework, a PIL image, or an `io.EncodedImage`. A file is read when it is needed, and
            gives its stored palette indices or gray values, of shape (H, W).
        dtype: the dtype to convert the data to. By default it keeps its own.
        device: the device to move the data to. By default it stays where it is.
        requires_grad: for torch data, whether autograd tracks it.

    Examples:
        >>> import numpy as np
        >>> from gpuvision import tv_tensors
        >>> from gpuvision.transforms import v2
        >>> v2.Resize((1, 4))(tv_tensors.Mask(np.uint8([[0, 9]]))).data.tolist()
        [[0, 0, 9, 9]]
    """

    _encoded: EncodedImage  # Only a mask that has no `data` yet has it.

    def __new__(cls, data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool | None = None) -> Any:
        if isinstance(data, EncodedImage):
            mask = object.__new__(cls)
            mask._encoded = data
            if dtype is None and device is None and not requires_grad:
                return mask
            data = mask
        array = _array_of(data)
        if hasattr(data, "getbands"):
            array = array.movedim(-1, 0) if hasattr(array, "movedim") else np.moveaxis(array, -1, 0)
            array = array[0] if isinstance(array, np.ndarray) and len(array) == 1 else array
        return _made(cls, "Mask", array, dtype, device, requires_grad)

    @cached_property
    @eager
    def data(self) -> Any:
        """The array itself."""
        from .._decode._masks import decode_mask  # It imports Pillow.

        return decode_mask(self._encoded)

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape, as a tuple."""
        file = unread_file(self)
        return tuple(self.data.shape) if file is None else (file.height, file.width)


def unread_file(mask: Any) -> EncodedImage | None:
    """The file of a mask that has not been decoded."""
    return None if "data" in vars(mask) else vars(mask).get("_encoded")


class BoundingBoxes(TVTensor):
    """Marks an array as boxes, with a row for each, in pixels. Transforms move them with the image.

    Args:
        data: an array of any framework, or nested lists.
        format: a `BoundingBoxFormat` or its name.
        canvas_size: the image's (height, width).
        clamping_mode: how crops, pads and warps keep boxes inside the image. With "soft", a rotated box becomes the
            smallest that holds its visible part. With "hard", it lies wholly inside. Upright boxes are clamped by both,
            and None clamps nothing.
        dtype: the dtype to convert the data to. By default it keeps its own.
        device: the device to move the data to. By default it stays where it is.
        requires_grad: for torch data, whether autograd tracks it.

    Examples:
        >>> import numpy as np
        >>> from gpuvision import tv_tensors
        >>> from gpuvision.transforms import v2
        >>> boxes = tv_tensors.BoundingBoxes(np.float32([[10, 20, 30, 40]]), format="XYXY", canvas_size=(50, 100))
        >>> image, boxes = v2.RandomHorizontalFlip(p=1)(np.zeros((50, 100, 3), np.uint8), boxes)
        >>> boxes.data.tolist()
        [[70.0, 20.0, 90.0, 40.0]]
    """

    format: BoundingBoxFormat
    canvas_size: tuple[int, int]
    clamping_mode: str | None

    def __new__(
        cls,
        data: Any,
        *,
        format: BoundingBoxFormat | str,
        canvas_size: tuple[int, int],
        clamping_mode: str | None = "soft",
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool | None = None,
    ) -> Any:
        format = parse_format(format)
        array = _rows_of(data, COLUMNS[format])
        if len(array.shape) != 2 or array.shape[1] != COLUMNS[format]:
            raise ValueError(f"{format.name} boxes must have shape (N, {COLUMNS[format]}), got {tuple(array.shape)}")
        if COLUMNS[format] > 4 and as_dtype(array.dtype if dtype is None else dtype) not in FLOATS:
            raise ValueError(f"rotated boxes must be floats, got {array.dtype}; pass dtype='float32'")
        metadata = {
            "format": format,
            "canvas_size": checked_canvas(canvas_size),
            "clamping_mode": checked_clamping(clamping_mode),
        }
        return _made(cls, "BoundingBoxes", array, dtype, device, requires_grad, **metadata)


class KeyPoints(TVTensor):
    """Marks an array of shape (..., 2) as (x, y) points in pixels. Transforms move them with the image.

    Args:
        data: an array of any framework, or nested lists.
        canvas_size: the image's (height, width).
        dtype: the dtype to convert the data to. By default it keeps its own.
        device: the device to move the data to. By default it stays where it is.
        requires_grad: for torch data, whether autograd tracks it.
    """

    canvas_size: tuple[int, int]

    def __new__(
        cls,
        data: Any,
        *,
        canvas_size: tuple[int, int],
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool | None = None,
    ) -> Any:
        array = _rows_of(data, 2)
        if tuple(array.shape[-1:]) != (2,):
            raise ValueError(
                f"keypoints must have shape (..., 2), got {tuple(array.shape)}; keep visibility beside them"
            )
        return _made(cls, "KeyPoints", array, dtype, device, requires_grad, canvas_size=checked_canvas(canvas_size))
