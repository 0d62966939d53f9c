"""A picture is shown as its container says, and a file that is no picture is called what it is."""

import base64
import io as stdio
import traceback
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin
import pytest

import gpuvision as gv
from gpuvision import io

from ..support import assert_close, encode, jpeg, picture, pillow_pixels

IMAGE = picture(45, 70)


def xmp(orientation, form='<rdf:Description tiff:Orientation="{}" tiff:Other="3"/>'):
    return f"<x:xmpmeta>Other exif:Orientation='2' {form.format(orientation)}</x:xmpmeta>".encode()


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x010F] = "maker"
    if orientation is not None:
        tags[0x0112] = orientation
    return tags.tobytes()


def with_xmp(format, text, **options):
    if format == "PNG":
        options["pnginfo"] = PIL.PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", text.decode())
    return encode(IMAGE, format, xmp=text, tiffinfo={700: text}, **options)


def assert_as_pillow_shows(backend, data, shape):
    shown = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(stdio.BytesIO(data))).convert("RGB"))
    assert shown.shape[:2] == shape == (io.EncodedImage(data).height, io.EncodedImage(data).width)
    assert_close(backend.decode(data, decoder="builtin"), shown)
    assert_close(backend.decode(data, decoder="builtin", roi=(3, 5, 20, 30)), shown[3:23, 5:35])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_an_orientation_that_is_only_in_xmp(backend, format):
    for orientation in range(10):
        shape = (70, 45) if 5 <= orientation <= 8 else (45, 70)
        assert_as_pillow_shows(backend, with_xmp(format, xmp(orientation)), shape)
    data = with_xmp(format, xmp(6, "<tiff:Orientation>{}</tiff:Orientation>"))
    assert_as_pillow_shows(backend, data, (70, 45))
    assert_close(np.rot90(io.decode(data, apply_exif_orientation=False), -1), io.decode(data))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(("orientation", "shape"), [(None, (70, 45)), (1, (45, 70)), (3, (45, 70))])
def test_an_exif_tag_comes_before_xmp(backend, format, orientation, shape):
    assert_as_pillow_shows(backend, with_xmp(format, xmp(8), exif=exif(orientation)), shape)


def chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "metadata",
    [
        chunk(b"eXIf", exif(6)[6:]),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp(6)),
        chunk(
            b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n  99\n" + exif(6).hex("\n", 36).encode())
        ),
    ],
    ids=["EXIF", "XMP", "ImageMagick's"],
)
def test_a_png_may_have_its_orientation_anywhere(backend, at, metadata):
    data = encode(IMAGE, "PNG")
    assert_as_pillow_shows(backend, data[:at] + metadata + data[at:], (70, 45))


def test_xmp_outlives_a_profile_that_pillow_refuses():
    data = with_xmp("PNG", xmp(6))
    large = data[:33] + chunk(b"iCCP", b"x\0\0" + zlib.compress(bytes(1 << 24))) + data[33:]
    assert_close(io.decode(large), io.decode(data))


@pytest.mark.parametrize("decoder", ["builtin", "nvimgcodec"])
def test_a_progressive_jpeg_that_lacks_scans_is_the_same_in_any_window(backend, decoder):
    data = jpeg(90, 120, progressive=True)
    scans = [at for at in range(len(data)) if data.startswith(b"\xff\xda", at)]
    for end in scans[1:]:
        cut = data[:end] + b"\xff\xd9"
        assert_close(backend.decode(cut, roi=(30, 40, 20, 30), decoder=decoder), pillow_pixels(cut)[30:50, 40:70])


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


@pytest.mark.parametrize(
    ("prefix", "words"), [("data:image/jpeg;base64,", "a data: URL; pass its bytes"), ("", "long")]
)
def test_a_data_url_is_named_and_not_echoed(prefix, words):
    url = prefix + base64.b64encode(jpeg(300, 300)).decode()
    for read in (io.decode, lambda url: list(gv.data.Loader([{"image": url}], None, 1, device="cpu"))):
        with pytest.raises(gv.DecodeError, match=words) as raised:
            read(url)
        assert url[:40] in str(raised.value) and url[:200] not in "".join(traceback.format_exception(raised.value))
    assert len(repr(io.EncodedImage(url))) < 200


def test_a_mask_that_is_only_in_alpha_is_not_empty_in_silence():
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[2:5, 2:5, 3] = 255
    with pytest.warns(UserWarning, match="only in its alpha channel"):
        gv.transforms.v2.CenterCrop(6)(gv.tv_tensors.Mask(io.EncodedImage(encode(PIL.Image.fromarray(pixels), "PNG"))))
