"""Whole samples through the detection transforms, the recipes and ragged batches."""

import pickle

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import cli, io, recipes, tv_tensors
from gpuvision.cli import _preview
from gpuvision.data import Coco, Padded
from gpuvision.interop import convert
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..annotated import boxes_on, ragged, sample
from ..support import MEAN, STD, assert_close, encode, noise, photos, picture, require

torch, theirs = require("torch"), require("torchvision.transforms.v2")


def on_host(leaf):
    return convert(leaf.data if isinstance(leaf, tv_tensors.TVTensor) else leaf, "numpy")


def extent(plane):
    rows, columns = np.flatnonzero(plane.any(1)), np.flatnonzero(plane.any(0))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])


def coco(*arguments, name="instances"):
    folder = photos("coco/images")[0].parent
    return Coco(folder, folder.parent / f"{name}.json", *arguments)


def ssd_as_written(v2, tv_tensors):
    return v2.Compose(
        [
            v2.RandomPhotometricDistort(p=0.5),
            v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.SanitizeBoundingBoxes(),
        ]
    )


@pytest.mark.parametrize("kind", ["PIL", "tensor", "file"])
def test_the_ssd_chain_as_written(kind):
    image = picture(60, 80)
    image = {"PIL": image, "tensor": tv_tensors.Image(image), "file": io.EncodedImage(encode(image))}[kind]
    boxes = tv_tensors.BoundingBoxes([[5, 5, 30, 40], [40, 20, 75, 55]], format="XYXY", canvas_size=(60, 80))
    chain, counts = pickle.loads(pickle.dumps(ssd_as_written(v2, tv_tensors))), set()
    gv.manual_seed(0)
    for _ in range(30):
        result, target = chain(image, {"boxes": boxes, "labels": torch.tensor([1, 2])})
        assert isinstance(result, tv_tensors.Image) and result.dtype == torch.float32
        assert result.shape == (3, *target["boxes"].canvas_size) and len(target["labels"]) == len(target["boxes"])
        counts.add(len(target["labels"]))
    assert counts == {1, 2}


def test_iou_crops_are_drawn_as_torchvision_draws_them():
    stats, image = require("scipy.stats"), tv_tensors.Image(torch.zeros(1, 60, 80))
    boxes = tv_tensors.BoundingBoxes([[5.0, 5, 30, 40], [40, 20, 75, 55]], format="XYXY", canvas_size=(60, 80))
    torch.manual_seed(0)
    draws = []
    for module in (v2, theirs):
        found = [module.RandomIoUCrop(trials=8).make_params([image, boxes]) for _ in range(500)]
        draws.append(np.array([[each.get(key, -1) for key in ("top", "left", "height", "width")] for each in found]))
    assert stats.ks_2samp(*draws).pvalue.min() > 1e-3


def test_zoom_out_then_crop_never_builds_the_canvas(machine):
    chain = v2.Compose([v2.RandomZoomOut(side_range=(40, 40), p=1), v2.RandomCrop(50), v2.Resize(20)])
    machine.memory_limit = 200_000
    assert chain.batch([sample()[0]] * 3, seed=0, decoder="nvimgcodec").shape == (3, 20, 20, 3)
    assert "2400x3200" not in chain.explain(sample()[0], device="cpu").split("->", 1)[1]


def test_masks_do_not_widen_the_window_and_go_to_the_images_gpu(machine):
    chain = v2.CenterCrop(10)
    assert "decode window top=25 left=35 height=10 width=10" in chain.explain(sample())
    images, targets = chain.batch([sample(), sample(seed=1)])
    assert type(targets["masks"].data) is type(images) is not np.ndarray


