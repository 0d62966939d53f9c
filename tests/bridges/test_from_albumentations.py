"""Whole Albumentations pipelines: their targets, the steps that stay in Albumentations, and bad input."""

import inspect
import pickle
import random
import warnings

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision._bridges._albumentations._nodes import FUSED
from gpuvision.transforms import v2

from ..support import encode, jpeg, noise, picture, pillow_pixels, require, run_python

A = require("albumentations")
pytestmark = pytest.mark.filterwarnings("ignore:Got processor for")

HEIGHT, WIDTH = 48, 64
IMAGE, MASK = np.asarray(picture(HEIGHT, WIDTH)), noise(HEIGHT, WIDTH, seed=1) // 64
BOXES = np.float32([[2.3, 3.1, 20.2, 30.4], [25.5, 10.2, 62.1, 46.3], [54.2, 1.1, 60.3, 6.4], [10.4, 12.3, 30.1, 25.2]])
POINTS = np.float32([[2.3, 3.1, 10, 2], [26.2, 18.4, 100, 1], [60.3, 40.2, 200, 3]])
SAMPLE = {"image": IMAGE, "mask": MASK, "bboxes": BOXES, "labels": np.arange(4), "keypoints": POINTS}
TARGETS = {"bbox_params": A.BboxParams("pascal_voc", ["labels"]), "keypoint_params": A.KeypointParams("xyas")}


def unstacked(samples):
    return samples


def assert_same(made, expected, levels=0, note=""):
    assert made.keys() == expected.keys()
    for key, value in expected.items():
        assert len(made[key]) == len(value), f"{key} {note}"
        if len(value):
            limit = levels if key.startswith("image") else 1e-3
            np.testing.assert_allclose(np.float64(made[key]), np.float64(value), 0, limit, err_msg=f"{key} {note}")


def busy_pipeline():
    """Every sample takes its own way through fused and unfused steps."""
    steps = [
        A.OneOf([A.RandomSizedBBoxSafeCrop(40, 40), A.RandomResizedCrop((40, 40)), A.Resize(40, 40, 3)], p=1),
        A.HueSaturationValue(),
        A.D4(),
        A.SomeOf([A.GridDistortion(), A.Affine(rotate=(-30, 30)), A.ISONoise(), A.GaussNoise((0, 0.1))], 2),
        A.ColorJitter(),
        A.CoarseDropout(),
        A.Normalize(),
    ]
    return A.Compose(steps, A.BboxParams("pascal_voc", ["labels"], min_visibility=0.2), A.KeypointParams("xy"))


def ragged_samples(count=12):
    def sample(k):
        height, width, boxes = HEIGHT + k % 3, WIDTH + k % 2, k % 5
        image, mask = io.EncodedImage(jpeg(height, width, k)), noise(height, width, seed=k)
        objects = {"bboxes": BOXES[:boxes], "labels": np.arange(4)[:boxes] + k, "keypoints": POINTS[: k % 4, :2]}
        return {"image": image, "mask": mask, **objects}

    return list(map(sample, range(count)))


@pytest.fixture
def one_seed(monkeypatch):
    """Each step that runs in Albumentations draws the same, whoever calls it."""

    def should_apply(step, force_apply=False):
        step.set_random_state(np.random.default_rng(5), random.Random(5))
        return True

    monkeypatch.setattr(A.BasicTransform, "should_apply", should_apply)


def unfused_steps():
    """Each class that needs no arguments, and a setting of each kind that keeps a step from being fused."""
    classes = [cls for name, cls in vars(A).items() if name not in FUSED and inspect.isclass(cls)]
    classes = [cls for cls in classes if issubclass(cls, A.DualTransform | A.ImageOnlyTransform)]
    needs_more = (A.DualTransform, A.ImageOnlyTransform, A.Transform3D, A.TextImage, A.CropAndPad, A.XYMasking)
    for cls in classes:
        required = [p for p in inspect.signature(cls).parameters.values() if p.default is p.empty]
        is_plain = not required and cls not in needs_more and not issubclass(cls, A.Transform3D)
        if is_plain and not {"metadata_key", "cropping_bbox_key"} & inspect.signature(cls).parameters.keys():
            yield cls(p=1)
    yield from (A.CropAndPad(px=5), A.RandomSizedBBoxSafeCrop(20, 30), A.CropNonEmptyMaskIfExists(30, 30))
    yield from (A.Resize(20, 30, interpolation=3), A.Resize(20, 30, area_for_downscale="image"))
    yield from (A.PadIfNeeded(70, 70, border_mode=3), A.Rotate(crop_border=True, p=1), A.Pad(9, border_mode=4))
    yield from (A.Affine(rotate=20, fit_output=True, p=1), A.CoarseDropout(fill="random", p=1), A.CoarseDropout(p=1))
    yield from (A.GaussNoise(per_channel=False, p=1), A.Normalize(normalization="min_max"), A.HorizontalFlip(p=1))


