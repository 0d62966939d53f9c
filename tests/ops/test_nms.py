"""NMS and the functions on boxes, against torchvision and DALI."""

import numpy as np
import pytest

from gpuvision import ops
from gpuvision._backends.cuda import _ops as _cuda_ops
from gpuvision.interop import convert
from gpuvision.interop._gpu import Queue

from ..support import assert_close, noise, require
from .cases import scattered, turned

torch, theirs = require("torch"), require("torchvision.ops")


def on(backend, function, *arguments, **options):
    def put(value):
        return backend.put(value) if isinstance(value, np.ndarray) else value

    result = function(*map(put, arguments), **{name: put(value) for name, value in options.items()})
    return tuple(map(backend.get, result)) if isinstance(result, tuple) else backend.get(result)


def oracle(name, *arguments):
    return getattr(theirs, name)(*(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments)).numpy()


def by_class(boxes, scores, labels, threshold):
    own = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    kept = np.concatenate([rows[oracle("nms", boxes[rows], scores[rows], threshold)] for rows in own])
    return kept[np.lexsort((kept, -scores[kept]))]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [0, 1, 33, 256, 700])
def test_nms(backend, count, dtype):
    boxes, scores = scattered(count, count, dtype)
    for threshold in (-0.1, 0.0, 0.05, 0.3, 0.5, 0.8, 1.0):
        assert_close(on(backend, ops.nms, boxes, scores, threshold), oracle("nms", boxes, scores, threshold))


def test_several_chunks_ties_and_exact_thresholds(backend, monkeypatch):
    monkeypatch.setattr(_cuda_ops, "NMS_CHUNK", 512)
    boxes, scores = scattered(1500)
    boxes, scores, labels = (boxes / 10).round(), (scores * 9 - 4).round(), noise(1500) % 3
    for threshold in (0.2, 1 / 3, 0.5, 0.6):
        assert_close(on(backend, ops.nms, boxes, scores, threshold), oracle("nms", boxes, scores, threshold))
    assert_close(on(backend, ops.batched_nms, boxes, scores, labels, 0.4), by_class(boxes, scores, labels, 0.4))


def test_more_than_a_real_chunk(backend):
    boxes, scores = scattered(4500, side=600)
    assert_close(on(backend, ops.nms, boxes, scores, 0.3), oracle("nms", boxes, scores, 0.3))


@pytest.mark.parametrize("seed", range(20))
def test_boxes_of_very_different_sizes(seed):
    """The CPU compares only boxes that are near enough, and must miss none."""
    generator = np.random.default_rng(seed)
    centres, sides = generator.normal(1000 * seed, 30, (2000, 2)), np.exp(generator.normal(2, [1.5, 0.1], (2000, 2)))
    boxes, scores = np.float32(np.c_[centres - sides, centres + sides]), noise(2000, dtype="float32", seed=seed)
    assert_close(ops.nms(boxes, scores, seed / 20 + 0.01), oracle("nms", boxes, scores, seed / 20 + 0.01))


@pytest.mark.parametrize(
    ("boxes", "labels", "dtype", "kept"),
    [
        *[([[0, 0, 5, 5]] * copies, 0, "float32", [0]) for copies in (3, 65, 1025)],
        ([[0, 0, 400, 400], [0, 0, 400, 390]], 0, "float16", [0]),
        ([[0, 0, 400, 400], [0, 0, 400, 390]], 0, "bfloat16", [0]),
        ([[990, 990, 1000, 1000], [0, 0, 2, 2], [0, 0, 2, 2]], 100_000, "float16", [0, 1]),
        ([[0, 0, 10, 10], [-11, -11, -1, -1]], [0, 1], "float32", [0, 1]),
        ([[0, 0, 10, 10]] * 2, [2**53, 2**53 + 1], "int64", [0, 1]),
        ([[1, 1, 1, 1]] * 2, 0, "float32", [0, 1]),
    ],
)
def test_pitfalls(backend, boxes, labels, dtype, kept):
    dtype = noise(1, dtype=dtype).dtype
    boxes, labels = np.array(boxes).astype(dtype), np.zeros(len(boxes), int) + labels
    assert on(backend, ops.batched_nms, boxes, np.ones(len(boxes), dtype), labels, 0.5).tolist() == kept


def test_400_000_copies():
    assert ops.nms(np.tile(np.float32([0, 0, 5, 5]), (400_000, 1)), np.ones(400_000, "f4"), 0.5).tolist() == [0]