RECIPES = {
    "ssd": (recipes.ssd, {}),
    "large_scale_jitter": (recipes.large_scale_jitter, {"size": 512}),
    "detr_multiscale": (recipes.detr_multiscale, {}),
    "yolo": (recipes.yolo, {"size": 320}),
    "yolo without mosaic": (recipes.yolo, {"size": 320, "mosaic": False}),
    "yolo_eval": (recipes.yolo_eval, {}),
    "efficientdet": (recipes.efficientdet, {"output_size": (384, 512)}),
    "segmentation": (recipes.segmentation, {"ignore": 0}),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_painted_box_and_its_coordinates_still_agree(name):
    """Each photo goes through twice with the same draws, its box painted black and then white."""
    build, options = RECIPES[name]
    steps = [step for step in build(**options).transforms if "Color" not in repr(step) and "Photo" not in repr(step)]
    chain, checked = v2.Compose(steps), 0
    for index, (image, target) in enumerate(coco(["boxes", "labels"])):
        if not len(ends := target["boxes"].data):
            continue
        left, top, right, bottom = box = ends[(ends[:, 2:] - ends[:, :2]).prod(1).argmax()].round().astype(int)
        pixels, results = io.decode(image), []
        mask = np.zeros((1, *pixels.shape[:2]), np.uint8)
        mask[:, top:bottom, left:right] = 1
        target = {"boxes": boxes_on(pixels.shape[:2], box), "labels": np.ones(1, int), "masks": tv_tensors.Mask(mask)}
        empty = {"boxes": boxes_on(pixels.shape[:2], []), "labels": np.ones(0, int), "masks": tv_tensors.Mask(mask[:0])}
        for paint in (0, 255):
            pixels[top:bottom, left:right] = paint
            given = io.EncodedImage(encode(PIL.Image.fromarray(pixels), "BMP")), target
            given = [given, *[(image, empty)] * 3] if name == "yolo" else given
            results.append(chain.batch([given], seed=index, collate="list", device="cpu"))
        ((black,), _), ((white,), (moved,)) = results
        if not len(moved["labels"]):
            continue
        found = np.asarray(moved["boxes"])[0]
        if name in ("detr_multiscale", "efficientdet"):
            format = "CXCYWH" if name == "detr_multiscale" else "XYXY"
            found = F.denormalize_bounding_boxes(moved["boxes"], format, white.shape[:2])
            found = F.convert_bounding_box_format(found, new_format="XYXY").data[0]
        if min(found[2:] - found[:2]) > 4:
            painted = (white - black)[..., 0]
            np.testing.assert_allclose(extent(painted > painted.max() / 2), found, atol=1.5)
            # Nearest takes the pixel at or before a place, which is up to one source pixel late.
            np.testing.assert_allclose(extent(moved["masks"].data[0]), found, atol=4)
            checked += 1
    assert checked >= 8


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_takes_unequal_counts_and_every_back_end_agrees(backend, name):
    build, options = RECIPES[name]
    chain = build(**{key: 48 if "size" in key else value for key, value in options.items()})
    if name in ("detr_multiscale", "segmentation", "yolo_eval", "ssd") and backend.name != "cpu":
        small = {
            "segmentation": recipes.segmentation(40, 48),
            "yolo_eval": recipes.yolo_eval(48),
            "ssd": recipes.ssd(48),
        }
        chain = small.get(name) or v2.Compose([v2.RandomShortestSize([40, 48]), *chain.transforms[3:]])
    decoded = [(tv_tensors.Image(backend.decode(image)), target) for image, target in ragged()]
    inputs = [[[*samples, samples[0]]] * 2 if name == "yolo" else samples for samples in (ragged(), decoded)]
    images, targets = chain.batch(inputs[0], seed=3, collate="list", device=backend.device)
    for image, target, wanted, their_target in zip(
        images, targets, *chain.batch(inputs[1], seed=3, collate="list"), strict=True
    ):
        assert_close(backend.get(image), wanted.data)
        assert len({target[key].shape[0] for key in target}) == 1
        for key in target:
            assert_close(on_host(target[key]), on_host(their_target[key]))


def test_no_boxes_and_no_survivors(backend):
    chain = v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.RandomRotation(9), v2.CenterCrop(9), v2.SanitizeBoundingBoxes(99)]
    )
    for collate in ("stack", Padded()):
        _, targets = chain.batch(ragged(), collate=collate, device=backend.device)
        assert [leaf.data.shape for leaf in (targets["boxes"], targets["masks"])] == [(3, 0, 4), (3, 0, 9, 9)]
    assert tv_tensors.BoundingBoxes([], format="XYXY", canvas_size=(4, 4)).shape == (0, 4)


