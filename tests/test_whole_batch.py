"""Planning a whole batch at once gives what planning each sample gives."""

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, recipes
from gpuvision._engine._batch_draws import Streams
from gpuvision._engine._geometry import draw_crop
from gpuvision._random import sample_keys, sample_streams
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import _whole_batch

from .support import MEAN, STD, assert_same_bits, encode, jpeg, noise, picture, require, train_chain


def turned(height, width, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return jpeg(height, width, orientation, exif=exif)


FILES = [turned(37 + 5 * k, 90 - 6 * k, k + 1) for k in range(8)]
FILES += [encode(picture(41, 37), "PNG"), encode(picture(40, 50).convert("L")), jpeg(24, 24), jpeg(150, 31)]


@pytest.fixture
def both(monkeypatch):
    """Runs a function on each route. Returns its results, and whether the first route was taken."""

    def run(make):
        plans, original = [], _whole_batch.plan_whole_batch

        def watched(*arguments):
            plans.append(original(*arguments))
            return plans[-1]

        with monkeypatch.context() as patch:
            patch.setattr(_whole_batch, "FEWEST_SAMPLES", 1)
            patch.setattr(_whole_batch, "plan_whole_batch", watched)
            together = make()
        with monkeypatch.context() as patch:
            patch.setattr(_whole_batch, "FEWEST_SAMPLES", 10**9)
            return together, make(), plans[0] is not None

    return run


def random_chain(draw, with_stages):
    def pick(*options):
        return options[draw.integers(len(options))]

    mode = pick("bilinear", "bicubic", "lanczos", "box", "nearest", "nearest-exact")
    antialias = mode not in ("bilinear", "bicubic") or pick(True, False)
    flips = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    geometry = pick(
        [v2.RandomResizedCrop((17, 20), interpolation=mode, antialias=antialias)],
        [v2.RandomCrop(22), v2.RandomResizedCrop(22, (0.8, 1), interpolation=mode, antialias=antialias)],
        [v2.Resize(24, mode, antialias=antialias), pick(*flips), pick(v2.CenterCrop(9), v2.RandomCrop((20, 7)))],
        [v2.CenterCrop(20), v2.Resize((45, 20), mode, antialias=antialias)],
        [v2.RandomCrop((21, 18))],
    )
    tail = [*flips, v2.RandomGrayscale(0.5), v2.RandomInvert(), v2.RandomPosterize(3), v2.RandomSolarize(0.5)]
    tail += [v2.RandomApply([v2.RandomInvert(), pick(*flips)])]
    if with_stages:
        tail += [v2.ColorJitter(0.5, 0.5, 0.5, 0.2), v2.RandomPhotometricDistort(), v2.RandomEqualize()]
        tail += [v2.ColorJitter(0, 0.5, hue=0.1), v2.ColorJitter(0.5, saturation=0.5)]
        tail += [v2.RandomAutocontrast(), v2.RandomApply([v2.GaussianBlur((5, 9))]), v2.GaussianBlur(3)]
    cast = pick(v2.ToDtype("float32", scale=True), v2.ToDtype("float16", scale=True), v2.Grayscale(), v2.Identity())
    steps = [*flips[: draw.integers(3)], *geometry, *(pick(*tail) for _ in range(draw.integers(4))), cast]
    steps += [pick(*tail) for _ in range(draw.integers(3))]
    return v2.Compose(steps + pick([], [v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD)]))


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(backend, both, seed):
    draw = np.random.default_rng(seed)
    chains = [random_chain(draw, backend.device == "gpu") for _ in range(1 + seed % 2)]
    if seed % 3:
        samples = [io.EncodedImage(data) for data in FILES]
    else:
        samples = [backend.put(noise(30 + k, 60 - k, 3, seed=k))[::-1, ::2] for k in range(6)]
    options = {"seed": seed, "device": backend.device, "layout": ["CHW", "HWC"][seed // 2 % 2]}
    together, alone, was_taken = both(lambda: v2.MultiView(chains).batch(samples, **options))
    assert was_taken
    for ours, expected in zip(together, alone, strict=True):
        assert_same_bits(backend.get(ours), backend.get(expected))


@pytest.mark.parametrize("chain", [recipes.imagenet_train(16), recipes.imagenet_eval(16), recipes.simclr(20)])
def test_the_same_windows_are_decoded(machine, both, chain):
    _, _, was_taken = both(lambda: chain.batch([io.EncodedImage(data) for data in FILES], seed=1, device="gpu"))
    assert was_taken and len(machine.decodes) == 2 and machine.decodes[0] == machine.decodes[1]


@pytest.mark.parametrize("to", [None, "numpy", "torch", "jax"])
def test_labels_and_forms(both, to):
    torch = require("torch")
    chain = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(8), v2.ToDtype(torch.float32, scale=True)])
    samples = [
        {"name": f"n{k}", "x": (io.EncodedImage(data), k), "weights": np.full(2, k, "f4"), "none": None}
        for k, data in enumerate(FILES)
    ]
    together, alone, was_taken = both(lambda: chain.batch(samples, seed=3, epoch=2, indices=range(-3, 9), to=to))
    assert was_taken and list(together) == list(alone)
    for ours, expected in zip(*([*each.pop("x"), *each.values()] for each in (together, alone)), strict=True):
        assert type(ours) is type(expected)
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    "steps",
    [
        [v2.CenterCrop(40), v2.Resize(8)],
        [v2.Resize(30), v2.Resize((8, 8))],
        [v2.ToDtype("float32"), v2.Resize((8, 8))],
        [v2.RandomInvert(1), v2.Resize((8, 8))],
        [v2.Resize((8, 8)), v2.ToDtype("int64", scale=True)],
        [v2.Resize((20, 20)), v2.RandomEqualize(1), v2.CenterCrop(8)],
    ],
)
def test_other_chains_go_sample_by_sample(backend, both, steps):
    samples = [io.EncodedImage(data) for data in FILES]
    together, alone, was_taken = both(lambda: v2.Compose(steps).batch(samples, seed=0, device=backend.device))
    assert not was_taken
    assert_same_bits(backend.get(together), backend.get(alone))


