"""The channels that a caller may ask a decoder for."""

import numbers
from enum import Enum
from functools import lru_cache
from typing import Any

Colour = tuple[int, int, int]


class ImageReadMode(Enum):
    """The channels to decode into. UNCHANGED keeps the file's own. Each member equals torchvision's of that name."""

    # But for the first, a mode's value is its number of channels.
    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = range(5)
    RGBA = RGB_ALPHA

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other).__name__ == "ImageReadMode" and self.name == getattr(other, "name", None))

    __hash__ = Enum.__hash__


PILLOW_MODES = {
    ImageReadMode.UNCHANGED: None,
    ImageReadMode.GRAY: "L",
    ImageReadMode.GRAY_ALPHA: "LA",
    ImageReadMode.RGB: "RGB",
    ImageReadMode.RGB_ALPHA: "RGBA",
}
_BY_NAME = {**ImageReadMode.__members__, "L": ImageReadMode.GRAY, "LA": ImageReadMode.GRAY_ALPHA}


@lru_cache(maxsize=64)
def parse_mode(mode: Any) -> ImageReadMode:
    """From ours, torchvision's, its name or Pillow's."""
    name = str(getattr(mode, "name", mode)).upper()
    if name not in _BY_NAME:
        raise ValueError(f"unknown mode {mode!r}; use one of {', '.join(ImageReadMode.__members__)}")
    return _BY_NAME[name]


def parse_background(background: Any, mode: ImageReadMode) -> Colour:
    if mode not in (ImageReadMode.RGB, ImageReadMode.GRAY):
        raise ValueError(f"a background takes the place of transparency, so it needs mode RGB or GRAY, not {mode.name}")
    levels: Any = (background,) * 3 if isinstance(background, numbers.Number) else background
    if isinstance(background, str):
        from PIL import ImageColor

        levels = ImageColor.getrgb(background) if background[:1] == "#" or background in ImageColor.colormap else ()
    if not hasattr(levels, "__len__") or len(levels) != 3 or not all(_is_level(level) for level in levels):
        raise ValueError(
            f"background must be a name such as 'white', or one or three integers from 0 to 255; got {background!r}"
        )
    return int(levels[0]), int(levels[1]), int(levels[2])


def _is_level(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) <= 255