@pytest.mark.filterwarnings("ignore")
def test_any_other_step_or_setting_gives_exactly_what_albumentations_does(one_seed):
    steps = list(unfused_steps())
    assert len(steps) > 60
    for step in steps:
        sample = SAMPLE | {"image": IMAGE / np.float32(255)} if isinstance(step, A.FromFloat) else SAMPLE
        pipeline = A.Compose([step], **TARGETS)
        ours = v2.from_albumentations(pipeline)
        assert f"then {type(step).__name__} runs in Albumentations" in ours.explain(sample)
        assert_same(ours.batch([sample] * 2, collate=unstacked)[1], pipeline(**sample), note=repr(step))


def test_fused_and_unfused_steps_follow_each_other_on_every_back_end(one_seed, backend):
    steps = [A.CenterCrop(44, 50), A.Perspective(p=1), A.CLAHE(p=1), A.Transpose(p=1), A.MedianBlur(p=1), A.Pad(2)]
    pipeline = A.Compose(steps, TARGETS["bbox_params"], A.KeypointParams("xy"))
    sample = SAMPLE | {"image": io.EncodedImage(encode(picture(HEIGHT, WIDTH), "PNG"))}
    made = v2.from_albumentations(pipeline).batch([sample] * 2, device=backend.device, collate=unstacked)[1]
    assert isinstance(made["image"], np.ndarray) == (backend.device == "cpu")
    assert_same({key: gv.interop.convert(value, "numpy") for key, value in made.items()}, pipeline(**SAMPLE))


def test_a_seed_gives_a_sample_the_same_in_any_batch_and_on_any_threads():
    ours, samples = v2.from_albumentations(busy_pipeline()), ragged_samples(24)
    gv.set_num_threads(1)
    alone = [ours.batch([each], seed=3, indices=[k], collate=unstacked)[0] for k, each in enumerate(samples)]
    gv.set_num_threads(4)
    for order in (range(24), [7, 3, 20, 4, 11]):
        made = pickle.loads(pickle.dumps(ours)).batch(
            [samples[k] for k in order], seed=3, indices=order, collate=unstacked
        )
        for k, each in zip(order, made, strict=True):
            assert_same(each, alone[k])


def test_an_unfused_step_draws_anew_for_each_sample_epoch_and_use():
    noisy = v2.from_albumentations(A.PixelDropout(0.5, p=1))
    images = [*noisy.batch([IMAGE] * 3, seed=0), *noisy.batch([IMAGE] * 3, seed=0, epoch=1)]
    assert len({image.tobytes() for image in images}) == 6
    twice = v2.from_albumentations([A.PixelDropout(0.5, p=1)] * 2).batch([IMAGE], seed=0)
    assert abs((twice == 0).mean() - 0.75) < 0.04
    sometimes = v2.from_albumentations(A.PixelDropout(1, p=0.3)).batch([IMAGE[:2, :2]] * 500, seed=0)
    assert abs((sometimes == 0).mean() - 0.3) < 0.07


def test_a_users_own_step_gets_masks_labels_and_the_seed():
    class Relabel(A.DualTransform):
        def get_params_dependent_on_data(self, params, data):
            return {"level": self.py_random.randrange(200) + data["offset"]}

        def apply(self, image, level, **_):
            return np.full_like(image[:10], level)

        def apply_to_bboxes(self, boxes, **_):
            return np.column_stack([boxes[:, :4], boxes[:, 4] + 10])

    ours = v2.from_albumentations(A.Compose([Relabel(p=1)], TARGETS["bbox_params"]))
    sample = {"image": IMAGE, "mask": MASK, "bboxes": BOXES, "labels": np.arange(4), "offset": 1}
    first, again = (ours.batch([sample] * 4, seed=1) for _ in range(2))
    assert_same(first, again)
    assert len(set(first["image"].ravel())) == 4 and first["labels"][3].tolist() == [10, 11, 12, 13]
    np.testing.assert_array_equal(first["mask"], first["image"][..., 0])


