"""A file read as a mask: one number for each pixel, as it is stored."""

from types import SimpleNamespace

import numpy as np

from .._base._errors import DecodeError
from ._encoded import EncodedImage
from ._files import File, read_file
from ._header import FILE, Coding
from ._host import decode_on_host
from ._modes import ImageReadMode
from ._pil_images import MASK_MODES, describe_mode


def mask_file(image: EncodedImage) -> File:
    """Only Pillow takes such a file, so that every device gives the same classes."""
    file = read_file(
        image._read(), image.path, ImageReadMode.UNCHANGED, image.apply_exif_orientation, image.allow_truncated
    )
    stored = file.header.mode
    if stored in ("CMYK", "YCbCr", "LAB"):
        raise DecodeError(f"a mask must be gray or have a palette, but this is {stored}; save it as a PNG", file.path)
    dtype = describe_mode("L" if stored == "1" else stored)[1]
    row = np.frombuffer(bytearray(file.row), FILE)
    row["coding"], row["channels"] = Coding.UNUSUAL, 0
    mode = next(name for name, each in MASK_MODES.items() if each == dtype)
    return file._replace(mode=mode, header=file.header._replace(ordinary=False), row=row.tobytes())


def decode_mask(image: EncodedImage) -> np.ndarray:
    file = mask_file(image)
    shape = file.header[1:3] if file.orientation < 5 else (file.header.width, file.header.height)
    origin, y_stride, x_stride, _, _, owner = decode_on_host(file, (0, 0, *shape))
    view = {"shape": shape, "typestr": owner.dtype.str, "data": (origin, True), "strides": (y_stride, x_stride)}
    return np.array(SimpleNamespace(__array_interface__={**view, "version": 3}), order="C")
