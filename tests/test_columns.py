"""Recording a batch as columns gives what recording each sample gives."""

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision._random import current, sample_keys, sample_streams
from gpuvision._record._extents import draw_crop
from gpuvision._record._streams import Streams
from gpuvision.data import Padded
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import _transform
from gpuvision.transforms.v2._augment import _draw_rectangle
from gpuvision.transforms.v2.functional._matrices import inverse_affine

from .random_chains import random_case
from .released.cases import Shift, cases, darken, digest, objects
from .support import assert_same_bits, encode, jpeg, picture, require, train_chain


def turned(height, width, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return jpeg(height, width, orientation, exif=exif)


FILES = [turned(37 + 5 * k, 90 - 6 * k, k + 1) for k in range(8)]
FILES += [encode(picture(41, 37), "PNG"), encode(picture(40, 50).convert("L")), jpeg(24, 24), jpeg(150, 31)]
CASES = cases()


@pytest.fixture
def alone(monkeypatch):
    """The names of the transforms that have been recorded sample by sample."""
    names, record = [], v2.Transform._record

    def watched(transform, samples, call):
        names.append(type(transform).__name__)
        record(transform, samples, call)

    monkeypatch.setattr(v2.Transform, "_record", watched)
    return names


@pytest.fixture
def both(monkeypatch, alone):
    """Runs a function on each route. Returns its results, and the transforms that left the first route."""

    def run(make):
        del alone[:]
        together, left = make(), alone[:]
        with monkeypatch.context() as patch:
            patch.setattr(_transform, "FEWEST_TOGETHER", 10**9)
            return together, make(), left

    return run


@pytest.mark.parametrize("seed", range(60))
def test_random_chains(backend, both, seed):
    io.configure_decoder(decoder="builtin")
    run = random_case(seed + 100 * ["cpu", "emulated", "emulated-reversed", "gpu"].index(backend.name))
    together, separately, _ = both(lambda: run(backend.device))
    assert together[1] == separately[1] and digest(together) == digest(separately)


# Users' code, transforms that have no rules for a batch, a policy on ragged sizes, and a field that boxes must read.
SAMPLE_BY_SAMPLE = (
    "user's",
    "AugMix",
    "CropMirrorNormalize",
    "TenCrop",
    "errors",
    "windows",
    "loader",
    "ElasticTransform,",
)
RAGGED_POLICIES = ("AutoAugment", "RandAugment", "TrivialAugmentWide")


@pytest.mark.parametrize("name", [name for name in CASES if not any(part in name for part in SAMPLE_BY_SAMPLE)])
def test_our_transforms_take_columns(alone, name):
    CASES[name]("cpu")
    assert alone == ([name] if name in RAGGED_POLICIES else [])


@pytest.mark.parametrize(("step", "left"), [(Shift(), ["Shift"]), (darken, []), (v2.AugMix(), ["AugMix"])])
def test_the_rest_of_a_chain_stays_together(backend, both, step, left):
    io.configure_decoder(decoder="builtin")
    chain = v2.Compose([v2.RandomResize(40, 50), v2.ColorJitter(0.5, 0.5), step, train_chain(9)])
    samples = [(io.EncodedImage(data), k) for k, data in enumerate(FILES)]
    together, separately, found = both(lambda: chain.batch(samples, seed=0, device=backend.device))
    assert found == left and digest(together) == digest(separately)


def test_explain_marks_what_is_recorded_for_each_sample():
    text = v2.Compose([v2.Resize(40), Shift(), v2.RandomHorizontalFlip()]).explain(io.EncodedImage(FILES[0]))
    assert [line.split()[0] for line in text.splitlines() if "for each sample" in line] == ["Shift"]


def test_overridden_hooks_get_single_samples():
    seen = []

    class Watched(v2.RandomCrop):
        fusable = True

        def make_params(self, flat_inputs):
            seen.append((dir(flat_inputs[0]), super().make_params(flat_inputs)["top"]))
            return super().make_params(flat_inputs)

    patched = v2.RandomVerticalFlip(1)
    patched.transform = lambda image, params: seen.append((dir(image), image.shape[0])) or image
    v2.Compose([Watched(9), patched]).batch([io.EncodedImage(data) for data in FILES])
    assert len(seen) > len(FILES)
    assert all(names == ["dtype", "ndim", "shape"] and type(number) is int for names, number in seen)


@pytest.mark.parametrize("chain", [recipes.imagenet_train(16), recipes.imagenet_eval(16), recipes.simclr(20)])
def test_the_same_windows_are_decoded(machine, both, chain):
    _, _, left = both(lambda: chain.batch([io.EncodedImage(data) for data in FILES], seed=1, device="gpu"))
    assert not left and len(machine.decodes) == 2 and machine.decodes[0] == machine.decodes[1]


@pytest.mark.parametrize("to", [None, "numpy", "torch", "jax"])
def test_labels_and_forms(both, to):
    torch = require("torch")
    chain = v2.Compose([v2.ToImage(), v2.RandomResizedCrop(8), v2.ToDtype(torch.float32, scale=True)])
    samples = [
        {"name": f"n{k}", "x": (io.EncodedImage(data), k), "weights": np.full(2, k, "f4"), "none": None}
        for k, data in enumerate(FILES)
    ]
    together, separately, left = both(lambda: chain.batch(samples, seed=3, epoch=2, indices=range(-3, 9), to=to))
    assert not left and list(together) == list(separately)
    for ours, expected in zip(*([*each.pop("x"), *each.values()] for each in (together, separately)), strict=True):
        assert type(ours) is type(expected)
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(expected), strict=True)


