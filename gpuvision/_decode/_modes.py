"""The channels that a caller may ask a decoder for."""

from enum import Enum
from functools import lru_cache
from typing import Any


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