@pytest.mark.parametrize(
    ("options", "size", "content"),
    [
        ({}, (64, 64), [0, 11, 64, 52]),
        ({"center": False}, (64, 64), [0, 0, 64, 41]),
        ({"scale_up": False}, (64, 64), [8, 17, 55, 47]),
        ({"stride": 16}, (48, 64), [0, 3, 64, 44]),
    ],
)
def test_letterbox(backend, options, size, content):
    pixels, (left, top, right, bottom) = noise(30, 47, 3), content
    given = (
        backend.put(pixels),
        boxes_on((30, 47), [0, 0, 47, 30]),
        tv_tensors.Mask(backend.put(np.ones((30, 47), "u1"))),
    )
    image, boxes, mask = map(on_host, v2.Letterbox(64, **options)(given))
    expected = np.full((*size, 3), 114, np.uint8)
    expected[top:bottom, left:right] = require("cv2").resize(pixels, (right - left, bottom - top))
    assert_close(image, expected, 1)
    assert boxes.round(3).tolist() == [content] == [extent(mask).tolist()]


def test_fixed_size_crop():
    pixels, tops = np.arange(200, dtype="u1").reshape(20, 10, 1), set()
    for image in v2.FixedSizeCrop((8, 12), fill=7).batch([pixels] * 60, seed=0):
        top = image[0, 0, 0] // 10
        assert (image[:, :10] == pixels[top : top + 8]).all() and (image[:, 10:] == 7).all()
        tops.add(top)
    assert tops == set(range(12))


def test_mosaic(backend):
    def flat(value):
        target = {"boxes": boxes_on((20, 30), [0, 0, 30, 20]), "labels": np.array([value]), "name": str(value)}
        return tv_tensors.Image(backend.put(np.full((20, 30, 3), value, "u1"))), target

    images, targets = v2.Mosaic(24).batch([[flat(k) for k in (1, 2, 3, 4)]] * 3, seed=0, collate="list")
    for image, target in zip(map(on_host, images), targets, strict=True):
        assert image.shape == (48, 48, 3) and set(image.ravel()) == {1, 2, 3, 4, 114} and target["name"] == "1"
        boxes = on_host(target["boxes"])
        assert [extent(image[..., 0] == label).tolist() for label in target["labels"]] == boxes.round().tolist()
        assert (boxes[0, 2:] == boxes[3, :2]).all()
    with pytest.raises(ValueError, match=r"sample 0.*four samples"):
        v2.Mosaic().batch([flat(1)])


@pytest.mark.parametrize("to", ["numpy", "torch", "jax", "tensorflow"])
def test_padded(to):
    require(to)
    samples = ragged()
    images, targets = v2.Identity().batch(samples, to=to, layout="HWC", device="cpu", collate=Padded(None, 32, 4))
    data, mask, sizes = map(np.asarray, images)
    assert data.shape == (3, 96, 96, 3) and sizes.tolist() == [[60, 80], [90, 50], [33, 47]] and mask.dtype == bool
    assert type(images.data) is type(images.mask) is type(targets["boxes"].data) is type(targets["masks"].counts)
    for k, (image, target) in enumerate(samples):
        (height, width), count = sizes[k], len(target["labels"])
        assert_close(data[k, :height, :width], io.decode(image))
        assert mask[k].sum() == mask[k, :height, :width].sum() == height * width and not data[k][~mask[k]].any()
        for key, fill in (("boxes", 0), ("labels", -1), ("masks", 0)):
            rows, counts = map(np.asarray, targets[key])
            own = rows[k, :count, :height, :width] if key == "masks" else rows[k, :count]
            assert counts[k] == count and (own == np.asarray(target[key])).all() and (rows[k, count:] == fill).all()


def test_padded_on_every_back_end_with_a_semantic_mask(backend):
    samples = [(image, tv_tensors.Mask(np.ones((image.height, image.width), int))) for image, _ in ragged()]
    images, masks = v2.Identity().batch(samples, device=backend.device, collate=Padded((90, 81), mask_fill=255))
    assert_close(backend.get(masks), np.where(backend.get(images.mask), 1, 255))


