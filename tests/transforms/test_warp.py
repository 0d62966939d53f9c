"""Blurs and warps."""

import random

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, jpeg, noise, picture, require, torchvision_says


def theirs(name, image, *args, **kwargs):
    modes = require("torchvision.transforms").InterpolationMode
    if "interpolation" in kwargs:
        kwargs["interpolation"] = modes(kwargs["interpolation"])
    return torchvision_says(name, image, *args, **kwargs)


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 1), ("float32", 1e-5), ("int16", 1)])
def test_gaussian_blur_is_torchvisions(backend, dtype, tolerance):
    cases = [((40, 67, 3), 23, 2.0), ((40, 67, 1), 23, 0.1), ((2, 9, 12, 5), [3, 7], [0.5, 4]), ((5, 4, 3), 7, None)]
    for shape, size, sigma in [*cases, ((150, 50, 2), [1, 91], 30.0)]:
        image = noise(*shape, dtype=dtype)
        assert_close(
            backend.run(F.gaussian_blur, image, size, sigma), theirs("gaussian_blur", image, size, sigma), tolerance
        )


def test_blurring_what_is_smaller_than_the_kernel(backend):
    """torchvision refuses, so the oracle is its blur of the image mirrored as often as needed."""
    for shape in ((1, 1, 3), (2, 3, 1), (1, 40, 3)):
        image = noise(*shape, dtype="float32")
        expected = theirs("gaussian_blur", np.pad(image, ((9, 9), (9, 9), (0, 0)), "reflect"), 9, 2.0)[9:-9, 9:-9]
        assert_close(backend.run(F.gaussian_blur, image, 9, 2.0), expected, 1e-5)


def random_warp(draw, height, width):
    name, center = draw.choice(["affine", "rotate", "perspective"]), draw.choice([None, [draw.uniform(0, width), 3]])
    if name == "rotate":
        return name, (draw.uniform(-400, 400),), {"expand": draw.random() < 0.5, "center": center}
    if name == "affine":
        shift, shear = [draw.uniform(-9, 9), draw.randint(-5, 5)], [draw.uniform(-40, 40), draw.uniform(-20, 20)]
        return name, (draw.uniform(-180, 180), shift, draw.uniform(0.3, 3), shear), {"center": center}
    corners = [[0, 0], [width + 3, 0], [width + 3, height + 3], [0, height + 3]]
    return (
        name,
        (corners, [[x + draw.uniform(-1, 1) * width / 5, y + draw.uniform(-1, 1) * height / 5] for x, y in corners]),
        {},
    )


def random_cases(seed, dtype):
    draw = random.Random(seed)
    for _ in range(30):
        shape = (
            draw.choice([1, draw.randint(2, 60), 33]),
            draw.choice([1, draw.randint(2, 60), 40]),
            draw.choice([1, 3, 3, 6]),
        )
        name, arguments, options = random_warp(draw, *shape[:2])
        white = 255 if dtype == "uint8" else 1
        fill = draw.choice([None, 0, white, [draw.random() * white for _ in range(shape[2])]])
        yield noise(*draw.choice([(), (2,)]), *shape, dtype=dtype), name, arguments, {**options, "fill": fill}


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint8", 1), ("float32", 1e-4)])
@pytest.mark.parametrize("seed", range(2))
def test_bilinear_warps_are_torchvisions(backend, seed, dtype, tolerance):
    for image, name, arguments, options in random_cases(seed, dtype):
        result = backend.run(getattr(F, name), image, *arguments, interpolation="bilinear", **options)
        assert_close(result, theirs(name, image, *arguments, interpolation="bilinear", **options), tolerance)


def near_a_tie(name, height, width, arguments, options):
    """Warping a ramp gives the position that each pixel reads. Zero outside makes it wrong there, so allow the rim."""
    ramp = np.dstack([*np.mgrid[:height, :width], np.ones((height, width))]).astype(float)
    positions = theirs(name, ramp, *arguments, **{**options, "fill": None, "interpolation": "bilinear"})
    inside = positions[..., 2]
    return (abs(positions[..., :2] % 1 - 0.5) < 1e-3).any(-1) | (abs(inside - 0.5) < 1e-3)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("seed", range(2))
def test_nearest_warps_are_identical(backend, seed, dtype):
    for image, name, arguments, options in random_cases(seed, dtype):
        result = backend.run(getattr(F, name), image, *arguments, interpolation="nearest", **options)
        expected = theirs(name, image, *arguments, interpolation="nearest", **options)
        clear = ~near_a_tie(name, *image.shape[-3:-1], arguments, options)
        assert_close(result[..., clear, :], expected[..., clear, :])


def test_a_large_warp_keeps_its_precision():
    image = noise(1500, 2000, 1, dtype="float32")
    expected = theirs("affine", image.astype(float), 31.0, [40.5, -7], 0.9, [8, 3], interpolation="bilinear")
    assert_close(F.affine(image, 31, [40.5, -7], 0.9, [8, 3], "bilinear").astype(float), expected, 2e-7 * 2000)