def test_dicts_in_another_order_keep_their_labels(both):
    image = io.EncodedImage(FILES[0])
    samples = [{"image": image, "a": 1, "b": 2}, {"image": image, "b": 2, "a": 1}]
    together, _, _ = both(lambda: train_chain(8).batch(samples))
    assert together["a"].tolist() == [1, 1]


@pytest.mark.parametrize("bad", [b"", encode(picture(40, 40), "PNG")[:200]], ids=["header", "pixels"])
def test_a_bad_file_is_named_and_changes_no_draw(backend, both, bad):
    def make(files):
        gv.manual_seed(5)
        return train_chain(8).batch([io.EncodedImage(data) for data in files], device=backend.device, on_error="skip")

    (good, _), _, was_taken = both(lambda: make(FILES))
    (batch, errors), _, _ = both(lambda: make([*FILES, bad]))
    assert was_taken and [error.index for error in errors] == [len(FILES)]
    assert_same_bits(backend.get(batch), backend.get(good))


def test_streams_give_the_same_numbers():
    arguments, rows = (3, -7, 2**70, [5, -1, 2**65]), np.arange(3)
    streams, plain = Streams(sample_keys(*arguments)), sample_streams(*arguments)
    for _ in range(5):
        drawn = streams.for_each(rows, lambda count: [gv.rng().bits() for _ in range(count)], [0, 12, 5])
        assert drawn == [[stream.bits() for _ in range(count)] for stream, count in zip(plain, [0, 12, 5], strict=True)]
        assert streams.chance(rows[1:]).tolist() == [stream.chance() for stream in plain[1:]]


@pytest.mark.parametrize(("area", "aspect"), [((0.08, 1.0), (3 / 4, 4 / 3)), ((0, 3), (1, 9)), ((0.9, 1), (2.0, 0.5))])
def test_crops_are_the_same(area, aspect):
    rows, sizes = np.arange(5000), (2 ** np.random.default_rng(0).uniform(0, 14, (2, 5000))).astype(np.int64)
    streams, plain = Streams(sample_keys(5000, 1, 0, None)), sample_streams(5000, 1, 0, None)
    expected = [
        list(draw_crop(stream, *size, area, aspect, 10)) for stream, size in zip(plain, sizes.T.tolist(), strict=True)
    ]
    assert streams.crops(rows, sizes, area, aspect).T.tolist() == expected
    assert streams.bits(rows).tolist() == [stream.bits() for stream in plain]


@pytest.mark.parametrize("chain", [recipes.simclr(20), recipes.dino(20, 12, 2)], ids=["simclr", "dino"])
def test_views_with_jitter_and_blur(machine, both, chain):
    samples = [io.EncodedImage(data) for data in FILES * 2]
    together, alone, was_taken = both(lambda: chain.batch(samples, seed=1, device="gpu"))
    assert was_taken
    for ours, expected in zip(together, alone, strict=True):
        assert_same_bits(ours.get(), expected.get())