def test_padded_never_drops_or_crops():
    for collate, words in [(Padded(max_boxes=2), r"sample 2.*\['boxes'\] has 3 rows"), (Padded(80), "sample 1.*90x50")]:
        with pytest.raises(ValueError, match=words):
            v2.Identity().batch(ragged(), collate=collate)
        (images, _), errors = v2.Identity().batch(ragged(), collate=collate, on_error="skip")
        assert images.data.shape[0] == 2 and len(errors) == 1
    with pytest.raises(ValueError, match="Padded"):
        v2.Resize((9, 9)).batch(ragged())


@pytest.mark.parametrize("to", ["numpy", "torch", "jax", "tensorflow"])
def test_geometry_maps_boxes_back(to):
    require(to)
    steps = [
        v2.RandomHorizontalFlip(),
        v2.RandomZoomOut(),
        v2.Lambda(lambda x: x),
        v2.Letterbox(64),
        v2.Pad((1, 2, 3, 4)),
    ]
    chain, samples = v2.Compose([*steps, v2.RandomRotation((90, 90), expand=True)]), ragged()
    (_, targets), geometry = chain.batch(samples, to=to, device="cpu", collate=Padded(), return_geometry=True)
    padded = targets["boxes"].data
    back = geometry.to_source(padded)
    listed = geometry.to_source([padded[k][: len(target["labels"])] for k, (_, target) in enumerate(samples)])
    assert type(back) is type(listed[0]) is type(padded)
    for k, (_, target) in enumerate(samples):
        assert_close(np.asarray(listed[k]), target["boxes"].data, 1e-3)
        assert_close(np.asarray(back)[k, : len(listed[k])], target["boxes"].data, 1e-3)
    everything = convert(np.float32([[[0.5, 0.5, 3, 3]]] * 3), to)
    clipped = geometry.to_source(everything, format="CXCYWH", normalized=True)
    assert np.asarray(clipped)[:, 0].tolist() == [[0, 0, 80, 60], [0, 0, 50, 90], [0, 0, 47, 33]]
    with pytest.raises(ValueError, match=r"\(3, K, 4\)"):
        geometry.to_source(padded[0])


def test_geometry_refuses_what_it_cannot_trace():
    for step in (v2.ElasticTransform(), v2.Lambda(lambda x: x[:5, :5]), v2.FiveCrop(4)):
        with pytest.raises(ValueError, match="return_geometry"):
            step.batch([noise(9, 9, 3)], return_geometry=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"boxes": boxes_on((80, 60), [[0, 0, 5, 5]] * 2)}, r"\['boxes'\] has canvas_size=\(80, 60\)"),
        ({"masks": tv_tensors.Mask(noise(2, 60, 81))}, r"\['masks'\] has a mask of shape \(2, 60, 81\)"),
        ({"labels": np.arange(3)}, r"\['labels'\] has 3 rows, but there are 2"),
        (
            {"boxes": tv_tensors.wrap(np.zeros((2, 5)), like=sample()[1]["boxes"])},
            r"\['boxes'\]: XYXY boxes must have 4",
        ),
    ],
)
def test_a_bad_target_names_its_sample_and_leaf(change, words):
    image, target = sample()
    with pytest.raises(ValueError, match=rf"sample 1: leaf \[1\]{words}"):
        recipes.large_scale_jitter(32).batch([sample(), (image, {**target, **change})], collate="list")


class PennFudan(torch.utils.data.Dataset):
    """In the manner of torchvision's tutorial, with our imports."""

    def __init__(self, folder):
        self.folder = folder
        self.transforms = v2.Compose(
            [v2.RandomHorizontalFlip(0.5), v2.ToDtype(torch.float, scale=True), v2.ToPureTensor()]
        )

    def __len__(self):
        return 2

    def __getitem__(self, index):
        image, mask = (io.read_image(self.folder / f"{kind}{index}.png") for kind in ("image", "mask"))
        masks = (mask == torch.unique(mask)[1:, None, None]).to(torch.uint8)
        image = tv_tensors.Image(image)
        boxes = require("torchvision.ops").masks_to_boxes(masks)
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=F.get_size(image))
        labels = torch.ones(len(masks), dtype=torch.int64)
        return self.transforms(
            image, {"boxes": boxes, "masks": tv_tensors.Mask(masks), "labels": labels, "image_id": index}
        )


