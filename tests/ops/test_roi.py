"""The kernels of the RoI ops and of deformable convolution, forward and backward, against torchvision."""

import mmap
from functools import partial

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import ops
from gpuvision.interop._framework import framework_of
from gpuvision.ops import _deform, _primitive

from ..conftest import BACKENDS
from ..emulator import cupy_double, emulated_gpu
from ..emulator.machine import History
from ..support import Backend, assert_close, assert_same_bits, noise, require
from .cases import POOLS, SPACING, deform_arrays, oracle, random_calls, rois, with_gradients

torch, theirs = require("torch"), require("torchvision.ops")


def laid(array, layout):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if layout == "HWC" else array


def planar(array, layout):
    return np.moveaxis(array, -1, 1) if layout == "HWC" else array


@pytest.mark.parametrize(("name", "options"), POOLS)
@pytest.mark.parametrize(
    ("dtype", "layout", "channels", "bins", "deterministic"),
    [("float32", "CHW", 40, (5, 4), False), ("float32", "HWC", 66, (2, 3), False), ("float64", "CHW", 6, (3, 2), True)],
)
def test_pooling(backend, name, options, dtype, layout, channels, bins, deterministic):
    features, tolerance = noise(2, channels, 17, 21, dtype=dtype) - 0.7, 1e-4 if dtype == "float32" else 1e-11
    # torchvision's gradient of ps_roi_pool is not that of its own result at the far edges.
    boxes = rois(dtype=dtype, high=30 if name == "ps_roi_pool" else 50)
    ours = {**options, "layout": layout, "deterministic": deterministic}
    result, given, (gradient,) = with_gradients(
        backend, lambda x, b: getattr(ops, name)(x, b, bins, 0.5, **ours), [laid(features, layout), boxes]
    )
    expected, (wanted,) = oracle(
        lambda x: getattr(theirs, name)(x, torch.tensor(boxes), bins, 0.5, **options), [features], planar(given, layout)
    )
    assert_close(planar(result, layout), expected, tolerance)
    assert_close(planar(gradient, layout), wanted, tolerance)


@pytest.mark.parametrize(("name", "options"), POOLS)
def test_strides_lists_halves_and_boxes_off_the_map(backend, name, options):
    features, boxes = (
        noise(2, 8, 30, 20, dtype="float16")[:, ::2, ::-1].transpose(0, 1, 3, 2),
        rois(30, low=-60, high=90).round() / 2,
    )
    lists = [boxes[:9, 1:], boxes[9:, 1:]]
    expected = getattr(theirs, name)(torch.tensor(np.float32(features)), list(map(torch.tensor, lists)), 2, **options)
    result = backend.get(getattr(ops, name)(backend.put(features), list(map(backend.put, lists)), 2, **options))
    assert_close(result, expected.nan_to_num().half().numpy(), 1e-3)


@pytest.mark.parametrize(("name", "options"), POOLS)
@pytest.mark.parametrize("deterministic", [False, True])
def test_boxes_that_are_not_sound(backend, name, options, deterministic):
    features = np.ones((3, 4, 9, 9), "f4")
    void = [[index, 1, 1, 5, 5] for index in (1, -1, np.nan, np.inf, 1e20)]
    void += [[0, *np.roll([value, 1, 5, 5], k)] for value in (np.nan, np.inf, -np.inf, 3e38) for k in range(4)]
    odd = [[0, 7, 7, 1, 1], [0, -1e9, -1e9, 1e9, 1e9], [0, 1e25, 0, 2e25, 5], [0, -1e29, 2, 4, 1e12], [0, 3, 3, 3, 3]]

    def pool(features, boxes):
        return getattr(ops, name)(features[1:2], boxes, 2, deterministic=deterministic, **options)

    result, _, (gradient,) = with_gradients(backend, pool, [features, np.float32(void)])
    assert not result.any() and not gradient.any()
    result, _, (gradient,) = with_gradients(backend, pool, [features, np.float32(odd)])
    assert ((result >= 0) & (result <= 1.0001)).all() and np.isfinite(gradient).all()
    result, _, (gradient,) = with_gradients(backend, pool, [features, np.zeros((0, 5), "f4")])
    assert result.shape[::2] == (0, 2) and gradient.shape == (1, 4, 9, 9) and not gradient.any()
    assert not with_gradients(backend, pool, [features[:, :, :0], np.float32(odd)])[0].any()


