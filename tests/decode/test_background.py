"""Blending a file's transparency onto a colour, against Pillow."""

import io as stdio
import pickle

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision.transforms import v2

from ..support import assert_close, encode, jpeg, noise, picture

CLEAR = PIL.Image.fromarray(noise(20, 30, 4))
FILES = {
    "RGBA": encode(CLEAR, "PNG"),
    "gray": encode(CLEAR.convert("LA"), "PNG"),
    "palette": encode(CLEAR.quantize(9), "PNG"),
    "one clear colour": encode(CLEAR.convert("RGB"), "PNG", transparency=CLEAR.getpixel((3, 4))[:3]),
    "GIF": encode(picture(20, 30).quantize(9), "GIF", transparency=2),
    "WebP": encode(CLEAR, "WEBP", lossless=True),
    "opaque": encode(picture(20, 30), "PNG"),
    "JPEG": jpeg(20, 30),
}


def shown(file, colour, mode="RGB"):
    image = PIL.Image.open(stdio.BytesIO(file)).convert("RGBA")
    return np.atleast_3d(PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, colour), image).convert(mode))


@pytest.mark.parametrize("name", FILES)
def test_decode(name):
    file = FILES[name]
    assert_close(io.decode(file, background="white"), shown(file, "white"))
    assert_close(io.decode(file, background=(9, 80, 200), roi=(2, 3, 9, 8)), shown(file, (9, 80, 200))[2:11, 3:11])
    if name != "JPEG":  # Its gray is its own luma.
        assert_close(io.decode(io.EncodedImage(file, background=128), mode="GRAY"), shown(file, (128,) * 3, "L"))


def test_batches_and_loaders(backend, tmp_path):
    files, options = list(FILES.values())[:-1], {"device": backend.device}
    batch = v2.Identity().batch(io.EncodedBatch(files, background="red"), **options)
    assert_close(backend.get(batch), np.array([shown(file, "red") for file in files]))
    (path := tmp_path / "a.png").write_bytes(FILES["RGBA"])
    images = [pickle.loads(pickle.dumps(io.EncodedImage(path, background=colour))) for colour in ("red", "blue", None)]
    expected = np.array([shown(FILES["RGBA"], "red"), shown(FILES["RGBA"], "blue"), np.array(CLEAR)[..., :3]])
    loaders = [gv.data.Loader(images, v2.Identity(), 3, cache=cache, **options) for cache in (None, 10**6)]
    for batch in (v2.Identity().batch(images, **options), *loaders[0], *loaders[1], *loaders[1]):
        assert_close(backend.get(batch), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"background": "plaid"},
        {"background": (1, 2)},
        {"background": 256},
        {"background": (0.5, 0.5, 0.5)},
        {"background": "white", "mode": "RGBA"},
    ],
)
def test_a_wrong_background_is_refused(options):
    with pytest.raises(ValueError, match="background"):
        io.EncodedImage(FILES["RGBA"], **options)
