"""Transforms for samples of several images: `On`, pairs at two scales, and covering a size."""

import collections
import json
import pickle

import numpy as np
import pytest

from gpuvision import io, tv_tensors
from gpuvision._record._group import Group
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, noise, pillow_pixels, pillow_resize, require, torchvision_says

FILES = [jpeg(30 + 7 * k, 70 - 9 * k, k) for k in range(5)]
TO_FLOAT, CENTRED = v2.ToDtype("float32", scale=True), v2.Normalize([0.5], [0.5])
CONTROLNET = v2.Compose([v2.CoverCrop(16, True), v2.RandomHorizontalFlip(), TO_FLOAT, v2.On("image", CENTRED)])
SUPER_RESOLUTION = v2.Compose([v2.PairedRandomCrop((6, 8), 3), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()])


def hinted():
    return [{"image": io.EncodedImage(file), "hint": io.EncodedImage(file), "text": "a"} for file in FILES]


def pairs():
    small = [noise(9 + k, 14 - k, 3, seed=k) for k in range(5)]
    return [(tv_tensors.Image(each), tv_tensors.Image(each.repeat(3, 0).repeat(3, 1))) for each in small]


def test_the_photo_is_normalized_and_its_hint_is_not(backend):
    batch = CONTROLNET.batch(hinted(), seed=0, device=backend.device)
    image, hint = backend.get(batch["image"]), backend.get(batch["hint"])
    assert_close(
        hint, backend.get(v2.Compose(CONTROLNET.transforms[:-1]).batch(hinted(), seed=0, device=backend.device)["hint"])
    )
    assert_close(image, torchvision_says("normalize", hint, [0.5], [0.5]), 1e-6)
    assert batch["text"] == ["a"] * 5 and CONTROLNET.explain(hinted()[0]).count("stage") == 2


@pytest.mark.parametrize("chain, make", [(CONTROLNET, hinted), (SUPER_RESOLUTION, pairs)])
def test_groups_stay_whole_and_give_what_saved_copies_give_each_sample(chain, make, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Group, "singles", None)
        batch = chain.batch(make(), seed=1, to="numpy")
    for again in pickle.loads(pickle.dumps(chain)), v2.from_config(json.loads(json.dumps(chain.to_config()))):
        for k, sample in enumerate(make()):
            alone = again.batch([sample], seed=1, indices=[k], to="numpy")
            for key in ("image", "hint") if isinstance(sample, dict) else (0, 1):
                assert_close(alone[key][0], batch[key][k])


def test_listed_entries_share_their_parameters_even_as_plain_tensors():
    photo, plain = io.EncodedImage(FILES[0]), require("torch").from_numpy(noise(3, 20, 20))
    for sample, keys in [({"a": photo, "b": plain, "c": plain}, ["c", "b"]), ((photo, plain, plain), [-1, 1])]:
        result = v2.On(keys, v2.RandomCrop(4))(sample)
        first, second, third = result.values() if isinstance(result, dict) else result
        assert first.shape == (30, 70, 3) and second.shape == (3, 4, 4) and (second == third).all()


def test_a_named_plain_array_is_no_image_to_later_transforms():
    depth = noise(20, 20, dtype="float32")
    chain = v2.Compose([v2.On("depth", v2.CenterCrop(10)), v2.CenterCrop(4)])
    result = chain({"image": io.EncodedImage(FILES[0]), "depth": depth})
    assert result["image"].shape == (4, 4, 3)
    assert_close(result["depth"], depth[5:15, 5:15])


def test_it_nests_and_a_mask_may_get_another_size():
    Sample = collections.namedtuple("Sample", "image target")
    samples = [Sample(tv_tensors.Image(noise(8, 8, 3)), {"mask": tv_tensors.Mask(noise(8, 8, seed=k))}) for k in (0, 1)]
    batch = v2.Compose([v2.On("target", v2.On("mask", v2.Resize(4))), TO_FLOAT]).batch(samples, to="numpy")
    assert batch.image.shape == (2, 8, 8, 3)
    assert_close(batch.target["mask"][1], noise(8, 8, seed=1)[::2, ::2])