def test_a_box_much_larger_than_the_map(backend):
    features, boxes = noise(1, 2, 6, 7, dtype="float64"), np.float64([[0, -300, -200, 150, 170.5]])
    expected = theirs.roi_align(torch.tensor(features), torch.tensor(boxes), 3).numpy()
    assert expected.any()
    assert_close(backend.get(ops.roi_align(backend.put(features), backend.put(boxes), 3)), expected, 1e-14)


@pytest.mark.parametrize("deterministic", [False, True])
def test_multiscale(backend, deterministic):
    maps = [noise(2, 3, 64 >> level, 96 >> level, dtype="float32", seed=level) for level in range(4)]
    lists = [
        np.r_[rois(9, low=0, high=high)[:, 1:], np.float32([[0, 0, 56, 56], [0, 0, 28, 28]])] for high in (250, 60)
    ]
    sizes, canonical = [(256, 300), (200, 384)], {"canonical_scale": 56}

    def ours(*arrays):
        return ops.multiscale_roi_align(
            arrays[:4], arrays[4:], 3, None, 2, image_shapes=sizes, deterministic=deterministic, **canonical
        )

    result, given, gradients = with_gradients(backend, ours, maps + lists)
    pooler = theirs.MultiScaleRoIAlign(list("abcd"), 3, 2, **canonical)
    expected, wanted = oracle(
        lambda *x: pooler(dict(zip("abcd", x, strict=True)), list(map(torch.tensor, lists)), sizes), maps, given
    )
    for found, reference in zip([result, *gradients], [expected, *wanted], strict=True):
        assert reference.any()
        assert_close(found, reference, 1e-4)
    assert not backend.machine or backend.machine.launches.count("roi_forward") == 1


def test_the_deterministic_gradient_has_the_same_bits_and_no_scratch():
    arrays = [noise(1, 4, 16, 16, dtype="float32"), rois(512, low=0, high=16) * np.float32([0, 1, 1, 1, 1])]

    def gradient(backend, deterministic):
        return with_gradients(backend, lambda x, b: ops.roi_align(x, b, 2, deterministic=deterministic), arrays)[2][0]

    found = {}
    for reverse in (False, True):
        with emulated_gpu(reverse) as machine:
            machine.memory_limit = 2 * (arrays[0].nbytes + 512 * 4 * 4 * 4) + arrays[1].nbytes
            found |= {(reverse, mode): gradient(Backend("emulated", machine), mode) for mode in (False, True)}
    assert_same_bits(found[False, True], found[True, True])
    assert (found[False, False] != found[True, False]).any()
    arrays[0], on_cpu = noise(1, 100, 16, 16, dtype="float32"), []
    for threads in (1, 3):
        gv.set_num_threads(threads)
        on_cpu.append(gradient(Backend("cpu"), False))
    assert_same_bits(*on_cpu)


@pytest.mark.parametrize("backend", ["cpu", "emulated"], indirect=True)
def test_indices_beyond_32_bits(backend):
    """Only the pages that are touched exist."""
    shape = (3, 4, 2**14, 2**14)
    memory = mmap.mmap(-1, 4 * int(np.prod(shape)), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000)  # MAP_NORESERVE
    features = np.frombuffer(memory, np.float32).reshape(shape)
    features[2, :, -9:, -9:] = np.arange(1, 5)[:, None, None]
    if backend.machine:
        address = features.ctypes.data
        backend.machine.blocks[address] = History(address, features.nbytes, None)
        pointer = cupy_double.MemoryPointer(cupy_double.UnownedMemory(address, 0, memory, 0), 0)
        features = cupy_double.ndarray(shape, np.float32, pointer)
    boxes = backend.put(np.float32([[2, *[2**14 - 7] * 2, *[2**14 - 3] * 2]]))
    for name, options in POOLS:
        result = backend.get(getattr(ops, name)(features, boxes, 2, **options))
        assert np.allclose(result.reshape(4, -1), np.arange(1, 5)[:, None])


