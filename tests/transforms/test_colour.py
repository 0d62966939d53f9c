import colorsys

import numpy as np
import pytest

from gpuvision import io
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, jpeg, noise, picture, require, torchvision_says

# A name, its arguments, and whether it is a table look-up, which must be identical.
OPS = [
    *[("adjust_brightness", (factor,), False) for factor in (0, 0.3, 1, 1.7)],
    *[("adjust_contrast", (factor,), False) for factor in (0, 0.4, 1.9)],
    *[("adjust_saturation", (factor,), False) for factor in (0, 0.6, 2.5)],
    *[("adjust_hue", (factor,), False) for factor in (-0.5, -0.13, 0, 1 / 3, 0.5)],
    *[("adjust_gamma", arguments, False) for arguments in ((0,), (0.45,), (1,), (2.2, 1.3), (9, 0.5))],
    *[("adjust_sharpness", (factor,), False) for factor in (0, 0.5, 3)],
    *[("rgb_to_grayscale", (count,), False) for count in (1, 3)],
    *[("posterize", (bits,), True) for bits in (0, 1, 5, 8)],
    ("grayscale_to_rgb", (), True),
    ("invert", (), True),
    ("autocontrast", (), False),
    ("equalize", (), True),
]


def images(dtype):
    photo = np.asarray(picture(45, 70))
    stack = np.stack([photo // 2 + 20, photo[::-1]])
    for image in (
        noise(37, 53, 3),
        stack,
        photo[..., :1],
        noise(1, 1, 3),
        noise(1, 9, 1),
        np.full((20, 30, 3), 77, "u1"),
    ):
        yield F.to_dtype(image, dtype, scale=True)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int16"])
@pytest.mark.parametrize("name", sorted({name for name, *_ in OPS}))
def test_is_torchvisions(backend, name, dtype):
    for _, arguments, identical in (op for op in OPS if op[0] == name):
        for image in images(dtype):
            expected = torchvision_says(name, image, *arguments)
            tolerance = 0 if identical else 1e-4 if dtype == "float32" else 1
            assert_close(backend.run(getattr(F, name), image, *arguments), expected, tolerance)


@pytest.mark.parametrize("name", ["adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_sharpness"])
def test_nearly_every_uint8_pixel_is_identical(name):
    image = np.asarray(picture(200, 300))
    assert (getattr(F, name)(image, 1.37) != torchvision_says(name, image, 1.37)).mean() < 1e-3


@pytest.mark.parametrize("dtype", ["uint16", "float16", "bfloat16", "float64"])
def test_other_dtypes_follow_float32(backend, dtype):
    image = F.to_dtype(np.asarray(picture(30, 41)), dtype, scale=True)
    for name, arguments, _ in OPS:
        if name not in ("posterize", "equalize"):
            result = backend.run(getattr(F, name), image, *arguments)
            expected = torchvision_says(name, F.to_dtype(image, "float32", scale=True), *arguments)
            assert result.dtype == image.dtype
            assert_close(F.to_dtype(result, "float32", scale=True), expected, 4e-3 if "float16" in dtype else 1e-4)


@pytest.mark.parametrize(("dtype", "thresholds"), [("uint8", [0, 127.5, 128, 255]), ("float32", [0, 0.2, 1])])
def test_solarize(backend, dtype, thresholds):
    image = F.to_dtype(np.arange(256, dtype="u1").reshape(8, 16, 2), dtype, scale=True)
    for threshold in thresholds:
        assert_close(backend.run(F.solarize, image, threshold), torchvision_says("solarize", image, threshold))


@pytest.mark.parametrize("order", [[0], [2, 0, 1], [1, 1, -1], [3, 2, 1, 0], [5, 0, 3, 2, 6, 1, 4]])
def test_permute_channels(backend, order):
    image = noise(2, 9, 14, len(order))
    assert_close(backend.run(F.permute_channels, image, order), image[..., order])


def test_statistics_of_many_blocks_and_channels(backend):
    image = noise(190, 211, 6) // 3
    assert_close(backend.run(F.equalize, image), torchvision_says("equalize", image))
    for name, arguments in (("autocontrast", ()), ("adjust_contrast", (0.5,))):
        floats = image[..., :3] / np.float32(100) - np.float32(0.1)
        assert_close(
            backend.run(getattr(F, name), floats, *arguments), torchvision_says(name, floats, *arguments), 1e-6
        )


def test_hue_is_that_of_hsv():
    image = noise(6, 7, 3, dtype="float32")
    for pixel, result in zip(image.reshape(-1, 3), F.adjust_hue(image, 0.21).reshape(-1, 3), strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        np.testing.assert_allclose(result, colorsys.hsv_to_rgb((hue + 0.21) % 1, saturation, value), atol=1e-5)


def test_a_statistic_is_of_the_whole_image_though_a_crop_follows(backend):
    data = jpeg(90, 120)
    for op in (v2.ColorJitter(contrast=(0.2, 0.2)), v2.RandomEqualize(1), v2.RandomAutocontrast(1)):
        result = v2.Compose([op, v2.CenterCrop(8)]).batch([io.EncodedImage(data)], device=backend.device)
        assert_close(backend.get(result)[0], F.center_crop(op(backend.decode(data)), 8))


# How far Pillow's arithmetic, which torchvision uses for PIL images, is from the tensor route. The manual has these.
PIL_DISTANCES = [
    ("adjust_brightness", (1.4,), 1),
    ("adjust_contrast", (1.9,), 2),
    ("adjust_saturation", (1.9,), 2),
    ("adjust_sharpness", (1.9,), 1),
    ("adjust_gamma", (0.5,), 1),
    ("adjust_hue", (0.1,), 13),
    ("rgb_to_grayscale", (), 1),
    ("autocontrast", (), 1),
    ("equalize", (), 0),
    ("invert", (), 0),
    ("posterize", (3,), 0),
    ("solarize", (100,), 0),
]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(("name", "arguments", "distance"), PIL_DISTANCES)
def test_pil_images(name, arguments, distance, mode):
    image = picture(60, 80).convert(mode)
    result = getattr(F, name)(image, *arguments)
    expected = getattr(require("torchvision.transforms.v2.functional"), name)(image, *arguments)
    assert result.mode == expected.mode
    assert_close(np.asarray(result), np.asarray(expected), distance)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_pil_image_keeps_its_alpha(mode):
    image, alpha = picture(20, 30).convert(mode), picture(20, 30, 1).convert("L")
    with_alpha = image.copy()
    with_alpha.putalpha(alpha)
    chain = v2.Compose([v2.ColorJitter(0.5, 0.5, 0.5, 0.2), v2.RandomAdjustSharpness(2, 1), v2.RandomInvert(1)])
    result = chain.batch([with_alpha], seed=0)[0]
    assert_close(result, np.dstack([chain.batch([image], seed=0)[0], alpha]))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_any_pil_mode_becomes_rgb_or_gray(mode):
    image = picture(20, 30).convert(mode)
    assert_close(
        np.asarray(v2.Compose([v2.CenterCrop(9), v2.RGB()])(image)), np.asarray(F.center_crop(image, 9).convert("RGB"))
    )
    assert_close(np.asarray(v2.Grayscale()(image)), np.asarray(image.convert("L")), 1)


def test_bad_input():
    with pytest.raises(TypeError, match="1 or 3 channels"):
        F.adjust_hue(noise(2, 2, 4), 0.1)
    with pytest.raises(TypeError, match=r"mode P; put v2.RGB"):
        F.invert(picture(4, 4).convert("P"))
    with pytest.raises(TypeError, match=r"sample 1: threshold 128 is above white, which is 1 in float32"):
        v2.RandomSolarize(128, 1).batch([noise(2, 2, 3), noise(2, 2, 3, dtype="float32")])
    with pytest.raises(ValueError, match="brightness_factor"):
        F.adjust_brightness(noise(2, 2, 3), float("nan"))
    with pytest.raises(IndexError, match="lacks"):
        F.permute_channels(noise(2, 2, 3), [0, 1, 3])
