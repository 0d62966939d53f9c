"""The readers and writers that torchvision also offers under this path."""

from .._decode._modes import ImageReadMode
from ._encode import encode_jpeg, encode_png, write_file, write_jpeg, write_png
from ._torchvision import (
    decode_avif,
    decode_gif,
    decode_heic,
    decode_image,
    decode_jpeg,
    decode_png,
    decode_webp,
    read_file,
    read_image,
)

__all__ = [
    "ImageReadMode",
    "decode_avif",
    "decode_gif",
    "decode_heic",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]
