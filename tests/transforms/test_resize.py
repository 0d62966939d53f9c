import numpy as np
import PIL.Image
import pytest

from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, noise, picture, pillow_resize, require, torchvision_says

RESAMPLE = PIL.Image.Resampling
SIZES = [
    ((37, 53), (64, 96)),
    ((120, 161), (45, 33)),
    ((90, 40), (31, 77)),
    ((50, 70), (50, 31)),
    ((50, 70), (99, 70)),
    ((1, 1), (5, 7)),
    ((9, 300), (1, 1)),
    ((2, 17), (35, 3)),
]


@pytest.mark.parametrize(
    ("mode", "tolerance"), [("bilinear", 0), ("bicubic", 0), ("lanczos", 1), ("box", 1), ("hamming", 1)]
)
@pytest.mark.parametrize("channels", [1, 3, 4, 7])
def test_antialiased_uint8_is_pillows(backend, mode, tolerance, channels):
    for source, size in SIZES:
        image = noise(*source, channels)
        assert_close(
            backend.run(F.resize, image, size, mode), pillow_resize(image, *size, RESAMPLE[mode.upper()]), tolerance
        )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("source", "size"),
    [
        ((8000, 40), (32, 32)),
        ((40, 8000), (32, 32)),
        ((32, 32), (8000, 40)),
        ((32, 32), (40, 8000)),
        ((1500, 1700), (7, 9)),
        ((3, 20000), (2, 1)),
    ],
)
def test_extreme_scales(backend, mode, source, size):
    image = np.asarray(picture(*source))
    assert_close(backend.run(F.resize, image, size, mode), pillow_resize(image, *size, RESAMPLE[mode.upper()]))


@pytest.mark.parametrize(("mode", "tolerance"), [("bilinear", 1), ("bicubic", 2)])
def test_uint8_without_antialias(backend, mode, tolerance):
    for source, size in [*SIZES, ((700, 900), (9, 11))]:
        image = noise(*source, 3)
        # Plane by plane, since torch fails an internal assertion on three channels of one pixel.
        expected = np.dstack(
            [torchvision_says("resize", image[..., [c]], size, mode, antialias=False) for c in range(3)]
        )
        assert_close(backend.run(F.resize, image, size, mode, antialias=False), expected, tolerance)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("bilinear", True), ("bilinear", False), ("bicubic", True), ("bicubic", None), ("lanczos", True)],
)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float16", 1e-3), ("uint16", 1), ("float64", 1e-4)]
)
def test_other_dtypes_against_torchvision_in_float64(backend, mode, antialias, dtype, tolerance):
    for source, size in SIZES:
        image = noise(*source, 3, dtype=dtype)
        expected = torchvision_says("resize", image.astype(np.float64), size, mode, antialias=antialias)
        expected = expected.round().clip(0, 65535) if dtype == "uint16" else expected
        assert_close(backend.run(F.resize, image, size, mode, antialias=antialias), expected.astype(dtype), tolerance)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int32"])
def test_nearest_is_torchs(backend, mode, dtype):
    generator = np.random.default_rng(1)
    for _ in range(25):
        source, size = generator.integers(1, 150, (2, 2)).tolist()
        image = (noise(*source, 3).astype(dtype) * 3).astype(dtype)
        assert_close(backend.run(F.resize, image, size, mode), torchvision_says("resize", image, size, mode))


@pytest.mark.parametrize("height", [1, 130])
def test_nearest_exact_at_the_ties_where_torchs_two_kernels_differ(backend, height):
    ties = []
    for source in range(2, 40):
        for width in range(source, 127):
            scale, centres = np.float32(source) / np.float32(width), np.arange(width) + 0.5
            shifted = (float(scale) * centres - 0.5).astype(np.float32) + np.float32(0.5)
            if ((centres.astype(np.float32) * scale).astype(int) != shifted.astype(int)).any():
                ties.append((source, width))
    assert ties
    for source, width in ties:
        image = np.broadcast_to(np.arange(source, dtype=np.uint8)[:, None], (height, source, 3))
        expected = torchvision_says("resize", image, (height, width), "nearest-exact")
        assert_close(backend.run(F.resize, image, (height, width), "nearest-exact"), expected)


@pytest.mark.parametrize(("size", "max_size"), [(24, None), ([24], None), (24, 30), (None, 30), (60, 61), (37, None)])
@pytest.mark.parametrize("source", [(37, 53), (53, 37), (40, 40), (11, 200)])
def test_output_sizes(size, max_size, source):
    image = noise(*source, 3)
    assert (
        v2.Resize(size, max_size=max_size)(image).shape
        == torchvision_says("resize", image, size, max_size=max_size).shape
    )


def test_interpolation_is_taken_in_every_spelling():
    image, theirs = noise(20, 30, 3), require("torchvision.transforms").InterpolationMode
    for spelling in ("bicubic", v2.InterpolationMode.BICUBIC, theirs.BICUBIC, RESAMPLE.BICUBIC, 3):
        assert_close(F.resize(image, (9, 11), spelling), pillow_resize(image, 9, 11, RESAMPLE.BICUBIC))


def test_nan_spreads_only_as_far_as_the_filter_reaches(backend):
    image = noise(40, 40, 1, dtype="float32")
    image[20, 20] = np.nan
    assert_close(
        np.isnan(backend.run(F.resize, image, (17, 23))), np.isnan(torchvision_says("resize", image, (17, 23)))
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 0},
        {"size": (4, -1)},
        {"size": (1, 2, 3)},
        {"size": None},
        {"size": 8, "max_size": 8},
        {"size": (8, 8), "max_size": 20},
        {"size": 2**40},
        {"size": 8, "interpolation": "area"},
        {"size": 8, "interpolation": "lanczos", "antialias": False},
    ],
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError):
        F.resize(noise(5, 6, 3), **arguments)
    with pytest.raises(ValueError):
        v2.Resize(**arguments)(noise(5, 6, 3))