@pytest.mark.parametrize("collate", ["list", Padded()], ids=["list", "padded"])
@pytest.mark.parametrize("last", [v2.Identity(), v2.ToPureTensor(), v2.NormalizeBoundingBoxes()], ids=repr)
def test_torch_targets_keep_their_types(both, collate, last):
    torch, samples = require("torch"), list(map(objects, range(12)))
    for _, target in samples:
        size = target["boxes"].canvas_size
        target["boxes"] = tv_tensors.BoundingBoxes(torch.tensor(target["boxes"].data), format="XYXY", canvas_size=size)
        target["labels"] = torch.tensor(target["labels"])
    chain = v2.Compose([v2.ToImage(), recipes.ssd(12), last])
    together, separately, left = both(lambda: chain.batch(samples, seed=0, collate=collate))
    flat = [gv._record._sample.flatten(batch)[0] for batch in (together, separately)]
    assert not left and list(map(type, flat[0])) == list(map(type, flat[1]))
    assert all(map(torch.equal, *flat))


def test_a_getter_is_asked_about_each_sample(both):
    def getter(sample):
        return sample[1]["labels"] if len(sample[1]["labels"]) else None

    chain = v2.Compose([v2.RandomCrop(15), v2.SanitizeBoundingBoxes(labels_getter=getter)])
    (_, targets), separately, _ = both(lambda: chain.batch(list(map(objects, range(13))), seed=0, collate="list"))
    assert [len(target["labels"]) for target in targets] == [len(target["boxes"]) for target in targets]
    assert digest(targets) == digest(separately[1])


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomResizedCrop(9, (np.float32(0.1), np.float32(0.9))),
        v2.RandomApply([v2.RandomInvert(np.float32(0.3))], np.float32(0.7)),
        v2.RandomShortestSize(np.array([20, 30])),
        v2.RandomZoomOut(side_range=(np.float32(1.1), np.float32(2))),
        v2.RandomPhotometricDistort(hue=(np.float32(-0.1), np.float32(0.3))),
    ],
    ids=lambda step: type(step).__name__,
)
def test_numpy_scalars_draw_as_they_do_for_one_sample(both, step):
    together, separately, _ = both(lambda: step.batch(list(map(io.EncodedImage, FILES)), seed=0, collate="list"))
    assert digest(together) == digest(separately)


def test_an_array_is_not_taken_for_a_column():
    with pytest.raises(TypeError, match="must be an integer"):
        v2.functional.crop(np.zeros((9, 9, 3), np.uint8), np.array([1, 2]), 0, 3, 3)


def test_dicts_in_another_order_keep_their_labels():
    image = io.EncodedImage(FILES[0])
    batch = train_chain(8).batch([{"image": image, "a": 1, "b": 2}, {"image": image, "b": 2, "a": 1}] * 6)
    assert batch["a"].tolist() == [1] * 12


@pytest.mark.parametrize("collate", ["stack", Padded(multiple=5)], ids=["stack", "padded"])
@pytest.mark.parametrize("bad", [b"", encode(picture(40, 40), "PNG")[:200]], ids=["header", "pixels"])
def test_a_bad_file_is_named_and_changes_no_draw(backend, alone, bad, collate):
    def make(files):
        samples = list(map(io.EncodedImage, files))
        return train_chain(8).batch(samples, seed=5, device=backend.device, on_error="skip", collate=collate)

    (good, _), (batch, errors) = make(FILES), make([*FILES, bad])
    assert not alone and [error.index for error in errors] == [len(FILES)]
    assert digest(batch) == digest(good)


def test_an_error_names_its_sample():
    with pytest.raises(ValueError, match=r"sample 10\b.*cannot crop 30x30 from 24x24"):
        v2.RandomCrop(30).batch(list(map(io.EncodedImage, FILES)))


DRAWS = {
    "chance": lambda stream, height, width: (stream.chance(), stream.uniform(-2, 0.3), stream.integers(3, width + 4)),
    "shuffle": lambda stream, height, width: (*stream.shuffled(4), *stream.shuffled(6), *stream.halves()),
    "crop": lambda *given: draw_crop(*given, (0.08, 1.0), (3 / 4, 4 / 3), 10),
    "crop that seldom fits": lambda *given: draw_crop(*given, (0, 3), (2.0, 0.5), 10),
    "erasure": lambda *given: _draw_rectangle(*given, (0.02, 0.33), (0.3, 3.3)),
    "matrix": lambda stream, *size: inverse_affine(
        *size, stream.uniform(-180, 180), (1, 2), stream.uniform(0.5, 2), (stream.uniform(-40, 40), 3)
    ),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_compiled_rules_give_the_numbers_of_python(monkeypatch, draw):
    count = 20_000
    sizes = (2 ** np.random.default_rng(0).uniform(0, 14, (2, count))).astype(np.int64)
    streams, plain = Streams(sample_keys(count, 1, 0, None), np.arange(count)), sample_streams(count, 1, 0, None)
    expected = [[*draw(stream, *size), stream.chance()] for stream, size in zip(plain, sizes.T.tolist(), strict=True)]
    monkeypatch.setattr(current, "rows", count)
    assert_same_bits(np.array([*draw(streams, *sizes), streams.chance()]), np.array(expected).T.copy())
