"""Each fused step against the real Albumentations: on fixed parameters, and by distribution."""

import random
import warnings

import numpy as np
import pytest

from gpuvision import tv_tensors
from gpuvision._bridges._albumentations._nodes import FUSED
from gpuvision.transforms import v2

from ..support import noise, require

A = require("albumentations")
stats = require("scipy.stats")
pytestmark = pytest.mark.filterwarnings("ignore:ShiftScaleRotate is a special case", "ignore:Got processor for")

HEIGHT, WIDTH = 37, 53
IMAGE, MASK = noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH, seed=1)
BOXES = np.float32([[2.3, 3.1, 20.2, 30.4], [25.5, 10.2, 52.1, 36.3], [44.2, 1.1, 50.3, 6.4], [10.4, 12.3, 30.1, 25.2]])
POINTS = np.float32([[2.3, 3.1, 2], [26.2, 18.4, 1], [50.3, 30.2, 3], [30.6, 9.3, 4]])
TARGETS = {
    "bbox_params": A.BboxParams("pascal_voc", ["labels"], min_visibility=0.3),
    "keypoint_params": A.KeypointParams("xys", ["names"]),
}
OBJECTS = {"bboxes": BOXES, "labels": np.arange(4), "keypoints": POINTS, "names": np.arange(4) + 5}


def only(value):
    return (value, value)


def affine(**changes):
    fixed = {"scale": {"x": only(0.83), "y": only(1.13)}, "rotate": only(17), "translate_percent": only(-0.11)}
    return A.Affine(**fixed | {"shear": {"x": only(6), "y": only(-3)}, "p": 1} | changes)