@pytest.mark.parametrize(
    ("dtype", "layout", "channels", "groups", "offset_groups", "masked"),
    [
        ("float32", "CHW", 8, 2, 4, True),
        ("float32", "HWC", 72, 3, 2, True),
        ("float64", "CHW", 6, 6, 1, False),
        ("float64", "HWC", 5, 1, 1, False),
    ],
)
@pytest.mark.parametrize("whole_offsets", [False, True])
def test_deform_conv2d(backend, monkeypatch, dtype, layout, channels, groups, offset_groups, masked, whole_offsets):
    for name in ("CPU_CHUNK_BYTES", "GPU_CHUNK_BYTES"):
        monkeypatch.setattr(_deform, name, channels * 6 * 4 * 37)
    arrays = deform_arrays(dtype, channels, groups, offset_groups)[: 3 + masked]
    arrays[1] = arrays[1].round() if whole_offsets else arrays[1]

    def convolve(module, **options):
        return lambda x, offset, weight, mask=None: module.deform_conv2d(
            x, offset, weight, mask=mask, **SPACING, **options
        )

    given = [array if k == 2 else laid(array, layout) for k, array in enumerate(arrays)]
    result, of_result, gradients = with_gradients(
        backend, convolve(ops, layout=layout, deterministic=whole_offsets), given
    )
    expected, wanted = oracle(convolve(theirs), arrays, planar(of_result, layout))
    for k, (found, reference) in enumerate(zip([result, *gradients], [expected, *wanted], strict=True)):
        assert_close(found if k == 3 else planar(found, layout), reference, 1e-4 if dtype == "float32" else 1e-11)


def test_deform_conv2d_of_nothing_and_of_offsets_that_are_not_finite(backend):
    images, offset, weight, _ = deform_arrays("float32")
    offset[...] = np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, -2e9]), offset.shape)
    for count in (2, 0):
        result, _, gradients = with_gradients(
            backend, lambda *x: ops.deform_conv2d(*x, **SPACING), [images[:count], offset[:count], weight]
        )
        assert result.shape == (count, 6, 5, 9) and not any(each.any() for each in (result, *gradients))


def test_columns_are_built_in_bounded_chunks(machine, monkeypatch):
    monkeypatch.setattr(_deform, "GPU_CHUNK_BYTES", 20_000)
    images, offset, weight = (
        gv.interop.convert(np.ones(s, "f4"), "cupy") for s in [(1, 32, 20, 20), (1, 50, 16, 16), (1, 32, 5, 5)]
    )
    machine.memory_limit = machine.bytes_in_use() + 100_000  # All the columns would take 819,200.
    assert ops.deform_conv2d(images, offset, weight).get()[0, 0, 0, 0] == 800


@pytest.mark.parametrize(
    ("name", "shapes", "rest", "words"),
    [
        ("roi_align", [(1, 4, 5, 5), (3, 4)], [2], r"boxes has shape \(3, 4\).*input of shape \(1, 4, 5, 5\)"),
        ("roi_align", [(4, 5, 5), (3, 5)], [2], r"must be \(N, C, H, W\)"),
        ("roi_align", [(1, 4, 5, 5), (3, 5)], [0], "output_size"),
        ("roi_align", [(1, 4, 5, 5), (3, 5)], [2, np.nan], "scale must be positive"),
        ("roi_align", [(1, 4, 5, 5), (3, 5)], [2, 1, 10**9], "sampling_ratio"),
        ("roi_pool", [(1, 4, 5, 5)], [[np.zeros((1, 4))] * 2, 2], "2 lists of boxes"),
        ("ps_roi_pool", [(1, 5, 5, 5), (3, 5)], [2], "multiple of 4"),
        (
            "deform_conv2d",
            [(1, 4, 5, 5), (1, 18, 5, 5), (2, 4, 3, 3)],
            [],
            r"\(1, 18, 5, 5\), but must be \(1, 18, 3, 3\)",
        ),
        ("deform_conv2d", [(1, 4, 5, 5), (1, 9, 3, 3), (2, 4, 3, 3)], [], "18 channels"),
        ("deform_conv2d", [(1, 4, 5, 5), (1, 18, 3, 3), (2, 3, 3, 3)], [], r"\(2, 3, 3, 3\).*\(1, 4, 5, 5\)"),
        ("deform_conv2d", [(1, 4, 5, 5), (1, 18, 3, 3), (2, 4, 3, 3), (3,)], [], r"bias has shape \(3,\)"),
        ("deform_conv2d", [(1, 4, 2, 2), (1, 18, 3, 3), (2, 4, 3, 3)], [], "pad more"),
    ],
)
def test_bad_input(name, shapes, rest, words):
    with pytest.raises(ValueError, match=words):
        getattr(ops, name)(*map(np.zeros, shapes), *rest)


