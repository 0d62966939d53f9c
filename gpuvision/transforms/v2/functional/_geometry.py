"""Ops that move pixels without blending them."""

from collections.abc import Sequence
from typing import Any

from ...._plan._steps import Crop, Flip, Pad
from ...._record._extents import centred, check_sides, whole_numbers
from ...._record._pending import Pending
from ...._record._rules import always, ever, larger, rule, smaller
from ....raw_kernels._table import Border
from ._arguments import Fill, parse_border, parse_fill, parse_padding, parse_size
from ._dispatch import functional

_CONSTANT, _REFLECT, _SYMMETRIC = map(int, (Border.CONSTANT, Border.REFLECT, Border.SYMMETRIC))
_HORIZONTAL, _VERTICAL = Flip(vertical=False), Flip(vertical=True)


@rule
def _is_inside(top: int, left: int, rows: int, columns: int, height: int, width: int) -> bool:
    return 0 <= top < top + rows <= height and 0 <= left < left + columns <= width


@rule
def _overhang(first: int, length: int, size: int) -> tuple[int, int, int]:
    """The padding before and after that a span needs, and where it then starts."""
    first = min(max(first, -length), size)  # However far outside it lies, it needs no more than its own length.
    return max(-first, 0), max(first + length - size, 0), max(first, 0)


def record_crop(image: Pending, top: int, left: int, height: int, width: int, fill: Fill = 0) -> Pending:
    """Crop, with `fill` wherever the rectangle leaves the image."""
    if not type(top) is type(left) is type(height) is type(width) is int:
        box = [top, left, height, width]
        if image.form.pil_mode is not None:  # Pillow takes fractions, and rounds them.
            box = [round(value) if isinstance(value, float) else value for value in box]
        top, left, height, width = whole_numbers(box, "each of top, left, height and width")
    if not always(_is_inside(top, left, height, width, image.height, image.width)):
        check_sides(height, width)
        (above, below, top), (before, after, left) = (
            _overhang(top, height, image.height),
            _overhang(left, width, image.width),
        )
        image = _record_pad(image, above, before, below, after, _CONSTANT, fill)
    if always((height == image.height) & (width == image.width)):
        return image
    return image.moved(Crop(top, left, height, width), height, width)


def _record_pad(image: Pending, top: int, left: int, bottom: int, right: int, border: int, fill: Fill) -> Pending:
    values = parse_fill(fill, image.channels, image.dtype) if border == _CONSTANT else (0,)
    if not ever(top | left | bottom | right != 0):
        return image
    step = Pad(top, left, bottom, right, border, values, image.channels, image.dtype)
    return image.moved(step, top + image.height + bottom, left + image.width + right)


@functional
def crop(inpt: Any, top: int, left: int, height: int, width: int, *, device: Any = None) -> Any:
    """Cut out a region. Any part of it that is outside the image is zero.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        top: the first row of the region.
        left: the first column of the region.
        height: the region's height.
        width: the region's width.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return record_crop(inpt, top, left, height, width)


@functional
def center_crop(inpt: Any, output_size: int | Sequence[int], *, device: Any = None) -> Any:
    """Cut out the middle of the image. A smaller image is first padded with zeros.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        output_size: the result's (height, width), or one number for a square.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if type(output_size) is tuple and len(output_size) == 2 and type(output_size[0]) is type(output_size[1]) is int:
        height, width = output_size
    else:
        height, width = parse_size(output_size, "output_size")
    return record_crop(inpt, centred(inpt.height - height), centred(inpt.width - width), height, width)


@functional
def horizontal_flip(inpt: Any, *, flip_index: Sequence[int] | None = None, device: Any = None) -> Any:
    """Swap left and right.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        flip_index: for keypoints: point k of each object becomes what was point `flip_index[k]`, so that a left eye
            stays a left eye.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return inpt.moved(_HORIZONTAL, inpt.height, inpt.width)


@functional
def vertical_flip(inpt: Any, *, device: Any = None) -> Any:
    """Swap top and bottom.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return inpt.moved(_VERTICAL, inpt.height, inpt.width)


@functional
def pad(
    inpt: Any, padding: int | Sequence[int], fill: Fill = None, padding_mode: str = "constant", *, device: Any = None
) -> Any:
    """Add a border around the image.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        padding: one amount for all sides, (x, y), or (left, top, right, bottom). A negative amount crops.
        fill: the value of new pixels: a number, or one for each channel.
        padding_mode: "constant" uses `fill`, and "edge" repeats the last pixel. "reflect" mirrors the image without
            repeating that pixel, and "symmetric" mirrors it with that pixel.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    left, top, right, bottom = parse_padding(padding)
    border, is_pil = parse_border(padding_mode), inpt.form.pil_mode is not None
    height, width = top + inpt.height + bottom, left + inpt.width + right
    check_sides(height, width)
    if border != _CONSTANT and not is_pil and isinstance(fill, Sequence) and len(fill) > 1:
        raise ValueError(f"a fill per channel needs padding_mode='constant', got {padding_mode!r}")

    if border < _REFLECT and not ever(top | left | bottom | right < 0):
        return _record_pad(inpt, top, left, bottom, right, border, fill)

    # torchvision crops first for these, so that what is cut away is not mirrored back in.
    if border == _SYMMETRIC or (is_pil and border != _CONSTANT):
        kept = inpt.height + smaller(top, 0) + smaller(bottom, 0), inpt.width + smaller(left, 0) + smaller(right, 0)
        inpt = record_crop(inpt, larger(-top, 0), larger(-left, 0), *kept)
        left, top, right, bottom = (larger(amount, 0) for amount in (left, top, right, bottom))
    if border >= _REFLECT and not is_pil:
        lost = border == _REFLECT
        if ever(larger(top, bottom) > inpt.height - lost) or ever(larger(left, right) > inpt.width - lost):
            raise ValueError(
                f"padding {padding} is more than {padding_mode!r} can mirror from a {inpt.height}x{inpt.width} image; "
                "pad less, or use 'edge' or 'constant'"
            )
    padded = _record_pad(inpt, larger(top, 0), larger(left, 0), larger(bottom, 0), larger(right, 0), border, fill)
    return record_crop(padded, larger(-top, 0), larger(-left, 0), height, width)


@functional
def five_crop(inpt: Any, size: int | Sequence[int], *, device: Any = None) -> Any:
    """Return five crops: the top left, top right, bottom left and bottom right corners, and the middle.

    Args:
        inpt: an image, a stack of images or a video.
        size: the result's (height, width), or one number for a square.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    height, width = parse_size(size)
    if ever((height > inpt.height) | (width > inpt.width)):
        raise ValueError(f"cannot crop {height}x{width} from {inpt.height}x{inpt.width} pixels; resize first")
    tops, lefts = (0, inpt.height - height), (0, inpt.width - width)
    corners = [record_crop(inpt, top, left, height, width) for top in tops for left in lefts]
    return (*corners, center_crop(inpt, (height, width)))


@functional
def ten_crop(inpt: Any, size: int | Sequence[int], vertical_flip: bool = False, *, device: Any = None) -> Any:
    """Return the five crops of `five_crop`, then the five of the mirror image.

    Args:
        inpt: an image, a stack of images or a video.
        size: the result's (height, width), or one number for a square.
        vertical_flip: whether the mirror image is flipped vertically instead of horizontally.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    mirrored = inpt.moved(_VERTICAL if vertical_flip else _HORIZONTAL, inpt.height, inpt.width)
    return five_crop(inpt, size) + five_crop(mirrored, size)