def in_format(name):
    (left, top, right, bottom), sides = BOXES.T, np.float32([WIDTH, HEIGHT] * 2)
    sizes = [right - left, bottom - top]
    centred = np.stack([(left + right) / 2, (top + bottom) / 2, *sizes], 1)
    coco = np.stack([left, top, *sizes], 1)
    return {"pascal_voc": BOXES, "albumentations": BOXES / sides, "coco": coco, "yolo": centred / sides}[name]


@pytest.mark.parametrize("format", ["pascal_voc", "albumentations", "coco", "yolo"])
def test_boxes_are_dropped_with_their_labels_as_in_albumentations(format):
    limits = [{}, {"min_visibility": 0.5}, {"min_area": 300}, {"min_width": 16}, {"min_height": 14}]
    limits += [{"max_accept_ratio": 1.51}, {"min_visibility": 0.55, "check_each_transform": False}]
    sample = {"image": IMAGE, "bboxes": in_format(format).tolist(), "names": list("abcd"), "ids": [2**40 + 1, 1, 2, 3]}
    kept = set()
    for limit in limits:
        steps = [A.Crop(5, 5, 50, 40), A.HorizontalFlip(p=1), A.Crop(4, 0, 45, 33)]
        pipeline = A.Compose(steps, A.BboxParams(format, ["names"], **limit))
        expected = pipeline(**sample)
        ours = v2.from_albumentations(A.Compose(steps, A.BboxParams(format, ["names", "ids"], **limit)))
        for made in (ours(**sample), ours.batch([sample] * 2, collate=unstacked)[1]):
            assert list(made["names"]) == expected["names"]
            assert made["ids"].tolist() == [sample["ids"]["abcd".index(name)] for name in expected["names"]]
            np.testing.assert_allclose(made["bboxes"], np.reshape(expected["bboxes"], (-1, 4)), 1e-5, 1e-5)
        kept.add("".join(expected["names"]))
    assert len(kept) >= 4


def test_a_label_may_follow_a_boxs_numbers_and_a_sample_may_have_no_boxes():
    pipeline = A.Compose([A.Crop(0, 0, 50, 40), A.GridDropout(0.1, p=1), A.VerticalFlip(p=1)], A.BboxParams("coco"))
    boxes = np.column_stack([in_format("coco"), [7, 8, 9, 10]])
    samples = [{"image": IMAGE, "bboxes": each} for each in (boxes, [], boxes[:0], boxes[2:3], boxes.tolist())]
    made = v2.from_albumentations(pipeline).batch(samples, collate=unstacked)
    assert [each["bboxes"][:, 4:].ravel().tolist() for each in made] == [[7, 8, 10], [], [], [], [7, 8, 10]]