def test_scratch_is_bounded_and_the_host_does_not_wait(machine, monkeypatch):
    monkeypatch.setattr(_cuda_ops, "NMS_CHUNK", 256)
    monkeypatch.setattr(_cuda_ops, "_MOST_MARK_BYTES", 2 * 256 * 32)
    boxes, scores = (convert(np.stack([each] * 3), "cupy") for each in scattered(2000))
    machine.memory_limit = machine.bytes_in_use() + 100_000  # All the pairs of one image would take 500,000.
    kept, _ = ops.nms_padded(boxes, scores, 0.5, 100)
    assert machine.host_waits == 0 and (kept.get() == oracle("nms", *scattered(2000), 0.5)[:100]).all()


def test_boxes_that_are_not_sound(backend):
    boxes, scores = scattered(300)
    for k, value in enumerate([np.nan, np.inf, -np.inf, 3e38, -1e30, 500] * 8):
        boxes[k, k // 6 % 4] = value
    scores[50], scores[51:53], scores[53] = np.nan, [0.0, -0.0], -np.inf
    for threshold in (0.0, 0.4):
        assert_close(on(backend, ops.nms, boxes, scores, threshold), oracle("nms", boxes, scores, threshold))
    assert len(on(backend, ops.soft_nms, boxes, scores)[0]) > 48
    assert set(on(backend, ops.nms_rotated, np.c_[boxes, boxes[::-1, 0]], scores, 0.4)) >= {0, 1, 2, 50}


@pytest.mark.parametrize("most", [0, 7, 400])
def test_nms_padded(backend, most):
    boxes, scores = map(np.stack, zip(*(scattered(300, seed) for seed in range(3)), strict=True))
    labels = noise(3, 300, dtype="int32") % 4
    scores[1] *= 0.2
    kept, counts = on(backend, ops.nms_padded, boxes, scores, 0.2, most, labels=labels, score_threshold=0.25)
    for k in range(3):
        expected = by_class(boxes[k], scores[k], labels[k], 0.2)
        expected = expected[scores[k, expected] > 0.25][:most].tolist()
        assert kept[k].tolist() == expected + [-1] * (most - len(expected)) and counts[k] == len(expected)
    kept, count = on(backend, ops.nms_padded, boxes[0, :0], scores[0, :0], 0.2, most)
    assert kept.tolist() == [-1] * most and count.shape == () and count == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rotated_iou(backend, dtype):
    first, second = turned(70, 0, dtype), turned(50, 1, dtype)
    expected = oracle("box_iou", np.float64(first), np.float64(second), "cxcywhr")
    assert (expected > 0.1).sum() > 100
    assert_close(on(backend, ops.box_iou_rotated, first, second), expected.astype(dtype), 1e-5)
    corners = [ops.box_convert(each, "cxcywhr", "xyxyxyxy") for each in (first, second)]
    assert_close(on(backend, ops.box_iou, *corners, "xyxyxyxy"), expected.astype(dtype), 1e-5)
    assert on(backend, ops.box_iou_rotated, first[:0], second).shape == (0, 50)


def test_rotated_boxes_whose_edges_coincide(backend):
    for angle in (0, 30, 90, 45.5):
        step = 4 * np.array([np.cos(np.radians(angle)), -np.sin(np.radians(angle))])
        others = [
            [0, 0, 4, 2, angle],
            [0, 0, 2, 4, angle + 90],
            [*step / 2, 4, 2, angle],
            [*step, 4, 2, angle],
            [0, 0, 0, 2, 9],
        ]
        ious = on(backend, ops.box_iou_rotated, np.float32(others[:1]), np.float32(others))
        assert_close(ious, np.float32([[1, 1, 1 / 3, 0, 0]]), 1e-6)


def test_nms_rotated(backend, monkeypatch):
    monkeypatch.setattr(_cuda_ops, "NMS_CHUNK", 256)
    boxes, scores, labels, kept = turned(400), noise(400, dtype="float32"), noise(400) % 2, []
    ious = oracle("box_iou", np.float64(boxes), np.float64(boxes), "cxcywhr") * (labels[:, None] == labels)
    for index in np.argsort(-scores):
        kept += [] if (ious[index, kept] > 0.3).any() else [index]
    assert on(backend, ops.nms_rotated, boxes, scores, 0.3, labels=labels).tolist() == kept


@pytest.mark.parametrize("method", ["gaussian", "linear"])
def test_soft_nms(backend, method):
    (boxes, scores), labels = scattered(300), noise(300) % 2
    ious, left, kept = oracle("box_iou", boxes, boxes) * (labels[:, None] == labels), scores.copy(), {}
    while left.max() > 0.1:
        kept[best := left.argmax()] = left.max()
        left *= np.exp(-(ious[best] ** 2) / 0.4) if method == "gaussian" else 1 - ious[best] * (ious[best] > 0.2)
        left[best] = 0
    indices, lowered = on(backend, ops.soft_nms, boxes, scores, 0.2, 0.4, 0.1, method, labels=labels)
    assert indices.tolist() == list(kept) and np.allclose(lowered, list(kept.values()), atol=1e-5)
    assert on(backend, ops.soft_nms, boxes[:0], scores[:0])[1].shape == (0,)


def test_soft_nms_is_tensorflows():
    boxes, scores = scattered(200)
    expected = require("tensorflow").image.non_max_suppression_with_scores(
        boxes, scores, 200, 1.0, 0.05, soft_nms_sigma=0.25
    )
    for result, wanted in zip(ops.soft_nms(boxes, scores, score_threshold=0.05), expected, strict=True):
        assert np.allclose(result, wanted, atol=1e-5)


@pytest.fixture(params=["numpy", "cupy", "torch", "jax", "tensorflow"])
def call(request):
    """Calls an op on this framework's arrays, and gives NumPy's."""
    to = request.param
    request.getfixturevalue("machine") if to == "cupy" else require(to)

    def run(name, *arguments, **options):
        given = [convert(value, to) if isinstance(value, np.ndarray) else value for value in arguments]
        results = getattr(ops, name)(*given, **{k: convert(v, to) if k == "counts" else v for k, v in options.items()})
        each = results if isinstance(results, tuple) else [results]
        assert all(type(result) is type(given[0]) for result in each)
        each = [convert(result, "numpy") for result in each]
        return each if isinstance(results, tuple) else each[0]

    return run


def test_box_functions(call):
    first, second = scattered(9)[0], scattered(14, 1)[0]
    masks = noise(5, 9, 11) > 245
    masks[2] = False
    upright, rotated = ("xyxy", "xywh", "cxcywh"), ("cxcywhr", "xywhr", "xyxyxyxy")
    cases = [
        *[
            (f"{kind}box_iou", a, b)
            for kind in ("", "generalized_", "distance_", "complete_")
            for a, b in (
                (first, second),
                (first[:0], second),
                (first.reshape(3, 3, 4), second[None]),
                (np.int32(first), np.int32(second)),
            )
        ],
        *[("box_iou", abs(first), abs(second), fmt) for fmt in upright],
        *[("box_area", first.astype(dtype), fmt) for fmt in upright for dtype in ("f4", "f2", "i2")],
        *[
            ("box_convert", first.astype(dtype), old, new)
            for old in upright
            for new in upright
            for dtype in ("f4", "i4")
        ],
        *[
            ("box_convert", oracle("box_convert", turned(9), "cxcywhr", old), old, new)
            for old in rotated
            for new in rotated
        ],
        ("box_convert", np.int32(turned(9)), "cxcywhr", "xywhr"),
        ("box_iou", turned(9), turned(4, 1), "xywhr"),
        ("box_iou", np.ones((1, 4), "f4"), np.ones((1, 4), "f4")),
        ("clip_boxes_to_image", first, (90, 150)),
        ("clip_boxes_to_image", np.int32(first), (90, 150)),
        ("remove_small_boxes", first, 20),
        *[("masks_to_boxes", each) for each in (masks, masks.view("u1") * 7, masks[:0])],
        ("nms", *scattered(99), 0.2),
        ("nms", *scattered(0), 0.2),
        ("batched_nms", *scattered(99), noise(99) % 3, 0.2),
    ]
    for name, *arguments in cases:
        with np.errstate(invalid="ignore"):
            result, expected = call(name, *arguments), oracle(name, *arguments)
        assert result.shape == expected.shape and result.dtype in (
            expected.dtype,
            np.int32 if expected.dtype == np.int64 else None,
        ), name
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    "options",
    [{}, {"offset": True, "criteria": 0.3, "scale": 300.0, "means": [0.1, 0, 0.2, 0], "stds": [0.1, 0.1, 0.2, 0.2]}],
)
def test_box_encoder_is_dalis(call, options):
    dali, anchors = require("nvidia.dali"), (scattered(600, side=100)[0] + 20) / 180
    anchors[7] = anchors[3]
    boxes = np.r_[(scattered(9, 1, side=100)[0] + 20) / 180, anchors[[3, 3]]]
    labels, expected = np.arange(1, 12, dtype=np.int32), []
    for count in (11, 4, 0):

        @dali.pipeline_def(batch_size=1, num_threads=1, device_id=None)
        def graph(count=count):
            given = [dali.fn.external_source([[each[:count]]], cycle=True) for each in (boxes, labels)]
            return tuple(dali.fn.box_encoder(*given, anchors=anchors.ravel().tolist(), **options))

        expected.append([np.array(column[0]) for column in graph().run()])
        for result, wanted in zip(
            call("box_encoder", boxes[:count], labels[:count], anchors, **options), expected[-1], strict=True
        ):
            assert_close(result, wanted, 1e-4)
    padded = call(
        "box_encoder", np.stack([boxes] * 3), np.stack([labels] * 3), anchors, counts=np.int32([11, 4, 0]), **options
    )
    for result, wanted in zip(padded, zip(*expected, strict=True), strict=True):
        assert_close(result, np.stack(wanted), 1e-4)
    assert (call("match_anchors", boxes, anchors, options.get("criteria", 0.5)) + 1 == expected[0][1]).all()


