"""Each op on boxes, keypoints, masks and clips, against torchvision."""

import inspect
import pickle

import numpy as np
import pytest

from gpuvision import tv_tensors
from gpuvision.interop import convert
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, noise, require, run_python

torch, theirs, their_types = map(require, ["torch", "torchvision.transforms.v2", "torchvision.tv_tensors"])

SIZE = (40, 62)
UPRIGHT, ROTATED = ["XYXY", "XYWH", "CXCYWH"], ["XYWHR", "CXCYWHR", "XYXYXYXY"]
CORNERS = [[0, 0], [61, 0], [61, 39], [0, 39]]
FIELD = torch.from_numpy(np.fromfunction(lambda _, y, x, k: np.sin(x / 9 + k + y / 7) / 15, (1, *SIZE, 2), dtype="f4"))
MOVES = [
    ("horizontal_flip", {}),
    ("vertical_flip", {}),
    ("crop", {"top": 5, "left": 9, "height": 21, "width": 30}),
    ("crop", {"top": -5, "left": 40, "height": 60, "width": 30}),
    ("center_crop", {"output_size": (21, 30)}),
    ("center_crop", {"output_size": (50, 70)}),
    ("pad", {"padding": [1, 2, 3, 4]}),
    ("pad", {"padding": [-9, 2, 3, -7]}),
    ("resize", {"size": [25, 90]}),
    ("resize", {"size": 30, "max_size": 40}),
    ("resized_crop", {"top": 5, "left": 9, "height": 21, "width": 30, "size": [33, 17]}),
    ("affine", {"angle": 21.0, "translate": [3, -4], "scale": 1.2, "shear": [8.0, -5.0]}),
    ("affine", {"angle": -70.0, "translate": [0, 0], "scale": 0.7, "shear": [0.0, 0.0], "center": [9.0, 20.0]}),
    ("rotate", {"angle": 33.0}),
    ("rotate", {"angle": 90.0, "expand": True}),
    ("perspective", {"startpoints": CORNERS, "endpoints": [[4, 3], [55, 6], [59, 33], [1, 38]]}),
    ("elastic", {"displacement": FIELD}),
]
each_move = pytest.mark.parametrize(("name", "arguments"), MOVES, ids=[f"{m[0]}-{k}" for k, m in enumerate(MOVES)])


def made_boxes(format, dtype=torch.float32, mode="soft", count=40, spread=0):
    generator = np.random.default_rng(1)
    centres = generator.uniform(12 - spread, np.subtract(SIZE[::-1], 12 - spread), (count, 2))
    rows = np.c_[centres, generator.uniform(2, 16, (count, 2)), generator.uniform(-180, 180, count)]
    rows[:, 4] += 2 * (abs((rows[:, 4] + 45) % 90 - 45) < 1)  # A nearly upright one has a test of its own.
    own = "CXCYWH" if format in UPRIGHT else "CXCYWHR"
    boxes = their_types.BoundingBoxes(rows[:, : len(own) - 2], format=own, canvas_size=SIZE, clamping_mode=mode)
    boxes = theirs.functional.convert_bounding_box_format(boxes, new_format=format)
    return their_types.wrap(boxes.to(dtype), like=boxes)


def made_points(dtype=torch.float32):
    return their_types.KeyPoints(
        torch.from_numpy(noise(5, 7, 2, dtype="float64") * (61, 39)).to(dtype), canvas_size=SIZE
    )


def as_corners(boxes):
    """Rotated boxes with an area, whichever corner they start from."""
    wide = their_types.wrap(boxes.double(), like=boxes)
    corners = theirs.functional.convert_bounding_box_format(wide, new_format="XYXYXYXY").numpy().reshape(-1, 4, 2)
    return np.sort(corners, 1) * (np.ptp(corners, axis=1).min(1) > 1e-2)[:, None, None]


def assert_same_targets(result, expected, tolerance=1e-3):
    assert type(result) is type(expected) and tuple(result.canvas_size) == tuple(expected.canvas_size)
    for name in ("format", "clamping_mode"):
        assert getattr(result, name, None) == getattr(expected, name, None)
    if getattr(result, "format", None) and result.format.name in ROTATED:
        assert_close(as_corners(result), as_corners(expected), tolerance)
    else:
        assert_close(result.numpy(), expected.numpy(), tolerance)


@each_move
@pytest.mark.parametrize("format", UPRIGHT + ROTATED)
@pytest.mark.parametrize("mode", ["soft", "hard", None])
def test_boxes(name, arguments, format, mode):
    boxes = made_boxes(format, torch.float64 if format in ROTATED and name != "elastic" else torch.float32, mode)
    before = boxes.clone()
    assert_same_targets(getattr(F, name)(boxes, **arguments), getattr(theirs.functional, name)(boxes, **arguments))
    assert torch.equal(boxes, before)