@pytest.mark.parametrize("backend", BACKENDS[1:], indirect=True)
def test_random_calls_agree_with_the_cpu(backend):
    for found, expected in zip(random_calls(backend, 0, 12), random_calls(Backend("cpu"), 0, 12), strict=True):
        assert_close(found, expected, 1e-3)


@pytest.mark.skipif("gpu" not in BACKENDS, reason="it needs 9 GB on a GPU")
@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
def test_more_than_2_to_the_31_outputs(backend):
    boxes = backend.put(np.tile(np.float32([0, 0, 0, 3, 3]), (172_000, 1)))
    assert np.allclose(backend.get(ops.roi_align(backend.put(np.ones((1, 256, 4, 4), "f4")), boxes, 7)[-1]), 1)


@pytest.mark.parametrize(("name", "options"), [POOLS[0], POOLS[4], POOLS[6]])
def test_maps_with_their_channels_last_pool_into_planes(backend, name, options):
    bins = (2, 2) if name.startswith("ps") else (6, 7)
    features, boxes = noise(2, 9, 11, 140, dtype="float32"), rois(3, high=12, low=-2)
    result = getattr(ops, name)(backend.put(features).transpose(0, 3, 1, 2), backend.put(boxes), bins, **options)
    expected = getattr(theirs, name)(torch.tensor(features).permute(0, 3, 1, 2), torch.tensor(boxes), bins, **options)
    assert_close(backend.get(result), expected.numpy(), 1e-4)
    assert backend.machine is None or backend.machine.launches == ["roi_forward" + "_turned" * (name != "roi_pool")]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_the_gradient_from_noted_peaks(backend, layout, deterministic):
    features, boxes, given = noise(2, 5, 37, 41, dtype="float32"), rois(), noise(12, 5, 3, 2, dtype="float32")
    primitive, options = _primitive.PRIMITIVES["roi_peaks"], (1, 0, 0, 3, 2, layout == "HWC", deterministic, 1.0, 0.0)
    inputs = [backend.put(boxes), backend.put(laid(features, layout))]
    pooled, peaks = _primitive.run_eagerly(primitive, framework := framework_of(inputs[0]), inputs, options)
    (found,) = _primitive.run_eagerly(
        primitive.gradient, framework, [backend.put(laid(given, layout)), *inputs, peaks], options
    )
    expected, (gradient,) = oracle(lambda x: theirs.roi_pool(x, torch.tensor(boxes), (3, 2)), [features], given)
    assert_close(planar(backend.get(pooled), layout), expected)
    assert_close(planar(backend.get(found), layout), gradient, 1e-5)


def test_the_deterministic_gradient_of_many_small_boxes_on_a_large_map(backend):
    features, boxes = noise(2, 3, 50, 70, dtype="float32"), rois(300, low=0, high=9)
    boxes[:, 1:] += np.tile(noise(300, 2, dtype="float32") * (75, 55) - 8, 2)
    _, given, (found,) = with_gradients(
        backend, partial(ops.roi_align, output_size=2, deterministic=True), [features, boxes]
    )
    assert_close(found, oracle(lambda x: theirs.roi_align(x, torch.tensor(boxes), 2), [features], given)[1][0], 1e-4)
