"""Reading and decoding image files."""

from .._decode._encoded import EncodedBatch, EncodedImage
from .._decode._modes import ImageReadMode
from . import image  # noqa: F401
from ._decode import configure_decoder, decode, decode_random_crop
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
    "EncodedBatch",
    "EncodedImage",
    "ImageReadMode",
    "configure_decoder",
    "decode",
    "decode_avif",
    "decode_gif",
    "decode_heic",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_random_crop",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]
