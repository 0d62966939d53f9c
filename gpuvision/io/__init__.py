"""Reading and decoding image files."""

from .._codecs._encoded import EncodedImage
from .._codecs._modes import ImageReadMode
from ._decode import configure_decoder, decode, decode_random_crop
from ._torchvision import decode_image, decode_jpeg, read_file, read_image

__all__ = [
    "EncodedImage",
    "ImageReadMode",
    "configure_decoder",
    "decode",
    "decode_image",
    "decode_jpeg",
    "decode_random_crop",
    "read_file",
    "read_image",
]