@each_move
@pytest.mark.parametrize("format", UPRIGHT)
def test_integer_boxes(name, arguments, format):
    boxes, is_warp = made_boxes(format, torch.int64), name in ("affine", "rotate", "perspective", "elastic")
    expected = getattr(theirs.functional, name)(boxes, **arguments)
    # A warp's result is truncated, so 1e-3 px beside a whole number is one step.
    assert_same_targets(getattr(F, name)(boxes, **arguments), expected, int(is_warp))


@each_move
def test_keypoints(name, arguments):
    points = made_points()
    assert_same_targets(getattr(F, name)(points, **arguments), getattr(theirs.functional, name)(points, **arguments))


@each_move
@pytest.mark.parametrize(("dtype", "lead"), [("uint8", (3,)), ("int64", ()), ("bool", (2, 2)), ("int16", (0,))])
def test_masks(backend, name, arguments, dtype, lead):
    values = noise(*lead, *SIZE, dtype=dtype)
    ours = {key: backend.put(value.numpy()) if key == "displacement" else value for key, value in arguments.items()}
    result = getattr(F, name)(tv_tensors.Mask(backend.put(values)), **ours)
    assert isinstance(result, tv_tensors.Mask)
    # torchvision warps in float32, which would lose wide values; so ask it only where each pixel comes from.
    places = their_types.Mask(torch.arange(1, 1 + np.prod(SIZE), dtype=torch.int32).reshape(SIZE))
    places = getattr(theirs.functional, name)(places, **arguments).numpy()
    expected = np.insert(values.reshape(*lead, np.prod(SIZE)), 0, 0, -1)[..., places]
    found = backend.get(result.data)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert (found != expected).sum() <= (
        2e-3 * found.size if name in ("affine", "rotate", "perspective", "elastic") else 0
    )