def test_a_function_gets_only_its_entry_and_the_images_stay_fused():
    chain = v2.Compose([v2.CenterCrop(8), v2.On("text", lambda text: np.array([[ord(text)]])), TO_FLOAT])
    assert chain.batch(hinted())["text"].tolist() == [[[97]]] * 5 and chain.explain(hinted()[0]).count("stage") == 2
    batch = v2.Compose([v2.CenterCrop(8), v2.On("hint", np.invert), TO_FLOAT]).batch(hinted())
    assert_close(batch["image"], 1 - batch["hint"], 1e-6)


def test_a_missing_key_or_a_lost_entry_names_the_sample():
    samples = hinted()
    del samples[3]["hint"]
    with pytest.raises(ValueError, match=r"sample 3: On names \['hint'\], but the sample has the keys \['image'"):
        v2.On("hint", TO_FLOAT).batch(samples)
    with pytest.raises(TypeError, match="must return the entries"):
        v2.On(["image", "hint"], lambda both: both["image"])(samples[0])
    with pytest.raises(TypeError, match="dicts, tuples or lists"):
        v2.On(0, TO_FLOAT)(noise(4, 4, 3))


def test_a_pair_stays_aligned(backend):
    small, large = (
        backend.get(each.data) for each in SUPER_RESOLUTION.batch(pairs() * 4, seed=0, device=backend.device)
    )
    assert small.shape == (20, 6, 8, 3) and len(np.unique(small, axis=0)) > 15
    assert_close(large, small.repeat(3, 1).repeat(3, 2))


def test_a_pairs_crop_reaches_every_place_and_moves_targets():
    grid = np.arange(12, dtype=np.uint8).reshape(3, 4, 1)
    points = tv_tensors.KeyPoints(np.float32([[6, 4]]), canvas_size=(6, 8))
    sample = tv_tensors.Image(grid.repeat(2, 0).repeat(2, 1)), tv_tensors.Image(grid), points
    _, small, moved = v2.PairedRandomCrop(2, 2).batch([sample] * 60, seed=0, to="numpy")
    corners = small[:, 0, 0, 0].astype(int)
    assert set(corners) == {0, 1, 2, 4, 5, 6}
    assert moved[:, 0].tolist() == np.c_[6 - 2 * (corners % 4), 4 - 2 * (corners // 4)].tolist()


@pytest.mark.parametrize("large", [(31, 39), (10, 13)])
def test_a_pair_that_is_not_to_scale_is_refused(large):
    samples = pairs()
    samples[1] = samples[1][0], tv_tensors.Image(noise(*large, 3))
    with pytest.raises(ValueError, match=r"sample 1: .*exactly 3 times"):
        SUPER_RESOLUTION.batch(samples)
    with pytest.raises(ValueError, match="sample 0: cannot crop"):
        v2.PairedRandomCrop(10, 3).batch(pairs())


def test_covering_a_square_is_a_resize_and_a_crop(backend):
    files, theirs = list(map(io.EncodedImage, FILES)), require("torchvision.transforms.v2")
    batch = backend.get(v2.CoverCrop(21).batch(files, device=backend.device))
    for ours, file in zip(batch, FILES, strict=True):
        chain = theirs.Compose([theirs.Resize(21), theirs.CenterCrop(21)])
        assert_close(ours, torchvision_says(chain, backend.decode(file)), 1)
    steps = v2.Compose([v2.Resize(21), v2.RandomCrop(21)])
    assert_close(v2.CoverCrop(21, True).batch(files, seed=2, to="numpy"), steps.batch(files, seed=2, to="numpy"))


def test_each_image_covers_the_closest_size():
    results = v2.CoverCrop([(12, 12), (8, 16), (16, 8)]).batch(map(io.EncodedImage, FILES), collate="list", to="numpy")
    assert [each.shape[:2] for each in results] == [(8, 16), (8, 16), (12, 12), (12, 12), (16, 8)]
    assert_close(results[0], pillow_resize(pillow_pixels(FILES[0]), 8, 18, 2)[:, 1:17])
    assert_close(results[1], pillow_resize(pillow_pixels(FILES[1]), 9, 16, 2)[:8])
