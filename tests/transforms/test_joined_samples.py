"""A mosaic by chance, MixUp with boxes, and the recipe that has both."""

import json
import pickle

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision._record._group import Group
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, noise, pillow_pixels


def sample(k, size=None):
    height, width = size or (24 + 3 * k, 44 - 2 * k)
    boxes = tv_tensors.BoundingBoxes(np.float32([[k, 2, 20, 22]]), format="XYXY", canvas_size=(height, width))
    return io.EncodedImage(jpeg(height, width, k)), {"boxes": boxes, "labels": np.array([k]), "id": k}


def shares(count, alpha, **options):
    """Of the first image, in so many blends."""
    mask = tv_tensors.Mask(np.zeros((1, 1), np.uint8))
    pair = [(tv_tensors.Image(np.full((1, 1, 1), value, np.float32)), mask) for value in (1, 0)]
    return v2.DetectionMixUp(alpha=alpha, **options).batch([pair] * count, seed=0, to="numpy")[0].ravel()


def test_mixup_blends_the_pixels_and_keeps_all_boxes(backend):
    samples = [sample(k, (24, 32)) for k in range(4)]
    images, targets = v2.DetectionMixUp().batch([samples[:2], samples[2:]], seed=0, device=backend.device)
    for k, (image, share) in enumerate(zip(backend.get(images), shares(2, 32), strict=True)):
        first, second = (backend.decode(jpeg(24, 32, 2 * k + each)) for each in (0, 1))
        assert_close(image, (first * share + second * (1 - share)).round().astype(np.uint8), 1)
    targets = {key: gv.interop.convert(value, "numpy") for key, value in targets.items()}
    assert targets["boxes"][..., 0].tolist() == targets["labels"].tolist() == [[0, 1], [2, 3]]
    assert targets["id"].tolist() == [0, 2]


@pytest.mark.parametrize("alpha", [0.2, 1, 32])
def test_the_weight_is_from_a_beta_distribution(alpha):
    ours, theirs = np.sort(shares(1000, alpha)), np.sort(np.random.default_rng(0).beta(alpha, alpha, 100_000))
    assert abs(theirs.searchsorted(ours) / len(theirs) - np.linspace(0, 1, 1000)).max() < 0.055


def test_mixup_by_chance_and_its_masks():
    assert 0.25 < (shares(1000, 32, p=0.3) != 1).mean() < 0.35
    pair = [
        (
            tv_tensors.Image(np.full((4, 5, 1), k, np.float32)),
            tv_tensors.Mask(np.full((4, 5), k)),
            tv_tensors.Mask(noise(k + 1, 4, 5)),
        )
        for k in (0, 1)
    ]
    images, classes, instances = v2.DetectionMixUp(alpha=1).batch([pair] * 12, seed=0, to="numpy")
    assert (classes == (images[..., 0] > 0.5)).all() and 0 < classes.mean() < 1
    assert_close(instances[3], np.concatenate([noise(1, 4, 5), noise(2, 4, 5)]))


def test_mixup_refuses_what_it_cannot_blend():
    with pytest.raises(ValueError, match="one size, got 24x44 and 27x42"):
        v2.DetectionMixUp()([sample(0), sample(1)])
    with pytest.raises(ValueError, match="to mix class labels, use MixUp"):
        v2.DetectionMixUp()([(noise(4, 4, 3), 0)] * 2)
    with pytest.raises(ValueError, match="list of 8 samples"):
        v2.DetectionMixUp(v2.Mosaic(8))([sample(0)] * 4)


def test_without_its_mosaic_a_sample_lies_in_the_middle(backend):
    four = [sample(k, (24, 32)) for k in range(4)]
    images, targets = v2.RandomMosaic(32, p=0.3).batch([four] * 40, seed=0, device=backend.device, collate="list")
    counts = [len(target["labels"]) for target in targets]
    assert set(counts) == {1, 4} and 6 <= counts.count(4) <= 18
    expected = np.pad(pillow_pixels(jpeg(24, 32, 0)), [(20, 20), (16, 16), (0, 0)], constant_values=114)
    assert_close(backend.get(images[counts.index(1)]), expected, 0 if backend.name != "gpu" else 8)
    assert gv.interop.convert(targets[counts.index(1)]["boxes"].data, "numpy").tolist() == [[16, 22, 36, 42]]


def test_the_recipe_takes_groups_and_each_sample_gets_the_same_alone(backend, monkeypatch):
    chain, samples = recipes.yolo(32, 0.5, mixup=0.5), [[sample((k + j) % 9) for j in range(8)] for k in range(16)]
    options = {"seed": 4, "device": backend.device, "collate": gv.data.Padded(max_boxes=8)}
    with monkeypatch.context() as patch:
        patch.setattr(Group, "singles", lambda group: [group] if group.count == 1 else None)
        images, targets = chain.batch(samples, **options)
    assert len(set(gv.interop.convert(targets["labels"].counts, "numpy").tolist())) > 3
    again = pickle.loads(pickle.dumps(v2.from_config(json.loads(json.dumps(chain.to_config())))))
    for k in range(0, 16, 3):
        image, target = again.batch([samples[k]], indices=[k], **options)
        assert_close(backend.get(image.data)[0], backend.get(images.data)[k])
        for key in ("boxes", "labels"):
            assert_close(
                *(gv.interop.convert(each[key].data, "numpy")[row] for each, row in [(target, 0), (targets, k)])
            )


def test_a_fused_blend_is_that_of_computed_images():
    inner, eight = v2.Compose([v2.Mosaic(16), v2.RandomRotation(20)]), [sample(k) for k in range(8)]
    cut = v2.Compose([inner, lambda each: each])
    fused, stepwise = (v2.DetectionMixUp(each).batch([eight] * 2, seed=0, to="numpy")[0] for each in (inner, cut))
    assert_close(fused, stepwise)
    assert "mix" in v2.DetectionMixUp(inner).explain(eight)


@pytest.mark.parametrize("mosaic, most", [(False, 2), (0.5, 8)])
def test_a_loader_supplies_the_partners(mosaic, most):
    source, chain = [sample(k) for k in range(8)], recipes.yolo(32, mosaic, mixup=1)
    _, targets = next(iter(gv.data.Loader(source, v2.Compose(chain.transforms[:1]), 8, collate="list", to="numpy")))
    assert [target["labels"][0] for target in targets] == list(range(8))
    assert max(len(target["labels"]) for target in targets) == most


def test_the_recipes_flip_reorders_keypoints_and_their_visibility():
    image, target = sample(0, (32, 32))
    points = tv_tensors.KeyPoints(np.float32([[[12, 16], [20, 16]]]), canvas_size=(32, 32))
    target |= {"keypoints": points, "visibility": np.array([[1, 2]])}
    chain = v2.from_config(recipes.yolo(32, False, flip_index=[1, 0]).to_config())
    _, targets = chain.batch([(image, target)] * 12, seed=0, to="numpy")
    assert (targets["keypoints"][:, 0, 0, 0] < targets["keypoints"][:, 0, 1, 0]).all()
    assert set(map(tuple, targets["visibility"][:, 0].tolist())) == {(1, 2), (2, 1)}