def test_decoding_undoes_encoding(call):
    boxes, anchors, statistics = scattered(9)[0], scattered(9, 1)[0], ((0.1, 0, 0.2, 0), (0.1, 0.1, 0.2, 0.2))
    assert_close(
        call("decode_boxes", call("encode_boxes", boxes, anchors, *statistics), anchors, *statistics), boxes, 1e-3
    )


def test_quantized_boxes():
    boxes, scores = map(torch.from_numpy, scattered(99, side=150))
    boxes, scores = (
        torch.quantize_per_tensor(boxes, 1, 20, torch.quint8),
        torch.quantize_per_tensor(scores, 0.004, 0, torch.quint8),
    )
    assert torch.equal(ops.nms(boxes, scores, 0.3), theirs.nms(boxes.dequantize(), scores.dequantize(), 0.3))


@pytest.mark.parametrize(
    ("name", "shapes", "rest", "words"),
    [
        ("nms", [(5, 4), (6,)], [0.5], r"scores has shape \(6,\).*boxes of shape \(5, 4\)"),
        ("nms", [(5, 5), (5,)], [0.5], r"boxes has shape \(5, 5\), but must be \(N, 4\)"),
        ("nms", [(4,), ()], [0.5], r"must be \(N, 4\)"),
        ("nms", [(5, 4), (5,)], [np.nan], "NaN"),
        ("batched_nms", [(5, 4), (5,), (4,)], [0.5], r"\(4,\).*\(5, 4\)"),
        ("nms_padded", [(2, 5, 4), (5,)], [0.5, 3], r"\(5,\).*\(2, 5, 4\)"),
        ("nms_padded", [(5, 4), (5,)], [0.5, -1], "max_output"),
        ("box_iou", [(2, 5, 4), (3, 5, 4)], [], r"\(3, 5, 4\).*\(2, 5, 4\)"),
        ("box_iou", [(5, 4), (5, 4)], ["ltrb"], "one of xyxy"),
        ("box_iou_rotated", [(5, 5), (5, 4)], [], r"\(5, 4\).*\(5, 5\)"),
        ("encode_boxes", [(5, 4), (6, 4)], [], r"\(6, 4\).*\(5, 4\)"),
    ],
)
def test_bad_input(name, shapes, rest, words):
    with pytest.raises(ValueError, match=words):
        getattr(ops, name)(*map(np.zeros, shapes), *rest)