def jitter(**ranges):
    return A.ColorJitter(**{"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0} | ranges, p=1)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    # Each with the most levels by which uint8 may differ. docs/albumentations.md states them.
    FIXED = [
        *((cls(p=1), 0) for cls in (A.HorizontalFlip, A.VerticalFlip, A.Transpose, A.InvertImg, A.NoOp, A.ToGray)),
        (A.CenterCrop(20, 32), 0),
        (A.CenterCrop(44, 32, pad_if_needed=True, fill=9, fill_mask=3), 0),
        (A.RandomCrop(40, 60, pad_if_needed=True, pad_position="bottom_left"), 0),
        (A.Crop(3, 5, 40, 31), 0),
        (A.Pad((1, 2, 3, 4), fill=(9, 8), fill_mask=3), 0),
        (A.Pad((70, 2), border_mode=1), 0),
        (A.PadIfNeeded(130, 50, border_mode=2), 0),
        (A.PadIfNeeded(None, None, 16, 32, "top_right", border_mode=4), 0),
        (A.Resize(16, 71), 1),
        (A.Resize(64, 20, interpolation=2), 1),
        (A.Resize(64, 20, interpolation=0), 0),
        (A.LongestMaxSize(32), 1),
        (A.LongestMaxSize(max_size_hw=(64, None)), 1),
        (A.SmallestMaxSize(max_size_hw=(20, 64)), 1),
        (A.RandomScale(only(0.31), p=1), 1),
        (A.RandomSizedCrop(only(HEIGHT), (16, 20), w2h_ratio=2), 1),
        (A.RandomResizedCrop((16, 20), only(1), only(0.5)), 1),
        *((affine(border_mode=border), 1) for border in (0, 1, 2, 4)),
        *((affine(interpolation=kind, fill=114, fill_mask=7), min(kind, 1)) for kind in (0, 1, 2)),
        (affine(translate_percent=None, translate_px=only(4), rotate_method="ellipse"), 1),
        (A.ShiftScaleRotate(only(0.1), only(0.2), only(-31), p=1), 1),
        (A.Rotate(only(71), p=1), 1),
        (A.RandomBrightnessContrast(only(0.13), only(-0.17), p=1), 0),
        (A.RandomBrightnessContrast(only(0.13), only(0.17), ensure_safe_range=True, p=1), 0),
        (A.RandomBrightnessContrast(only(-0.13), only(0.17), brightness_by_max=False, p=1), 1),
        (jitter(brightness=only(1.13)), 0),
        (jitter(contrast=only(1.3)), 1),
        (jitter(saturation=only(1.37)), 1),
        (jitter(hue=only(0.071)), 6),
        (jitter(hue=only(-0.23)), 6),
        (A.ToGray(1, p=1), 0),
        (A.RGBShift(only(13.7), only(-20.6), only(0.1), p=1), 0),
        (A.RandomGamma(only(87), p=1), 1),
        (A.Solarize(only(0.4), p=1), 0),
        (A.Posterize(3, p=1), 0),
        (A.Normalize(), 1e-6),
        (A.Normalize(0.5, 0.25), 1e-6),
        (A.ToFloat(), 0),
        (A.GaussianBlur(0, only(1.7), p=1), 1),
        (A.GaussianBlur(only(5), only(2.2), p=1), 1),
        (A.Blur(only(5), p=1), 1),
        (A.CoarseDropout(only(1), only(HEIGHT), only(WIDTH), fill=(1, 2, 3), fill_mask=9, p=1), 0),
    ]
    RANDOM = [
        A.HorizontalFlip(p=0.3),
        A.RandomRotate90(),
        A.SquareSymmetry(p=0.8),
        A.D4(),
        A.RandomCrop(33, 50),
        A.RandomCrop(41, 50, pad_if_needed=True, pad_position="random"),
        A.PadIfNeeded(41, 60, position="random"),
        A.RandomResizedCrop((16, 16)),
        A.RandomSizedCrop((10, 45), (16, 16), w2h_ratio=1.3),
        A.LongestMaxSize([20, 30, 30]),
        A.RandomScale((-0.4, 0.2)),
        A.Affine((0.7, 1.2), (-0.1, 0.2), rotate=(-10, 30), shear=(-5, 15), p=0.9),
        A.Affine((0.5, 2), translate_px=(-2, 3), balanced_scale=True, keep_ratio=True, p=1),
        A.ShiftScaleRotate(p=1),
        A.Rotate((-10, 60), p=1),
        A.RandomBrightnessContrast((-0.1, 0.3), (-0.4, 0.2)),
        A.ColorJitter(0.4, 0.5, 0.6, 0.1, p=0.9),
        A.ChannelShuffle(p=0.9),
        A.RGBShift((-5, 30), 10, 20),
        A.RandomGamma((50, 130)),
        A.Solarize((0.2, 0.9)),
        A.Posterize((2, 5)),
        A.GaussianBlur(p=1),
        A.GaussianBlur((3, 7), (0.5, 4), p=1),
        A.Blur((3, 7), p=1),
        A.GaussNoise((0.02, 0.3), (-0.1, 0.05), p=1),
        A.CoarseDropout((1, 4), p=1),
        A.CoarseDropout((2, 3), (3, 40), (2, 9), p=1),
        A.OneOf([A.HorizontalFlip(p=0.1), A.VerticalFlip(p=0.4), A.Sequential([A.Transpose()], p=0.3)], p=0.8),
        A.OneOrOther(A.HorizontalFlip(p=0.1), A.OneOf([A.VerticalFlip(), A.Transpose()], p=0.1), p=0.3),
        A.SomeOf([A.HorizontalFlip(p=0.9), A.Transpose(p=1), A.Pad((1, 0, 0, 0))], 2, p=0.8),
        A.SomeOf([A.HorizontalFlip(p=1), A.Pad((1, 0, 0, 0))], 3, replace=True),
        A.RandomOrder([A.HorizontalFlip(p=0.9), A.Transpose(p=1), A.Pad((1, 0, 0, 0))], 2),
        A.Compose([A.Sequential([A.HorizontalFlip(p=0.8), A.Transpose()], p=0.6)], p=0.7),
    ]


def name_of(value):
    return type(value).__name__ if callable(value) else ""


def unstacked(samples):
    return samples


def fused(pipeline, sample):
    ours = v2.from_albumentations(pipeline)
    assert "in Albumentations" not in ours.explain(sample)
    return ours


def test_every_fused_step_has_a_case():
    assert FUSED.keys() - {name_of(step) for step in (*dict(FIXED), *RANDOM)} == {"ToTensorV2"}


@pytest.mark.parametrize(("step", "levels"), FIXED, ids=name_of)
def test_pixels_are_albumentations(step, levels, backend):
    sample = {"image": IMAGE, "mask": MASK}
    expected = step(**sample)
    made = fused(step, sample).batch([sample] * 2, device=backend.device)
    image, mask = (backend.get(made[key])[1] for key in sample)
    assert (image.shape, image.dtype) == (expected["image"].shape, expected["image"].dtype)
    distances = abs(image.astype(float) - expected["image"])
    assert distances.max() <= levels
    assert distances.mean() < 0.6
    np.testing.assert_array_equal(mask, expected["mask"])


def ties_of(warp):
    """The pixels that come from within 1e-3 of half way between two. OpenCV rounds those by the number of channels."""
    places = np.dstack([*np.meshgrid(range(WIDTH), range(HEIGHT)), np.ones((HEIGHT, WIDTH))])
    ties = (abs(places @ np.linalg.inv(warp.params["matrix"]).T % 1 - 0.5) < 1e-3).any(2)
    assert ties.mean() < 0.01
    return ties


@pytest.mark.parametrize("kind", ["float32", "gray", "wide masks"])
def test_other_arrays_are_albumentations(kind):
    sample = {
        "float32": {"image": IMAGE / np.float32(255), "mask": noise(HEIGHT, WIDTH, 2)},
        "gray": {"image": IMAGE[..., 0], "masks": noise(2, HEIGHT, WIDTH)},
        "wide masks": {"image": noise(HEIGHT, WIDTH, 6), "mask": noise(HEIGHT, WIDTH, 2).astype(np.int32) * 65793},
    }[kind]
    for step, levels in FIXED:
        if kind != "float32" and isinstance(step, A.CoarseDropout | A.ToGray | A.ColorJitter | A.RGBShift):
            continue  # They are set up for RGB.
        if isinstance(step, A.CoarseDropout):
            step = A.CoarseDropout(only(1), only(HEIGHT), only(WIDTH), fill=0.5, fill_mask=9, p=1)
        expected, made = A.Compose([step])(**sample), v2.from_albumentations(step)(**sample)
        limit = levels if kind != "float32" else 1e-4 * max(np.max(getattr(step, "fill", 1)), 1)
        if isinstance(step, A.Affine | A.Rotate):
            for key in sample if step.interpolation == 0 else list(sample)[1:]:
                np.moveaxis(made[key], 0, -1 if key == "masks" else 0)[ties_of(step)] = 0
                np.moveaxis(expected[key], 0, -1 if key == "masks" else 0)[ties_of(step)] = 0
        for key, atol in zip(sample, (limit, 0), strict=True):
            np.testing.assert_allclose(made[key], expected[key], 0, atol, err_msg=f"{key} of {step}", strict=True)


def assert_same_objects(made, expected, atol=1e-3):
    for key in OBJECTS:
        assert len(made[key]) == len(expected[key]), key
        if len(made[key]):
            np.testing.assert_allclose(made[key], expected[key], 0, atol, err_msg=key)


@pytest.mark.parametrize("step", [step for step, _ in FIXED if isinstance(step, A.DualTransform)], ids=name_of)
def test_boxes_and_keypoints_are_albumentations(step):
    pipeline, sample = A.Compose([step], **TARGETS), {"image": IMAGE, **OBJECTS}
    ours, expected = v2.from_albumentations(pipeline), pipeline(**sample)
    assert_same_objects(ours(sample), expected)
    assert_same_objects(ours.batch([sample] * 2, collate=unstacked)[1], expected)


@pytest.mark.parametrize("step", [A.RandomRotate90(), A.D4(), A.RandomCrop(35, 51)], ids=name_of)
def test_each_outcome_of_a_choice_is_one_of_albumentations(step):
    pipeline, sample = A.Compose([step], **TARGETS, seed=0), {"image": IMAGE, "mask": MASK, **OBJECTS}
    expected = {each["image"].tobytes(): each for each in (pipeline(**sample) for _ in range(80))}
    made = {
        each["image"].tobytes(): each
        for each in fused(pipeline, sample).batch([sample] * 80, seed=0, collate=unstacked)
    }
    assert made.keys() == expected.keys()
    for key, each in made.items():
        np.testing.assert_array_equal(each["mask"], expected[key]["mask"])
        assert_same_objects(each, expected[key])


def test_a_nearest_resize_differs_only_where_a_pixel_starts_exactly_on_an_edge():
    ties = 0
    for length in range(100, 140):
        line, step = np.arange(length, dtype=np.uint8)[None], A.Resize(1, 200, interpolation=0)
        distances = abs(v2.from_albumentations(step)(line)[0].astype(int) - step(image=line)["image"][0])
        assert (distances <= (np.arange(200) * length % 200 == 0)).all()
        ties += distances.sum()
    assert ties < 0.01 * 40 * 200


def features(sample):
    """Between them they show every parameter that a step draws."""
    image, (first, second, third) = sample["image"].astype(float), sample["keypoints"]
    if image.shape != IMAGE.shape or not np.array_equal(sample["keypoints"], PROBES):
        image = np.zeros(IMAGE.shape)  # Levels of rounding would blur the few values that a choice can give.
    rows, columns = np.nonzero(~image.any(2))
    places = [*first, *(second - first), *(third - first), *sample["image"].shape[:2]]
    levels = [*image[:, :18].mean((0, 1)), image.std(), np.diff(image, axis=1).std()]
    return [*np.round(places, 2), *levels, len(rows), rows.sum(), columns.sum()]


PROBES = np.float32([[10, 8], [40, 9], [12, 30]])
COLOURS = (noise(HEIGHT, WIDTH, 3) * np.linspace((0.7, 0.2, 0.4), (0.3, 0.9, 0.1), WIDTH)).astype(np.uint8) + 20
DRAWS = 600


@pytest.mark.parametrize("step", RANDOM, ids=name_of)
def test_distributions_are_albumentations(step):
    pipeline = A.Compose([step], keypoint_params=A.KeypointParams("xy", remove_invisible=False))
    pipeline.set_random_state(np.random.default_rng(0), random.Random(1))
    sample = {"image": COLOURS, "keypoints": PROBES}
    expected = np.array([features(pipeline(**sample)) for _ in range(DRAWS)])
    made = np.array(list(map(features, fused(pipeline, sample).batch([sample] * DRAWS, seed=0, collate=unstacked))))
    assert made.std(0).any()
    for ours, theirs in zip(made.T, expected.T, strict=True):
        for shift, side in ((0.011, "greater"), (-0.011, "less")):  # It may be off by the rounding of `features`.
            assert stats.ks_2samp(ours + shift, theirs, side, "asymp").pvalue > 1e-4


def test_noise_is_albumentations_and_the_same_for_a_samples_images():
    step, gray = A.GaussNoise(only(0.05), only(0.02), p=1), np.full((128, 128, 3), 100, np.uint8)
    first, second = v2.from_albumentations(step).batch([[tv_tensors.Image(gray)] * 2] * 2, seed=0, to="numpy")
    step.set_random_seed(0)
    np.testing.assert_array_equal(first, second)
    assert stats.ks_2samp(first[0].ravel(), step(image=gray)["image"].ravel()).statistic < 0.01
    assert abs(np.corrcoef([*first[0].reshape(-1, 3).T, first[1, ..., 0].ravel()]) - np.eye(4)).max() < 0.03
