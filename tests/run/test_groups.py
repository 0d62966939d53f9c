"""A sample's result does not depend on the batch, or on the group that it is recorded in."""

import re

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision._base._random import drawing_from, sample_keys, sample_streams
from gpuvision._record._extents import draw_crop
from gpuvision._record._sample import flatten
from gpuvision._record._streams import Streams
from gpuvision._run import _batch
from gpuvision.data import Padded
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import _geometry, _transform
from gpuvision.transforms.v2._augment import _draw_rectangle
from gpuvision.transforms.v2.functional._matrices import inverse_affine

from ..random_chains import COUNT, random_case
from ..released.cases import Shift, cases, darken, digest, objects
from ..support import assert_same_bits, encode, jpeg, noise, picture, require, train_chain


def turned(height, width, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return jpeg(height, width, orientation, exif=exif)


FILES = [turned(37 + 5 * k, 90 - 6 * k, k + 1) for k in range(8)]
FILES += [encode(picture(41, 37), "PNG"), encode(picture(40, 50).convert("L")), jpeg(24, 24), jpeg(150, 31)]
CASES = cases()


@pytest.fixture
def alone(monkeypatch):
    """The names of the steps that have been given single rows."""
    names, run = [], _transform._run_step

    def watched(step, singles, call):
        names.extend([getattr(step, "__name__", type(step).__name__)] * call.is_batch)
        return run(step, singles, call)

    monkeypatch.setattr(_transform, "_run_step", watched)
    return names


@pytest.fixture
def both(monkeypatch, alone):
    """Runs a function as usual, then with no rows sharing a group. Returns its results, and `alone` of the first."""

    def run(make):
        del alone[:]
        together, left = make(), alone[:]
        with monkeypatch.context() as patch:
            patch.setattr(_batch, "uses_cvcuda", lambda engine: True)
            return together, make(), left

    return run


def outcomes(chain, make, indices, **options):
    """For each index, a digest of that sample's result, or its error."""
    samples = list(map(make, indices))
    batch, errors = chain.batch(samples, indices=indices, collate=lambda each: each, on_error="skip", **options)
    bad = {indices[error.index]: (type(error), re.sub(r"sample \d+", "", str(error))) for error in errors}
    good = [k for k in indices if k not in bad]
    return bad | {k: digest_of(result) for k, result in zip(good, batch or (), strict=True)}


def digest_of(sample):
    leaves, structure = flatten(sample)
    return structure, digest([np.asarray(leaf) if isinstance(leaf, PIL.Image.Image) else leaf for leaf in leaves])


@pytest.mark.parametrize("seed", range(60))
def test_any_split_or_order_gives_each_sample_the_same_result_or_error(backend, seed):
    io.configure_decoder(decoder="builtin")
    seed += 100 * ["cpu", "emulated", "emulated-reversed", "gpu"].index(backend.name)
    (chain, make), draw, options = random_case(seed), np.random.default_rng(seed), {"device": backend.device}
    expected = outcomes(chain, make, range(COUNT), seed=seed, **options)
    for cuts in (np.arange(1, COUNT), np.unique(draw.integers(1, COUNT, 2))):
        found = {}
        for part in np.split(draw.permutation(COUNT), cuts):
            found |= outcomes(chain, make, part.tolist(), seed=seed, **options)
        assert found == expected


@pytest.mark.parametrize("seed", range(30))
def test_groups_are_stacked_and_padded_as_single_rows_are(backend, both, seed):
    io.configure_decoder(decoder="builtin")
    chain, make = random_case(seed + 1000 + 100 * (backend.name != "cpu"))
    chain = v2.Compose([chain, v2.Resize((9, 8)) if seed % 2 else v2.Identity()])
    options = {"collate": "stack" if seed % 4 == 1 else Padded(multiple=2), "device": backend.device}

    def run():
        try:
            batch, errors = chain.batch(list(map(make, range(COUNT))), seed=seed, on_error="skip", **options)
        except ValueError as error:
            return str(error)
        return digest_of(batch), [(error.index, str(error)) for error in errors]

    together, separately, _ = both(run)
    assert together == separately


def test_one_samples_empty_array_does_not_speak_for_the_others():
    samples = [objects(k) for k in range(12)]
    for _, target in samples:
        target["ids"] = target["labels"] + 100 if len(target["labels"]) else target["labels"]
    chain = v2.Compose([v2.RandomCrop(15), v2.SanitizeBoundingBoxes()])
    _, targets = chain.batch(samples, seed=0, collate="list")
    assert [len(target["ids"]) for target in targets] == [k % 6 for k in range(12)]
    assert sum(len(target["labels"]) for target in targets) < 30


def test_samples_never_swap_keypoints():
    def sample(count):
        return noise(9, 9, 3), tv_tensors.KeyPoints(np.arange(2.0 * count).reshape(count, 2), canvas_size=(9, 9))

    flip = v2.RandomHorizontalFlip(1, flip_index=[1, 0])
    with pytest.raises(ValueError, match="sample 0: flip_index is for 2 keypoints"):
        flip.batch([sample(1), sample(1)] + [sample(0)] * 10, collate="list")
    assert flip.batch([sample(2)] * 3)[1].data.tolist() == [[[6, 3], [8, 1]]] * 3


def test_rows_that_an_iou_crop_leaves_whole_keep_boxes_that_stick_out():
    def sample(k):
        boxes = tv_tensors.BoundingBoxes(np.float32([[-5, 3, 30, 70]]), format="XYXY", canvas_size=(50, 40))
        return noise(50, 40, 3, seed=k), boxes

    crop = v2.RandomIoUCrop(sampler_options=[0.0, 1.0])
    found = outcomes(crop, sample, range(12), seed=0)
    assert found == {k: outcomes(crop, sample, [k], seed=0)[k] for k in range(12)}
    assert 0 < sum(found[k] == digest_of(sample(k)) for k in range(12)) < 12


def test_a_random_property_or_a_patched_class_draws_for_each_sample(monkeypatch):
    class Jumpy(v2.Resize):
        size = property(lambda self: [gv.rng().integers(5, 40)], lambda self, value: None)

    def sizes(step):
        return {image.shape for image in step.batch([noise(50, 50, 3)] * 12, seed=0, collate="list")}

    assert len(sizes(Jumpy(9))) > 6
    monkeypatch.setattr(v2.RandomResize, "make_params", lambda *_: {"size": [int(gv.rng().normal(30, 5))]})
    assert len(sizes(v2.RandomResize(5, 6))) > 6


@pytest.mark.parametrize("error", [NameError, ValueError])
def test_a_bug_that_only_groups_meet_is_raised(monkeypatch, error):
    def broken(flat_inputs):
        if isinstance(flat_inputs[0].height, np.ndarray):
            raise error("planted")
        return flat_inputs[0].height, flat_inputs[0].width

    monkeypatch.setattr(_geometry, "query_size", broken)
    with pytest.raises(error, match="planted"):
        v2.RandomCrop(9).batch(list(map(io.EncodedImage, FILES)), on_error="skip")


ROW_BY_ROW = ("user's", "AugMix", "windows", "loader")


@pytest.mark.parametrize("name", [name for name in CASES if not any(part in name for part in ROW_BY_ROW)])
def test_our_transforms_take_groups(alone, name):
    CASES[name]("cpu")
    assert not alone


@pytest.mark.parametrize(("step", "left"), [(Shift(), ["Shift"]), (darken, ["darken"]), (v2.AugMix(), ["AugMix"])])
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
    io.configure_decoder(decoder="nvimgcodec")  # Its double notes each window.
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
    flat = [flatten(batch)[0] for batch in (together, separately)]
    assert not left and list(map(type, flat[0])) == list(map(type, flat[1]))
    assert all(map(torch.equal, *flat))


def test_a_getter_is_asked_about_each_sample(both):
    def getter(sample):
        return sample[1]["labels"] if len(sample[1]["labels"]) else None

    chain = v2.Compose([v2.RandomCrop(15), v2.SanitizeBoundingBoxes(labels_getter=getter)])
    (_, targets), separately, _ = both(lambda: chain.batch(list(map(objects, range(13))), seed=0, collate="list"))
    assert [len(target["labels"]) for target in targets] == [len(target["boxes"]) for target in targets]
    assert digest(targets) == digest(separately[1])


@pytest.mark.parametrize("kind", ["stack", "stack on the device", "list", "gray", "planar"])
def test_a_column_of_arrays_gives_what_each_array_does(backend, both, kind):
    stack = noise(9, 20, 24, 3)[::-1, 1:, ::-2]
    ragged = [image[k:].swapaxes(0, k % 2) for k, image in enumerate(stack)]
    samples = {
        "stack": stack,
        "stack on the device": backend.put(stack),
        "list": ragged,
        "gray": [image[..., 1] for image in ragged],
        "planar": [image.transpose(2, 0, 1) for image in ragged],
    }[kind]
    first = [v2.CropMirrorNormalize(input_layout="CHW")] * (kind == "planar")
    # The cast leaves two groups for good, so that parts of the column are planned too.
    chain = v2.Compose([*first, v2.RandomCrop(8, 2), v2.RandomApply([v2.ToDtype("int16")]), v2.ToDtype("float32")])
    together, separately, _ = both(lambda: chain.batch(samples, seed=0, device=backend.device))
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
def test_compiled_rules_give_the_numbers_of_python(draw):
    count = 20_000
    sizes = (2 ** np.random.default_rng(0).uniform(0, 14, (2, count))).astype(np.int64)
    streams, plain = Streams(sample_keys(count, 1, 0, None), np.arange(count)), sample_streams(count, 1, 0, None)
    expected = [[*draw(stream, *size), stream.chance()] for stream, size in zip(plain, sizes.T.tolist(), strict=True)]
    with drawing_from(streams):
        assert_same_bits(np.array([*draw(streams, *sizes), streams.chance()]), np.array(expected).T.copy())
