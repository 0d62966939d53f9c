"""A picture is shown as its container says, and a file that is no picture is called what it is."""

import base64

import pytest

import gpuvision as gv
from gpuvision import io

from .support import assert_close, encode, jpeg, picture, pillow_pixels

IMAGE = picture(45, 70)


def with_brands(data, first, *others):
    """Of the same length, so that the offsets in the file still hold."""
    size = int.from_bytes(data[:4])
    return data[:8] + (first + bytes(4) + b"".join(others) * 9)[: size - 8] + data[size:]


@pytest.mark.parametrize("first", [b"mif1", b"miaf", b"MA1B", b"avio"])
def test_an_avif_is_known_by_any_of_its_brands(first):
    data = encode(IMAGE, "AVIF")
    assert_close(io.decode(with_brands(data, first, b"avif", b"mif1")), pillow_pixels(data))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (encode(IMAGE, "AVIF")[:100], "damaged or cut short"),
        (b"\0\0\0\x18ftypisom\0\0\2\0isommp41" + bytes(99), "a video"),
        (b"\0\0\0\x18ftypcrx \0\0\0\1crx isom" + bytes(99), "raw file"),
        (bytes(128) + b"DICM\2\0\0\0", "DICOM"),
        (b" a preamble".ljust(128) + b"DICM\2\0\0\0", "DICOM"),
    ],
    ids=["cut AVIF", "MP4", "CR3", "DICOM", "DICOM with a preamble"],
)
def test_what_is_no_picture_is_named(data, words):
    with pytest.raises(gv.DecodeError, match=words):
        io.decode(data)


def test_a_data_url_is_named():
    with pytest.raises(gv.DecodeError, match="it is a data: URL; pass its bytes"):
        io.decode("data:image/jpeg;base64," + base64.b64encode(jpeg(300, 300)).decode())
