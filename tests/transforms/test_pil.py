import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, noise, picture, require, torchvision_mode, train_chain

MODES = ["RGB", "L", "RGBA", "LA", "P", "1", "CMYK", "I;16", "I", "F"]


def in_mode(mode):
    if mode in ("I;16", "I", "F"):
        return PIL.Image.fromarray(noise(37, 53, dtype="uint16").astype({"I;16": "u2", "I": "i4", "F": "f4"}[mode]))
    image = picture(37, 53).convert(mode)
    if mode.endswith("A"):
        image.putalpha(PIL.Image.fromarray(noise(37, 53) // 5 * 5))
    return image


def assert_same_picture(actual, expected, tolerance=0):
    assert (actual.mode, actual.getpalette()) == (expected.mode, expected.getpalette())
    assert_close(np.asarray(actual), np.asarray(expected), tolerance)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_resize_is_torchvisions(backend, mode, interpolation):
    image, theirs = in_mode(mode), require("torchvision.transforms.v2.functional")
    if interpolation == "bicubic" and mode == "I;16":
        image = PIL.Image.fromarray(
            np.asarray(image) // 4 + 20000
        )  # Pillow clips between the passes, as floats do not.
    tolerance = 0 if interpolation == "nearest" else {"I;16": 1, "I": 1, "F": 0.02}.get(mode, 0)
    for size in [(37, 20), (74, 53), (37, 159), (24, 53), (37, 34)]:
        expected, result = (
            theirs.resize(image, size, torchvision_mode(interpolation)),
            F.resize(image, size, interpolation, device=backend.device),
        )
        if backend.device == "cpu":
            assert_same_picture(result, expected, tolerance)
        else:
            assert_close(backend.get(result), np.atleast_3d(expected), tolerance)


def test_nearest_breaks_ties_as_pillow_does(backend):
    for source, width in np.random.default_rng(0).integers(1, 120, (80, 2)).tolist():
        image = PIL.Image.fromarray(np.arange(source, dtype=np.uint8)[None])
        result = gv.interop.convert(v2.Resize((1, width), "nearest").batch([image], device=backend.device), "numpy")
        assert_close(result[0, ..., 0], np.asarray(image.resize((width, 1), 0)))


@pytest.mark.parametrize("mode", MODES)
def test_geometry_is_torchvisions(mode):
    image, theirs = in_mode(mode), require("torchvision.transforms.v2.functional")
    calls = [
        ("hflip",),
        ("vflip",),
        ("crop", -3, 5, 20, 60),
        ("crop", 2.2, 3.0, 9, 9),
        ("center_crop", [20, 60]),
        ("pad", [1, 2]),
    ]
    if mode != "CMYK":  # torchvision loses that mode on the way through NumPy.
        calls += [("pad", [60, -2, 3, 4], None, "reflect"), ("pad", [3], None, "edge")]
    for name, *arguments in calls:
        assert_same_picture(getattr(F, name)(image, *arguments), getattr(theirs, name)(image, *arguments))


def test_antialias_cannot_be_turned_off():
    with pytest.warns(UserWarning, match="always antialiased"):
        assert_same_picture(F.resize(picture(30, 30), 9, antialias=False), F.resize(picture(30, 30), 9))


def test_what_pil_cannot_hold_comes_out_as_numpy():
    image = picture(30, 40)
    gv.manual_seed(0)
    result = train_chain(8)(image)
    gv.manual_seed(0)
    assert_close(result, train_chain(8)(np.asarray(image)))
    with pytest.raises(TypeError, match="PIL"):
        v2.Normalize([0], [1])(image)
