"""What the random transforms draw, against torchvision, and how few launches a batch of different draws takes."""

import collections

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, noise, picture, require, torchvision_says

torch, theirs = require("torch"), require("torchvision.transforms.v2")
COUNT = 3000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    gv.manual_seed(0)


def assert_alike(ours, expected):
    """Two-sample Kolmogorov-Smirnov, at about one false alarm in 100,000."""
    ours, expected = np.sort(np.round(ours, 5)), np.sort(np.round(expected, 5))
    levels = np.concatenate([ours, expected])
    gap = np.searchsorted(ours, levels, "right") / len(ours) - np.searchsorted(expected, levels, "right") / len(
        expected
    )
    assert abs(gap).max() < 2.5 * np.sqrt(1 / len(ours) + 1 / len(expected))


def numbers_of(params):
    values = [np.ravel([-9 if value is None else value]) for _, value in sorted(params.items())]
    return [value[k] if k < len(value) else -9 for value in values for k in range(8)]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ColorJitter", (0.4, (0.2, 0.3), 1.5, 0.1)),
        ("RandomPhotometricDistort", ()),
        ("RandomChannelPermutation", ()),
        ("GaussianBlur", (3,)),
        ("RandomErasing", (1, (0.1, 0.9), (0.2, 2), 4)),
        ("JPEG", ((5, 9),)),
        ("RandomRotation", (40,)),
        ("RandomAffine", ((3, 9), (0.1, 0.4), (0.5, 2), (1, 2, 3, 5))),
        ("RandomPerspective", (0.6,)),
        ("RandomResize", (5, 9)),
        ("RandomShortestSize", ([10, 20, 40], 50)),
        ("ScaleJitter", ((100, 40),)),
        ("RandomZoomOut", ()),
        ("MixUp", {"alpha": 0.2}),
        ("CutMix", {"alpha": 2.0}),
    ],
)
def test_parameters_are_distributed_as_torchvisions(name, arguments):
    inputs, draws = [torch.zeros(3, 30, 47, dtype=torch.uint8)], []
    for module in (v2, theirs):
        transform = (
            getattr(module, name)(**arguments) if isinstance(arguments, dict) else getattr(module, name)(*arguments)
        )
        draws.append([transform.make_params(inputs) for _ in range(COUNT // 2)])
    assert draws[0][0].keys() == draws[1][0].keys()
    for ours, expected in zip(*(np.array([numbers_of(p) for p in drawn], float).T for drawn in draws), strict=True):
        assert_alike(ours, expected)


def spied_ops(transform, image, count):
    """For each call, torchvision's ops under our names, with their magnitudes."""
    calls = []

    def spy(image, name, magnitude, **_):
        calls[-1].append((name.replace("X", "_x").replace("Y", "_y").lower(), magnitude))
        return image

    transform._apply_image_or_video_transform = spy
    for _ in range(count):
        calls.append([])
        transform(image)
    return calls


POLICIES = [
    *[("AutoAugment", (policy,)) for policy in theirs.AutoAugmentPolicy],
    ("RandAugment", ()),
    ("RandAugment", (3, 6, 11)),
    ("TrivialAugmentWide", (7,)),
    ("AugMix", (10,)),
    ("AugMix", (3, 2, 2, 1.0, False)),
]


@pytest.mark.parametrize(("name", "arguments"), POLICIES)
def test_policies_draw_torchvisions_ops_and_magnitudes(name, arguments):
    image, counts = torch.zeros(3, 27, 54, dtype=torch.uint8), []
    policy = getattr(v2, name)(*arguments)
    drawn = [policy.make_params([image]) for _ in range(COUNT)]
    ours = [params["ops"] if "ops" in params else sum(params["chains"], []) for params in drawn]  # noqa: RUF017
    expected = spied_ops(getattr(theirs, name)(*arguments), image, COUNT)
    assert_alike([len(ops) for ops in ours], [len(ops) for ops in expected])
    for calls in (ours, expected):
        exact = {"posterize": round, "translate_x": int, "translate_y": int}
        counts.append(collections.Counter((op, round(exact.get(op, float)(m), 5)) for ops in calls for op, m in ops))
    for op in counts[0] | counts[1]:
        assert abs(counts[0][op] - counts[1][op]) <= 4.5 * np.sqrt(counts[0][op] + counts[1][op]), op


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_each_op_of_a_policy_is_torchvisions(backend, dtype):
    image = v2.ToDtype(dtype, scale=True)(np.asarray(picture(40, 50)))
    ours, reference = v2.AutoAugment(interpolation="bilinear", fill=1), theirs.AutoAugment()
    for name in reference._AUGMENTATION_SPACE:
        magnitude = 5 if name == "Posterize" else -7.6 if name[0] in "RT" else 0.27
        options = {"interpolation": theirs.InterpolationMode.BILINEAR, "fill": {"others": 1}}
        expected = torchvision_says(reference._apply_image_or_video_transform, image, name, magnitude, **options)
        op = name.replace("X", "_x").replace("Y", "_y").lower(), magnitude
        ours.make_params = lambda _, op=op: {"ops": [op]}
        assert_close(backend.run(ours, image), expected, 1 if dtype == "uint8" else 1e-4)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_augmix_is_the_weighted_sum_of_its_chains(backend, dtype):
    image = v2.ToDtype(dtype, scale=True)(np.asarray(picture(40, 50)))
    chains = [[("rotate", 9.0), ("equalize", 0)], [("translate_x", 4)], [("sharpness", 0.5), ("contrast", -0.3)]]
    mix, plain, weights = v2.AugMix(), v2.RandAugment(interpolation="bilinear"), np.float32([0.1, 0.2, 0.3, 0.4])
    mix.make_params, mix._draw_weights = lambda _: {"chains": chains}, weights.tolist
    resized = v2.Resize(30)(image)
    parts = [resized, *(plain.transform(resized, {"ops": ops}) for ops in chains)]
    expected = sum(weight * part for weight, part in zip(weights, parts, strict=True)).astype(dtype)
    assert_close(backend.run(v2.Compose([v2.Resize(30), mix, v2.CenterCrop(20)]), image), v2.CenterCrop(20)(expected))


def test_augmix_weights():
    mix, image = v2.AugMix(alpha=0.5), np.asarray(picture(20, 20))
    own, first, *_ = np.transpose([mix._draw_weights() for _ in range(COUNT)])
    expected = torch.distributions.Dirichlet(torch.full((2,), 0.5)).sample((COUNT,))
    assert_alike(own, expected[:, 0])
    assert_alike(first, expected[:, 1] * torch.distributions.Dirichlet(torch.full((3,), 0.5)).sample((COUNT,))[:, 0])
    stack, clip = mix(np.stack([image] * 2)), mix(tv_tensors.Video(np.stack([image] * 2)))
    assert (stack[0] != stack[1]).any() and (clip[0] == clip[1]).all()


def test_containers():
    def outcomes(container):
        return collections.Counter(container.batch([np.zeros((1, 1, 1), np.float32)] * COUNT).ravel().tolist())

    add, double, negate = (v2.Normalize([mean], [std]) for mean, std in ((-1, 1), (0, 0.5), (0, -1)))
    for container, chances in [
        (v2.RandomApply([add, double], 0.3), {2: 0.3, 0: 0.7}),
        (
            v2.RandomChoice([add, double, v2.Compose([add, negate]), lambda x: x + 5], [1, 0, 2, 1]),
            {1: 0.25, -1: 0.5, 5: 0.25},
        ),
        (v2.RandomOrder([add, double, negate]), {-2: 1 / 3, 1: 1 / 3, 2: 1 / 6, -1: 1 / 6}),
    ]:
        counts = outcomes(container)
        assert counts.keys() == chances.keys()
        assert all(abs(counts[value] / COUNT - chance) < 0.04 for value, chance in chances.items())


def launches(machine, chain, count, seed=0):
    io.configure_decoder(decoder="nvimgcodec")  # It launches and uploads nothing of ours.
    files = [io.EncodedImage(jpeg(24 + seed % 5, 30, seed % 3)) for seed in range(count)]
    machine.launches.clear(), machine.uploads.clear()
    chain.batch(files, seed=seed)
    assert len(machine.uploads) == 1
    return machine.launches[:]


def test_simclr_takes_five_launches_at_any_batch_size(machine):
    for count in (4, 64):
        assert launches(machine, recipes.simclr(24), count) == ["weigh", "resize_rgb", "measure", "gather", "blur"]


def test_randaugment_takes_launches_for_its_longest_chain(machine):
    """That has five stages: the resize, then twice a statistic or a blur and a stage that uses it."""
    chain = v2.Compose([v2.RandomResizedCrop(16), v2.RandAugment(), v2.ToDtype("float32", scale=True)])
    batches = [launches(machine, chain, count, seed) for count in (4, 64, 512) for seed in range(2)]
    counts = [len(names) - names.count("weigh") for names in batches]  # That one only prepares `resize_rgb`.
    assert max(counts) <= 10, counts


def test_a_contrast_mean_never_goes_to_the_host(machine):
    chain = v2.Compose(
        [v2.Resize(9), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomEqualize(1), v2.RandomAutocontrast(1)]
    )
    chain.batch([gv.interop.convert(noise(20, 20, 3), "cupy")] * 3)
    assert machine.host_waits == 0 and machine.launches == [
        "weigh",
        "resize_rgb",
        "measure",
        "gather",
        "measure",
        "gather",
        "measure",
        "gather",
    ]


def test_pointwise_ops_join_the_stage_before_them():
    steps = [
        v2.ColorJitter(0.4, 0, 0.4, 0.1),
        v2.Grayscale(3),
        v2.RandomSolarize(9, 1),
        v2.GaussianNoise(),
        v2.GridMask(),
    ]
    for first in (v2.Resize(9), v2.RandomRotation(9), v2.GaussianBlur(3, 1)):
        assert v2.Compose([first, *steps, v2.RandomErasing(1)]).explain(noise(20, 20, 3)).count("stage") == 1