def test_mask_rcnn_trains_a_step(tmp_path):
    for index in range(2):
        picture(60, 80, index).save(tmp_path / f"image{index}.png")
        mask = PIL.Image.fromarray((sample(seed=index)[1]["masks"].data * np.uint8([[[1]], [[2]]])).max(0))
        mask.putpalette(noise(768).tolist())
        mask.save(tmp_path / f"mask{index}.png")
    loader = torch.utils.data.DataLoader(
        PennFudan(tmp_path), 2, num_workers=2, collate_fn=lambda b: tuple(zip(*b, strict=True))
    )
    detection, backbone = require("torchvision.models.detection"), torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = detection.rpn.AnchorGenerator(((16, 32),), ((1.0,),))
    model = detection.MaskRCNN(backbone, 2, 64, 96, rpn_anchor_generator=anchors, box_batch_size_per_image=8)
    losses = model(*next(iter(loader)))
    sum(losses.values()).backward()
    assert losses["loss_mask"] > 0 and backbone.weight.grad.isfinite().all() and backbone.weight.grad.any()


def test_the_efficientdet_stage(backend):
    """Against the stage's maths, with torchvision's resize."""
    images = [noise(30, 50, 3), noise(44, 21, 3)] * 4
    boxes = [np.float32([[0.1, 0.2, 0.3, 0.5], [0.6, 0.55, 0.9, 0.95]])] * 8
    flipped, their_boxes = recipes.normalize_flip([backend.put(image) for image in images], boxes, seed=0)
    coins = [moved[0, 0] > 0.5 for moved in their_boxes]
    assert 0 < sum(coins) < 8
    for image, result, coin, moved in zip(images, flipped, coins, their_boxes, strict=True):
        assert_close(backend.get(result), np.float32((image[:, :: -1 if coin else 1] / 255 - MEAN) / STD), 1e-5)
        assert_close(moved[0], np.float32([0.7, 0.2, 0.9, 0.5]) if coin else boxes[0][0], 1e-6)

    def resized(image, size):
        return (
            theirs.functional.resize(torch.from_numpy(backend.get(image)).movedim(-1, 0), size).movedim(0, -1).numpy()
        )

    classes = [np.array([7, 8])] * 8
    batch, kept, labels = recipes.random_crop_resize(
        flipped[:2], boxes[:2], classes[:2], [50, 21], None, (24, 32), None
    )
    for k, (height, width) in enumerate([(19, 32), (24, 11)]):
        padded = np.pad(resized(flipped[k], (height, width)), ((0, 24 - height), (0, 32 - width), (0, 0)))
        assert_close(backend.get(batch)[k], padded, 1e-4)
        assert_close(kept[k], boxes[k] * np.float32([width / 32, height / 24] * 2), 1e-6)

    batch, kept, labels = recipes.random_crop_resize(flipped, boxes, classes, None, None, (24, 32), (2, 2), seed=0)
    for k in range(0, 8, 2):
        large, result = resized(flipped[k], (38, 64)), backend.get(batch)[k]
        windows = np.lib.stride_tricks.sliding_window_view(large, result.shape)[:, :, 0]
        ((top, left),) = np.argwhere(abs(windows - result).max((2, 3, 4)) < 1e-4)
        moved = (boxes[k] * ([64, 38] * 2) - [left, top] * 2) / ([32, 24] * 2)
        inside = (abs((moved[:, :2] + moved[:, 2:]) / 2 - 0.5) < 0.5).all(1)
        assert inside.any() and labels[k].tolist() == classes[k][inside].tolist()
        assert_close(kept[k], np.float32(moved[inside].clip(0, 1)), 1e-5)


def test_the_efficientdet_recipe_applies_its_grid_mask():
    given = [
        (tv_tensors.Image(np.full((40, 40, 3), 255, "u1")), {"boxes": boxes_on((40, 40), []), "labels": np.zeros(0)})
    ]
    images, _ = recipes.efficientdet(40, None, grid_mask=True).batch(given * 20, seed=0)
    assert 3 < (images.data < 0).any((1, 2, 3)).sum() < 17