@each_move
def test_the_suffixed_functionals(name, arguments):
    mask = their_types.Mask(torch.from_numpy(noise(2, *SIZE)))
    for suffix, leaf in (("bounding_boxes", made_boxes("XYWH")), ("keypoints", made_points()), ("mask", mask)):
        ours, reference = (getattr(module, f"{name}_{suffix}") for module in (F, theirs.functional))
        known = {key: value for key, value in vars(leaf).items() if key in inspect.signature(reference).parameters}
        result, expected = (f(leaf.as_subclass(torch.Tensor), **known, **arguments) for f in (ours, reference))
        if isinstance(expected, tuple):
            assert tuple(result[1]) == tuple(expected[1])
            result, expected = result[0], expected[0]
        assert type(result) is torch.Tensor and result.shape == expected.shape
        assert (abs(result.double() - expected.double()) > 1e-3).double().mean() <= (2e-3 if suffix == "mask" else 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_formats(dtype):
    for group in (UPRIGHT, ROTATED if dtype.is_floating_point else []):
        for old in group:
            for new in group:
                boxes = made_boxes(old, dtype)
                result, expected = (module.ConvertBoundingBoxFormat(new)(boxes) for module in (v2, theirs))
                assert result.format == expected.format
                assert_close(result.numpy(), expected.numpy(), 1e-3)
    with pytest.raises(ValueError, match="one is rotated"):
        F.convert_bounding_box_format(made_boxes("XYXY"), new_format="XYWHR")


@pytest.mark.parametrize("format", UPRIGHT + ROTATED)
@pytest.mark.parametrize("mode", ["soft", "hard", None])
def test_clamping(format, mode):
    boxes = made_boxes(format, torch.float64, count=200, spread=14)
    results = [m.Compose([m.SetClampingMode(mode), m.ClampBoundingBoxes()])(boxes) for m in (v2, theirs)]
    assert_same_targets(*results)
    assert boxes.clamping_mode == "soft"


def test_a_nearly_upright_box_is_clamped_and_not_lost():
    """torchvision makes a point of this one."""
    corners = np.array([[20.436, 25.67, 20.55, 15.46, 34.305, 15.614, 34.191, 25.824]])
    clamped = F.clamp_bounding_boxes(tv_tensors.BoundingBoxes(corners, format="XYXYXYXY", canvas_size=(21, 30)))
    assert_close(clamped.data, corners.clip(0, [30, 21] * 4), 0.15)


def test_a_warp_keeps_wide_ids_and_fills(backend):
    for dtype, value, fill in (("int64", 2**60 + 1, -100), ("int32", -(2**24) - 1, 2**30 + 1)):
        mask = tv_tensors.Mask(backend.put(np.full((2, 9, 9), value, dtype)))
        chain = v2.Compose([v2.Pad(1, fill), v2.RandomRotation((30, 30), fill=fill), v2.RandomHorizontalFlip(1)])
        assert set(backend.get(chain(mask).data).ravel().tolist()) == {value, fill}


def test_sanitizing():
    boxes, points = made_boxes("XYWH", spread=14), made_points()
    points[::2, 3] += 70
    masks, labels = their_types.Mask(torch.from_numpy(noise(40, *SIZE))), torch.arange(40)
    sample = torch.zeros(3, *SIZE), {"boxes": boxes, "masks": masks, "Labels": labels, "area": labels * 2}
    for arguments in ((), (5, 60), (1, 1, lambda given: (given[1]["Labels"], given[1]["area"])), (1, 1, None)):
        result, expected = (module.SanitizeBoundingBoxes(*arguments)(sample)[1] for module in (v2, theirs))
        assert 0 < len(result["boxes"]) < 40
        assert all(
            type(result[key]) is type(value) and torch.equal(result[key], value) for key, value in expected.items()
        )
    for name in ("SanitizeKeyPoints", "ClampKeyPoints"):
        assert_same_targets(*(getattr(module, name)()({"points": points})["points"] for module in (v2, theirs)))
    for name, leaf in (("sanitize_bounding_boxes", boxes), ("sanitize_keypoints", points)):
        assert all(map(torch.equal, getattr(F, name)(leaf), getattr(theirs.functional, name)(leaf)))


def test_a_clip_shares_one_draw_and_can_be_subsampled(backend):
    frame = noise(*SIZE, 3)
    chain = v2.Compose([v2.RandomResizedCrop(20), v2.ColorJitter(0.5, 0.5), v2.RandomRotation(40)])
    clips = backend.get(chain.batch([tv_tensors.Video(backend.put(np.stack([frame] * 3)))] * 2, seed=0).data)
    assert (clips == clips[:, :1]).all() and (clips[0] != clips[1]).any()
    for frames, kept in [(7, 3), (1, 2), (4, 9), (31, 11), (10, 1)]:
        clip = noise(2, frames, 4, 5, 3)
        expected = theirs.functional.uniform_temporal_subsample(torch.from_numpy(clip), kept).numpy()
        assert_close(backend.get(v2.UniformTemporalSubsample(kept)(tv_tensors.Video(backend.put(clip))).data), expected)


def leaves_over(to):
    boxes = tv_tensors.BoundingBoxes(convert(np.float32([[0, 0, 2, 2]]), to), format="xyxy", canvas_size=(6, 10))
    points = tv_tensors.KeyPoints(convert(np.float32([[0, 3]]), to), canvas_size=(6, 10))
    return boxes, points, tv_tensors.Mask(convert(np.arange(60, dtype="u1").reshape(6, 10), to))


@pytest.mark.parametrize("to", ["numpy", "torch", "jax", "tensorflow"])
def test_every_framework_and_pickling(to):
    require(to)
    given = pickle.loads(pickle.dumps(leaves_over(to)))
    results = v2.RandomHorizontalFlip(1)({"a": [given[0]], "b": given[1:]})
    boxes, points, mask = *results["a"], *results["b"]
    assert np.asarray(boxes).tolist() == [[8, 0, 10, 2]] and np.asarray(points).tolist() == [[9, 3]]
    assert np.asarray(mask)[0, 0] == 9 and boxes.canvas_size == (6, 10)
    for result, leaf in zip((boxes, points, mask), given, strict=True):
        assert type(result) is type(leaf) and type(result.data) is type(leaf.data)
    wrapped = tv_tensors.wrap(boxes.data, like=boxes, format="XYWH")
    assert isinstance(wrapped, tv_tensors.BoundingBoxes) and wrapped.format == tv_tensors.BoundingBoxFormat.XYWH
    assert isinstance(boxes, their_types.BoundingBoxes) == (to == "torch")


def test_targets_on_a_gpu_stay_there(machine):
    boxes, points, mask = (convert(leaf.data, "numpy") for leaf in v2.RandomHorizontalFlip(1)(leaves_over("cupy")))
    assert boxes.tolist() == [[8, 0, 10, 2]] and points.tolist() == [[9, 3]] and mask[0, 0] == 9


def test_without_torchvision():
    run_python("""
        import pickle, sys, torch
        sys.modules["torchvision"] = None
        from gpuvision import tv_tensors
        from gpuvision.transforms import v2
        boxes = tv_tensors.BoundingBoxes([0, 0, 2, 2], format="XYXY", canvas_size=(6, 10))
        boxes = pickle.loads(pickle.dumps(v2.RandomHorizontalFlip(1)(boxes).clone()))
        assert isinstance(boxes, torch.Tensor) and boxes.tolist() == [[8, 0, 10, 2]] and boxes.canvas_size == (6, 10)
    """)


def test_masks_take_nearest_exact_when_asked():
    mask = tv_tensors.Mask(np.arange(6)[None])
    assert F.resize(mask, (1, 2)).data.tolist() == [[0, 3]]
    assert v2.Resize((1, 2), "nearest-exact")(mask).data.tolist() == [[1, 4]]


def test_a_keypoint_depends_on_the_order_of_flip_and_resize():
    point, flip, resize = leaves_over("numpy")[1], v2.RandomHorizontalFlip(1), v2.Resize((12, 20))
    assert [v2.Compose(steps)(point).data[0, 0] for steps in ([flip, resize], [resize, flip])] == [18, 19]


def test_after_an_expanding_rotation_all_leaves_have_one_size():
    for size in [(10, 20), (7, 7), (33, 18)]:
        for angle in range(-90, 91, 15):
            boxes = tv_tensors.BoundingBoxes(np.float32([[0, 0, *size[::-1]]]), format="XYXY", canvas_size=size)
            image, boxes = v2.RandomRotation((angle, angle), expand=True)(noise(*size, 3), boxes)
            assert boxes.canvas_size == image.shape[:2]
            assert_close(boxes.data[0], np.float32([0, 0, *image.shape[1::-1]]), 1.5)


def test_a_semantic_mask_is_not_taken_for_instances():
    boxes = tv_tensors.BoundingBoxes(np.float32([[0, 0, 2, 2], [1, 1, 1, 1]]), format="XYXY", canvas_size=(2, 8))
    boxes, mask = v2.SanitizeBoundingBoxes(labels_getter=None)(boxes, tv_tensors.Mask(noise(2, 8)))
    assert boxes.shape == (1, 4) and mask.shape == (2, 8)


def test_a_box_a_fraction_outside_is_kept_once_clamped():
    boxes = tv_tensors.BoundingBoxes(np.float32([[-0.02, 0, 10.03, 5]]), format="XYXY", canvas_size=(10, 10))
    chain = v2.Compose([v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes(labels_getter=None)])
    assert chain(boxes).data.tolist() == [[0, 0, 10, 5]]


def test_fill_by_type(backend):
    fill = {tv_tensors.Image: (1, 2, 3), tv_tensors.Mask: 255}
    sample = tv_tensors.Image(backend.put(noise(9, 9, 3))), tv_tensors.Mask(backend.put(noise(9, 9, dtype="int64")))
    for step in (v2.Pad(2, fill), v2.RandomRotation((45, 45), fill=fill), v2.RandomCrop(13, 2, fill=fill)):
        image, mask = (backend.get(leaf.data) for leaf in step(sample))
        assert image[0, 0].tolist() == [1, 2, 3] and mask[0, 0] == 255


def test_a_flip_swaps_left_and_right_keypoints():
    points = tv_tensors.KeyPoints(np.float32([[[5, 0], [1, 1], [8, 2]]]), canvas_size=(6, 10))
    flip = v2.RandomHorizontalFlip(1, flip_index=[0, 2, 1], visibility_getter=lambda sample: sample["seen"])
    result = flip({"points": points, "seen": np.array([[2, 1, 0]]), "image": tv_tensors.Image(noise(6, 10, 3))})
    assert result["points"].data.tolist() == [[[4, 0], [1, 2], [8, 1]]] and result["seen"].tolist() == [[2, 0, 1]]


def test_normalized_boxes():
    boxes = leaves_over("numpy")[0]
    shares = v2.NormalizeBoundingBoxes("CXCYWH")(boxes)
    assert_close(shares, np.float32([[0.1, 1 / 6, 0.2, 1 / 3]]), 1e-6)
    assert_close(F.denormalize_bounding_boxes(shares, "CXCYWH", (6, 10)).data, np.float32([[1, 1, 2, 2]]), 1e-6)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: tv_tensors.BoundingBoxes(np.zeros((2, 5)), format="XYXY", canvas_size=(6, 10)), r"\(N, 4\)"),
        (lambda: tv_tensors.BoundingBoxes(np.zeros((2, 4)), format="LTRB", canvas_size=(6, 10)), "use one of"),
        (lambda: tv_tensors.BoundingBoxes(np.zeros((2, 5), int), format="XYWHR", canvas_size=(6, 10)), "floats"),
        (lambda: tv_tensors.BoundingBoxes(np.zeros((2, 4)), format="XYXY", canvas_size=6), "canvas_size"),
        (lambda: tv_tensors.KeyPoints(np.zeros((2, 3)), canvas_size=(6, 10)), "visibility"),
        (lambda: F.pad(leaves_over("numpy")[0], 1, padding_mode="edge"), "use 'constant'"),
        (lambda: F.clamp_bounding_boxes(np.zeros((1, 4))), "bare array"),
    ],
)
def test_bad_targets(build, words):
    with pytest.raises(ValueError, match=words):
        build()