@pytest.mark.parametrize("angle", [0, 90, 180, -90, 450])
def test_quarter_turns_are_exact(backend, angle):
    image = noise(13, 18, 3)
    assert_close(backend.run(F.rotate, image, angle, "bilinear", expand=True), np.rot90(image, angle // 90))
    assert_close(backend.run(F.rotate, image[:, :13], angle, "bicubic"), np.rot90(image[:, :13], angle // 90))


def test_a_whole_shift_needs_no_stage(backend):
    image, shift = noise(13, 18, 3), v2.RandomAffine(0, (0.5, 0.5), fill=(1, 2.6, 3))
    assert v2.Compose([v2.Resize(9), shift]).explain(image).count("stage") == 1
    for translate in ([3, -4], [40, 0]):
        arguments = (0.0, translate, 1.0, [0.0, 0.0])
        assert_close(
            backend.run(F.affine, image, *arguments, fill=[1, 2.6, 3]),
            theirs("affine", image, *arguments, fill=[1, 2.6, 3]),
        )


def test_bicubic_warps_are_pillows(backend):
    image, functional = picture(41, 57), require("torchvision.transforms.v2.functional")
    for name, arguments in (("rotate", (23.0,)), ("affine", (10.0, [3, 1], 1.3, [12.0, 0.0]))):
        expected = getattr(functional, name)(image, *arguments, interpolation=3, fill=[9, 99, 199])
        result = backend.run(
            getattr(F, name), np.asarray(image), *arguments, interpolation="bicubic", fill=[9, 99, 199]
        )
        assert_close(result, np.asarray(expected), 1)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("fill", [None, 0.3])
def test_elastic_is_torchvisions(backend, interpolation, fill):
    image, displacement = noise(2, 31, 45, 3, dtype="float32"), noise(1, 31, 45, 2, dtype="float32", seed=1) * 0.4 - 0.2
    expected = theirs(
        "elastic", image, require("torch").from_numpy(displacement), interpolation=interpolation, fill=fill
    )
    for given in (displacement, backend.put(displacement), displacement.astype(float)):
        assert_close(backend.run(F.elastic, image, given, interpolation, fill), expected, 1e-4)
    assert_close(
        backend.get(
            F.elastic(backend.put(image), backend.put(displacement), interpolation, fill, device=backend.device)
        ),
        expected,
        1e-4,
    )
    assert_close(
        F.elastic(backend.put(image), backend.put(displacement), interpolation, fill, device="cpu"), expected, 1e-4
    )


@pytest.mark.parametrize("sigma", [[3.0, 3.0], [1.0, 4.0]])
def test_elastic_fields_are_like_torchvisions(sigma):
    def summary(module):
        fields = np.concatenate([module.ElasticTransform.get_params([30.0, 60.0], sigma, [80, 120]) for _ in range(20)])
        return [fields.std((0, 1, 2)), np.diff(fields, axis=1).std((0, 1, 2)), np.diff(fields, axis=2).std((0, 1, 2))]

    gv.manual_seed(0)
    require("torch").manual_seed(0)
    np.testing.assert_allclose(summary(v2), summary(require("torchvision.transforms.v2")), rtol=0.06)


def test_wild_warps_read_nothing_that_they_should_not(backend):
    image = noise(9, 11, 3)
    wild = np.array([np.nan, np.inf, -np.inf, 1e30], np.float32).repeat(50)[:198].reshape(1, 9, 11, 2)
    for interpolation in ("nearest", "bilinear", "bicubic"):
        assert (backend.run(F.elastic, image, wild, interpolation, 7) == 7).all()
        assert (backend.run(F.affine, image, 5, [1e12, 0], 1e-9, 0, interpolation, 7) == 7).all()
        horizon = [1, 0, 0, 0, 1, 0, -1 / 4.5, 0]
        assert backend.run(F.perspective, image, None, None, interpolation, 7, horizon).shape == image.shape


def test_only_what_a_warp_needs_is_decoded():
    chain = v2.Compose([v2.RandomRotation((30, 30)), v2.GaussianBlur(5, 2), v2.CenterCrop(40)])
    assert "(3% of the pixels)" in chain.explain(io.EncodedImage(jpeg(300, 400)))


def test_bad_input():
    image = noise(9, 11, 3)
    for call, error, words in [
        (lambda: F.rotate(image, float("nan")), ValueError, "finite"),
        (lambda: F.rotate(image, 3, "lanczos"), ValueError, "'nearest', 'bilinear' or 'bicubic'"),
        (lambda: F.rotate(image, 3, fill=(1, 2)), ValueError, "fill has 2 values"),
        (lambda: F.affine(image, 3, 4, 1, 0), TypeError, "translate"),
        (lambda: F.perspective(image, [[0, 0]] * 4, [[0, 0]] * 4), ValueError, "one line"),
        (lambda: F.elastic(image, np.zeros((9, 11, 2))), ValueError, r"\(1, 9, 11, 2\)"),
        (lambda: F.elastic(image, None), TypeError, "must be an array"),
        (lambda: F.gaussian_blur(image, 4), ValueError, "odd"),
        (lambda: F.gaussian_blur(image, 3, 0), ValueError, "sigma must be positive"),
    ]:
        with pytest.raises(error, match=words):
            call()