def test_bad_efficientdet_input():
    images, boxes = [noise(30, 50, 3)] * 2, [np.zeros((1, 4))] * 2
    for arguments, words in [
        ((boxes[:1], [[1]] * 2, None, None), "1 bboxes for 2"),
        (([boxes[0], boxes[0] + 9], [[1]] * 2, None, None), "sample 1.*from 0 to 1"),
        ((boxes, [[1], [1, 2]], None, None), "sample 1.*2 classes for 1"),
        ((boxes, [[1]] * 2, [30, 30], [50, 50]), "sample 0.*height and width"),
    ]:
        with pytest.raises(ValueError, match=words):
            recipes.random_crop_resize(images, *arguments, (9, 9))


def dali_says(operator, count, boxes, **options):
    dali = require("nvidia.dali")

    @dali.pipeline_def(batch_size=count, num_threads=1, device_id=None, seed=1)
    def graph():
        results = getattr(dali.fn, operator)(dali.types.Constant(boxes), **options)
        return tuple(results) if isinstance(results, list) else results

    return [[np.array(each) for each in column] for column in graph().run()]


SHARES = np.float32([[0.1, 0.2, 0.3, 0.5], [0.35, 0.3, 0.6, 0.65], [0.2, 0.05, 0.7, 0.9]])


@pytest.mark.parametrize(
    "options", [{}, {"ltrb": True}, {"horizontal": 0, "vertical": 1}, {"vertical": 1, "ltrb": True}]
)
def test_bb_flip(options):
    assert_close(F.bb_flip(SHARES, **options), dali_says("bb_flip", 1, SHARES, **options)[0][0], 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"scaling": (0.3, 1.0), "aspect_ratio": (0.5, 2.0), "thresholds": (0.1, 0.3), "num_attempts": 5},
        {"scaling": (0.3, 0.9), "allow_no_crop": False, "threshold_type": "overlap", "thresholds": (0.6,)},
        {"crop_shape": (30, 20), "input_shape": (70, 40), "allow_no_crop": False, "bbox_prune_threshold": 0.4},
    ],
)
def test_random_bbox_crop_draws_as_dali_does(options):
    options = {"all_boxes_above_threshold": False, "bbox_layout": "xyXY", "output_bbox_indices": True, **options}
    ours = [F.random_bbox_crop(SHARES, seed=seed, **options) for seed in range(600)]
    reference = list(zip(*dali_says("random_bbox_crop", 600, SHARES, **options), strict=True))
    draws = []
    for results in (ours, reference):
        draws.append(np.array([[*anchor, *shape, len(kept)] for anchor, shape, kept, _ in results]).round(4))
        for anchor, shape, kept, indices in results:
            moved = (SHARES[indices] * np.tile(options.get("input_shape", (1, 1)), 2) - np.tile(anchor, 2)) / np.tile(
                shape, 2
            )
            assert_close(kept, np.float32(moved.clip(0, 1)), 1e-5)
    assert require("scipy.stats").ks_2samp(*draws).pvalue.min() > 1e-4


def test_random_bbox_crop_gives_up():
    options = {"thresholds": 0.99, "allow_no_crop": False, "scaling": (0.1, 0.2)}
    with pytest.warns(UserWarning, match="the best"):
        assert len(F.random_bbox_crop(SHARES, np.arange(3), total_num_attempts=9, **options)) == 4


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        *((name, "instances") for name in ("yolo", "detr_multiscale", "efficientdet", "segmentation")),
        ("ssd", "person_keypoints"),
    ],
)
def test_preview_draws_targets(tmp_path, recipe, name):
    folder, sheets = photos("coco/images")[0].parent, []
    for overlay in (_preview.with_targets, lambda picture, sample: picture):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_preview, "with_targets", overlay)
            options = ["--annotations", f"{folder.parent / name}.json", "--images", "2", "--draws", "2"]
            assert cli.main(["preview", str(folder), "--recipe", recipe, *options, "-o", f"{tmp_path}/sheet.png"]) == 0
        sheets.append(np.asarray(PIL.Image.open(tmp_path / "sheet.png")))
    differs = (sheets[0] != sheets[1]).any((0, 2))
    assert differs[:232].any() and differs[240:].any()
