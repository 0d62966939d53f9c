"""Batches of one aspect ratio, and a loader's geometry."""

import json
import pickle

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision.transforms import v2

from ..support import assert_close, encode, jpeg, picture, pillow_pixels, pillow_resize, require

SIZES = [(16, 16), (12, 24), (24, 12)]
SHAPES = [(30 + k, [30, 64, 17][k % 3] + k) for k in range(13)]
SOURCE = [(jpeg(*shape, k), k) for k, shape in enumerate(SHAPES)]
HOST = {"to": "numpy", "device": "cpu"}


def bucketed(source=SOURCE, **options):
    buckets = gv.data.AspectBuckets(source, SIZES, 2, seed=options.pop("order", 0))
    return gv.data.Loader(source, v2.CoverCrop(buckets.sizes, True), batch_sampler=buckets, **options, **HOST)


def labels_of(batches):
    return [labels.tolist() for _, labels in batches]


def test_each_image_comes_once_in_the_size_closest_to_its_own():
    loader = bucketed()
    batches = list(loader)
    assert len(batches) == len(loader) and sorted(np.concatenate(labels_of(batches))) == list(range(13))
    for images, labels in batches:
        for height, width in np.array(SHAPES)[labels]:
            assert images.shape[1:3] == min(SIZES, key=lambda size: abs(np.log(size[0] / size[1] * width / height)))
    assert labels_of(loader) != labels_of(batches) == labels_of(bucketed()) != labels_of(bucketed(order=1))


@pytest.mark.parametrize("world", [2, 3, 5])
def test_the_ranks_get_as_many_batches_each_and_all_the_samples(world, monkeypatch):
    whole, shares = labels_of(bucketed()), []
    for rank in range(world):
        monkeypatch.setattr(gv.data._loader._ranks, "detected_shard", lambda rank=rank: (rank, world))
        shares.append(labels_of(loader := bucketed()))
        assert len(shares[-1]) == len(loader) == -(-len(whole) // world)
    assert [batch for step in zip(*shares, strict=True) for batch in step][: len(whole)] == whole


def test_it_resumes_exactly_from_any_ranks_state():
    first, other = (bucketed(shard=(rank, 2)) for rank in (0, 1))
    first.set_epoch(3), other.set_epoch(3)
    next(iter(first))
    resumed = bucketed(shard=(1, 2))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    resumed = pickle.loads(pickle.dumps(resumed))
    for (ours, _), (expected, _) in zip([*resumed, *resumed], [*other, *other][1:], strict=True):
        assert_close(ours, expected)


def test_headers_are_read_as_displayed_and_a_bad_files_stand_in_is_of_its_bucket():
    exif = PIL.Image.Exif()
    exif[274] = 6
    source = [(b"bad", 0), (jpeg(20, 40, exif=exif), 1), (encode(picture(20, 40), "PNG"), 2), *SOURCE]
    loader = bucketed(source, on_error="skip", steps_per_epoch=12)
    assert loader.batch_sampler.image_sizes[:3].tolist() == [[0, 0], [40, 20], [20, 40]]
    with pytest.warns(UserWarning, match="skipping sample 0"):
        assert all(len(list(loader)) == 12 for _ in range(4))
    with pytest.raises(gv.DecodeError, match="sample 0"):
        gv.data.AspectBuckets(["gone.jpg"], SIZES, 1)


def test_a_number_gives_sdxls_sizes_and_known_sizes_need_no_files():
    known = [(1000, 1000)] * 3 + [(800, 1200)] * 2 + [(5000, 100)]
    buckets = gv.data.AspectBuckets(["gone.jpg"] * 6, 1024, 2, shuffle=False, drop_last=True, image_sizes=known)
    assert {(1024, 1024), (896, 1152), (1216, 832), (768, 1344), (2048, 512)} < set(buckets.sizes)
    assert list(buckets) == [[3, 4], [0, 1]] and len(buckets) == 2 and "(832, 1216): 2" in repr(buckets)
    with pytest.raises(ValueError, match="no bucket has 4 images"):
        gv.data.AspectBuckets(["gone.jpg"] * 6, 1024, 4, drop_last=True, image_sizes=known)


@pytest.mark.parametrize("options", [{}, {"cache": 1e7}, {"on_error": "skip"}], ids=["plain", "cache", "skip"])
@pytest.mark.filterwarnings("ignore:skipping")
def test_the_geometry_has_each_original_size_and_crop_corner(options):
    png = encode(picture(20, 20), "PNG")  # Its header is sound, so it fails only once the batch is under way.
    damaged = [(png[:50] + b"\xff" * 200 + png[250:], 99)] * ("on_error" in options)
    chain, count = v2.Compose([v2.CoverCrop(12, True), v2.RandomHorizontalFlip()]), 0
    loader = gv.data.Loader(damaged + SOURCE, chain, 5, return_geometry=True, **options, **HOST)
    for (images, labels), geometry in [*loader, *loader]:
        assert geometry.source_sizes.tolist() == [list(SHAPES[k]) for k in labels] and (geometry.sizes == 12).all()
        for image, k, (top, left), matrix in zip(images, labels, geometry.crop_corners, geometry.matrices, strict=True):
            whole = pillow_resize(pillow_pixels(SOURCE[k][0]), *(12 * side // min(SHAPES[k]) for side in SHAPES[k]), 2)
            assert_close(image, whole[:, :: int(np.sign(matrix[0, 0]))][top : top + 12, left : left + 12])
            count += 1
    assert count == 26 and len(loader.skipped) == len(damaged)


def test_a_photo_and_its_hint_share_one_geometry(backend):
    rows = [{"image": io.EncodedImage(file), "hint": io.EncodedImage(file)} for file, _ in SOURCE[:3]]
    chain = v2.Compose([v2.CoverCrop(12), v2.On("image", v2.Grayscale())])
    ((batch, geometry),) = gv.data.Loader(rows, chain, 4, pad_last=True, return_geometry=True, device=backend.device)
    assert geometry.crop_corners[:3].tolist() == [[0, 0], [0, 6], [4, 0]] and len(batch["valid"]) == len(geometry)
    with pytest.raises(ValueError, match="moved alike"):
        v2.On("hint", v2.RandomHorizontalFlip(1)).batch(rows[:1], return_geometry=True)
    with pytest.raises(ValueError, match="has no crop corner"):
        _ = v2.RandomRotation((9, 9)).batch(rows[:1], return_geometry=True)[1].crop_corners


def test_the_geometry_of_a_sharded_batch_is_that_of_its_rows():
    jax = require("jax")
    options = {"sharding": jax.sharding.SingleDeviceSharding(jax.devices("cpu")[0]), "drop_last": True}
    loader = gv.data.Loader(SOURCE, v2.CoverCrop(8), 4, return_geometry=True, **options)
    assert next(iter(loader))[1].source_sizes.tolist() == list(map(list, SHAPES[:4]))