def test_mixed_frameworks_and_devices(machine):
    boxes, scores = scattered(5)
    with pytest.raises(TypeError, match="both torch and numpy"):
        ops.nms(torch.from_numpy(boxes), scores, 0.5)
    with pytest.raises(TypeError, match="got list"):
        ops.nms(boxes.tolist(), scores, 0.5)
    with require("tests.emulator.cupy_double").Device(1):
        elsewhere = convert(scores, "cupy")
    with pytest.raises(ValueError, match="cuda:0 and cuda:1"):
        ops.nms(convert(boxes, "cupy"), elsewhere, 0.5)


@pytest.mark.parametrize(("count", "least"), [(100, None), (1025, None), (3100, None), (3100, 0.2), (3100, 0.9)])
def test_ranking_across_runs_with_many_ties(backend, count, least):
    scores = (noise(2, count, dtype="float32") * 50).round() / 50
    boxes = np.zeros((2, count, 4), "float32")  # They overlap nothing, so all are kept.
    kept, totals = on(backend, ops.nms_padded, boxes, scores, 0.5, count, score_threshold=least)
    for own, indices, total in zip(scores, kept, totals, strict=True):
        expected = [k for k in np.argsort(-own, kind="stable") if least is None or own[k] > np.float32(least)]
        assert indices.tolist() == expected + [-1] * (count - total)


def test_1000_boxes_take_one_allocation_and_fill_a_card(machine, monkeypatch):
    blocks, launch, sizes, allocate = {}, Queue.launch, [], machine.allocate
    boxes, scores = (convert(array, "cupy") for array in scattered(1000))
    monkeypatch.setattr(Queue, "launch", lambda *a: blocks.update({a[1].name: a[2]}) or launch(*a))
    monkeypatch.setattr(machine, "allocate", lambda size, stream: sizes.append(size) or allocate(size, stream))
    ops.nms(boxes, scores, 0.5)
    assert blocks == {"nms_rank": 125, "nms_mark": 128, "nms_scan": 1}
    assert len(sizes) == 3  # the two results, and the scratch