def test_additional_targets_and_stacks_get_the_same_parameters(one_seed):
    roles = {"image2": "image", "depth": "mask", "heads": "bboxes"}
    steps = [A.Crop(4, 4, 50, 40), A.InvertImg(p=1), A.GridDistortion(p=1), A.Transpose(p=1)]
    pipeline = A.Compose(steps, A.BboxParams("pascal_voc"), additional_targets=roles)
    sample = {"image": IMAGE, "image2": IMAGE[::-1], "depth": np.float32(MASK), "masks": [MASK, MASK[::-1]]}
    sample |= {"images": np.stack([IMAGE, IMAGE // 2]), "bboxes": BOXES, "heads": BOXES[1:]}
    assert_same(v2.from_albumentations(pipeline)(**sample), pipeline(**sample))


@pytest.mark.parametrize("extra", [A.NoOp(), A.Lambda(p=1)], ids=["fused", "unfused"])
def test_our_own_typed_targets_move_and_are_dropped_together(extra):
    masks, size = noise(4, HEIGHT, WIDTH), (HEIGHT, WIDTH)
    target = {
        "boxes": tv_tensors.BoundingBoxes(in_format("coco"), format="XYWH", canvas_size=size),
        "labels": np.arange(4),
        "masks": tv_tensors.Mask(masks),
        "keypoints": tv_tensors.KeyPoints(BOXES.reshape(4, 2, 2), canvas_size=size),
        "image_id": 9,
    }
    pipeline = A.Compose([A.Crop(0, 0, 50, 40), extra, A.HorizontalFlip(p=1)], A.BboxParams("coco", ["labels"]))
    expected = pipeline(image=IMAGE, bboxes=in_format("coco"), labels=np.arange(4), masks=masks)
    images, targets = v2.from_albumentations(pipeline).batch([(IMAGE, target)] * 2, collate="list")
    np.testing.assert_array_equal(images[1], expected["image"])
    assert targets[1]["labels"].tolist() == [0, 1, 3] and targets[1]["boxes"].canvas_size == (40, 50)
    np.testing.assert_allclose(targets[1]["boxes"].data, expected["bboxes"], atol=1e-3)
    np.testing.assert_array_equal(targets[1]["masks"].data, expected["masks"][[0, 1, 3]])
    points = BOXES.reshape(4, 2, 2)[[0, 1, 3]] * (-1, 1) + (49, 0)
    np.testing.assert_allclose(targets[1]["keypoints"].data, points, atol=1e-3)


def test_a_loader_takes_paths_of_photos_and_masks(tmp_path):
    torch = require("torch")
    (tmp_path / "photo.jpg").write_bytes(photo := jpeg(HEIGHT, WIDTH))
    PIL.Image.fromarray(MASK).save(tmp_path / "mask.png")
    pipeline = A.Compose([A.CenterCrop(32, 32), A.Equalize(p=1), A.VerticalFlip(p=1), A.ToFloat(), A.ToTensorV2()])
    rows = [{"image": str(tmp_path / "photo.jpg"), "mask": str(tmp_path / "mask.png"), "id": k} for k in range(3)]
    ours, expected = v2.from_albumentations(pipeline), pipeline(image=pillow_pixels(photo), mask=MASK)
    for given, to in ((ours, None), (pipeline, "torch")):
        (batch,) = gv.data.Loader(rows, given, batch_size=3, columns={"mask": tv_tensors.Mask}, to=to, device="cpu")
        assert batch["id"].tolist() == [0, 1, 2]
        for key in ("image", "mask"):
            torch.testing.assert_close(batch[key][2], expected[key])
    with pytest.raises(ValueError, match=r"would be read as a colour photo.*tv_tensors\.Mask"):
        ours(image=IMAGE, mask=io.EncodedImage(tmp_path / "mask.png"))


def test_it_is_fused_with_our_transforms_and_explain_says_what_is_not():
    inner = v2.from_albumentations([A.CenterCrop(16, 16), A.HorizontalFlip(p=1)])
    plan = v2.Compose([inner, v2.ToDtype("float32", scale=True)]).explain((io.EncodedImage(jpeg(64, 64)), 3))
    assert plan.count("stage") == 1 and "height=16 width=16" in plan and "HorizontalFlip, p=1: fused" in plan
    mixed = v2.from_albumentations([A.CLAHE(p=0.25), A.Resize(8, 8, interpolation=3), A.Transpose(p=1)])
    for text in ("CLAHE, p=0.25: in Albumentations", "because of interpolation=3"):
        assert text in mixed.explain(IMAGE) and text in repr(mixed)
    angles = v2.from_albumentations(A.Compose([A.Transpose(p=1)], **TARGETS)).explain(SAMPLE)
    assert "Transpose is not fused for keypoints with angles" in angles


def test_predicted_boxes_map_back_through_fused_steps():
    ours = v2.from_albumentations(A.Compose([A.LongestMaxSize(32), A.CLAHE(p=1), A.PadIfNeeded(32, 32)], **TARGETS))
    batch, geometry = ours.batch([SAMPLE | {"image": tv_tensors.Image(IMAGE)}], return_geometry=True)
    np.testing.assert_allclose(geometry.to_source(batch["bboxes"])[0], BOXES, atol=1e-3)


BAD = {
    "is not inside the image.*clip=True": {"bboxes": BOXES + 9},
    "has no area.*filter_invalid_bboxes": {"bboxes": BOXES[:, [0, 1, 0, 3]]},
    "'labels' has .* entries, but there are 4 bboxes": {"labels": np.arange(3)},
    "remove_invisible=False": {"keypoints": POINTS + 20},
    "at least 4 numbers": {"bboxes": BOXES[:, :3]},
    "is_check_shapes=False": {"mask": MASK[:9]},
    "cannot take 40x40 from 20x64": {"image": IMAGE[:20], "mask": MASK[:20], "bboxes": BOXES / 4, "keypoints": []},
    "CLAHE": {"image": noise(HEIGHT, WIDTH, 2)},
    "truncated|decode|damaged": {"image": io.EncodedImage(jpeg(HEIGHT, WIDTH)[:700])},
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_sample_is_named_and_costs_the_others_nothing(message):
    ours = v2.from_albumentations(A.Compose([A.RandomCrop(40, 40), A.CLAHE(p=1), A.RandomCrop(36, 36)], **TARGETS))
    samples = [SAMPLE, SAMPLE | BAD[message], SAMPLE]
    with pytest.raises((ValueError, TypeError, OSError), match=message) as caught:
        ours.batch(samples, collate=unstacked)
    assert caught.value.index == 1
    made = ours.batch(samples, seed=0, collate=unstacked, on_error="skip").batch
    assert len(made) == 2
    assert_same(made[1], ours.batch([SAMPLE], seed=0, indices=[2], collate=unstacked)[0])


def test_a_sample_with_no_objects_keeps_its_empty_stack_of_masks():
    ours = v2.from_albumentations([A.Resize(20, 30, interpolation=3), A.Transpose(p=1)])
    for masks in (np.zeros((0, HEIGHT, WIDTH), np.uint8), tv_tensors.Mask(np.zeros((0, HEIGHT, WIDTH), np.uint8))):
        made = ours.batch([{"image": IMAGE, "masks": masks}] * 2, collate=unstacked)[1]["masks"]
        assert (type(made), made.shape, made.dtype) == (type(masks), (0, 30, 20), np.uint8)


def test_a_target_that_would_be_left_where_it_is_does_not_pass_in_silence():
    ours, image = v2.from_albumentations(A.Compose([A.Perspective()], A.BboxParams("coco"))), tv_tensors.Image(IMAGE)
    with pytest.warns(gv.GuessWarning, match=r"leaf \[1\] has the size of the image.*key 'mask'"):
        ours(image, MASK)
    with pytest.warns(gv.GuessWarning, match=r"leaf \[1\]\['boxes'\].*key 'bboxes'"):
        ours(image, {"boxes": BOXES})
    with warnings.catch_warnings(action="error", category=gv.GuessWarning):
        v2.from_albumentations(A.CLAHE())(image, MASK, {"boxes": BOXES})
        v2.Compose([v2.RGB(), ours, v2.ToDtype("float32")])({"image": image, "mask": MASK, "bboxes": BOXES[:1]})


def test_what_cannot_be_converted_says_what_to_do():
    for unconverted in (v2.OnImages(A.HorizontalFlip()), v2.Compose([A.Compose([A.HorizontalFlip()])])):
        with pytest.raises(TypeError, match=r"convert it with v2\.from_albumentations"):
            unconverted.batch([(IMAGE, 0)], on_error="skip")
    with pytest.raises(TypeError, match="p=1"):
        v2.from_albumentations(A.HorizontalFlip())(image=IMAGE, force_apply=True)
    with pytest.raises(TypeError, match=r"expected an albumentations\.Compose"):
        v2.from_albumentations(v2.Resize(8))
    with pytest.raises(ValueError, match="ReplayCompose; use a plain Compose"):
        v2.from_albumentations(A.ReplayCompose([A.HorizontalFlip()]))
    with pytest.raises(ValueError, match="no bbox_params"):
        v2.from_albumentations(A.HorizontalFlip())(image=IMAGE, bboxes=BOXES)
    with pytest.raises(ValueError, match="nothing for volumes"):
        v2.from_albumentations(A.HorizontalFlip())(image=IMAGE, volume=IMAGE[None])


def test_unpickling_turns_off_the_check_for_updates_before_it_imports_albumentations(tmp_path):
    (tmp_path / "saved").write_bytes(pickle.dumps(v2.from_albumentations(A.HorizontalFlip())))
    code = f"""
        import os, pickle, sys

        class StopAtTheImport:
            def find_spec(self, name, *_):
                if name == "albumentations":
                    sys.exit("NO_ALBUMENTATIONS_UPDATE=" + os.environ.get("NO_ALBUMENTATIONS_UPDATE", ""))

        sys.meta_path.insert(0, StopAtTheImport())
        del os.environ["NO_ALBUMENTATIONS_UPDATE"]
        pickle.load(open({str(tmp_path / "saved")!r}, "rb"))
    """
    assert run_python(code, check=False).stderr.strip() == "NO_ALBUMENTATIONS_UPDATE=1"
