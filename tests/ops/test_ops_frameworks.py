"""The ops as natives of torch, JAX and TensorFlow."""

import copy
import inspect
import io
from types import SimpleNamespace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import ops
from gpuvision._backends.cpu_ops._run import CpuOps
from gpuvision.interop._framework import framework_named
from gpuvision.ops import _primitive

from ..emulator import cupy_double, framework_doubles
from ..support import assert_close, noise, require, run_python
from .cases import POOLS, SPACING, deform_arrays, oracle, rois, scattered, turned

torch, theirs, jax, tf = map(require, ["torch", "torchvision.ops", "jax", "tensorflow"])


@pytest.mark.parametrize("name", theirs.__all__)
def test_names_and_signatures(name):
    found, expected = (
        [(p.name, p.kind, p.default) for p in inspect.signature(getattr(m, name)).parameters.values()]
        for m in (ops, theirs)
    )
    assert found[: len(expected)] == expected
    assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in found[len(expected) :])


def cases(dtype="float32"):
    """By name: a function of a module and arrays, the arrays, and how many of the first have gradients."""
    features, boxes = noise(2, 4, 9, 8, dtype=dtype), rois(4, dtype, 0, 12)
    first, second = (scattered(3, seed, dtype, side=10)[0] for seed in range(2))
    found = {
        name: (
            lambda m, x, b, name=name, options=options: getattr(m, name)(x, b, 2, 0.5, **options),
            [features, boxes],
            1,
        )
        for name, options in POOLS
    }
    found["a list of boxes"] = (lambda m, x, b: m.roi_align(x, [b[:1, 1:], b[1:, 1:]], (3, 2)), [features, boxes], 1)
    found["deform_conv2d"] = (
        lambda m, x, offset, weight, mask, bias: m.deform_conv2d(x, offset, weight, bias, mask=mask, **SPACING),
        [*deform_arrays(dtype, 4, 2, 1), noise(6, dtype=dtype)],
        5,
    )
    for name in ("box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"):
        found[name] = (lambda m, a, b, name=name: getattr(m, name)(a, b), [first, second], 2)
    found["box_convert"] = (lambda m, b: m.box_convert(b, "cxcywhr", "xyxyxyxy"), [turned(3, dtype=dtype)], 1)
    found["box_area"] = (lambda m, b: m.box_area(m.clip_boxes_to_image(b, (20, 30))) / 100, [first], 1)
    return found


each_case = pytest.mark.parametrize("name", cases())
WITH_KERNELS = ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d"]


def reference(name):
    """The function on our ops, its arrays, a gradient for its result, and what torchvision makes of those."""
    function, arrays, count = cases()[name]
    rest = list(map(torch.tensor, arrays[count:]))
    given = noise(*function(theirs, *map(torch.tensor, arrays)).shape, dtype="float32")
    result, gradients = oracle(lambda *x: function(theirs, *x, *rest), arrays[:count], given)
    return (lambda *x: function(ops, *x)), arrays, given, [result, *gradients]


def assert_all_close(found, expected):
    for result, wanted in zip(found, expected, strict=True):
        assert_close(np.asarray(result), wanted, 1e-4)


@each_case
@pytest.mark.parametrize("compiled", [False, True])
def test_torch(name, compiled):
    function, arrays, given, expected = reference(name)
    torch.compiler.reset()
    function = torch.compile(function, fullgraph=True, backend="aot_eager") if compiled else function
    result, gradients = oracle(function, arrays, given)
    assert_all_close([result, *gradients], expected)


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_gradcheck(name):
    function, arrays, count = cases("float64")[name]
    arrays[-1] = rois(4, "float64", -5, 25) if count == 1 else arrays[-1]
    tensors = [torch.tensor(array, requires_grad=k < count) for k, array in enumerate(arrays)]
    assert torch.autograd.gradcheck(lambda *x: function(ops, *x), tensors, fast_mode=count > 1)


@pytest.mark.parametrize("framework", ["torch", "compiled", "jax", "tensorflow"])
def test_each_framework_hands_the_peaks_to_the_gradient(monkeypatch, framework):
    function, (features, boxes), _ = cases()["roi_pool"]
    name, given = "torch" if framework == "compiled" else framework, []
    module, library = require(name), gv.ops._arrays.library_of(gv.interop.convert(features, name))[0]
    monkeypatch.setattr(type(library), "is_trained_on_gpu", lambda self, array: True)
    monkeypatch.setattr(
        CpuOps, "pool_gradient", lambda *a, run=CpuOps.pool_gradient: given.append(a[-1].shape) or run(*a)
    )
    if name == "torch":
        x, total = torch.tensor(features, requires_grad=True), lambda x, boxes: function(ops, x, boxes).sum()
        total = torch.compile(total, fullgraph=True, backend="aot_eager") if framework == "compiled" else total
        (gradient,) = torch.autograd.grad(total(x, torch.tensor(boxes)), x)
    elif name == "jax":
        gradient = module.jit(module.grad(lambda x: function(ops, x, boxes).sum()))(features)
    else:
        with module.GradientTape() as tape:
            tape.watch(x := module.constant(features))
            result = function(ops, x, boxes)
        gradient = tape.gradient(result, x)
    result = function(theirs, x := torch.tensor(features, requires_grad=True), torch.tensor(boxes))
    np.testing.assert_allclose(gradient, torch.autograd.grad(result.sum(), x)[0], atol=1e-5)
    assert given == [tuple(result.shape)]


def test_opcheck(monkeypatch):
    from gpuvision.ops._torch import TORCH

    calls, apply, (boxes, scores) = {}, TORCH.apply, map(torch.tensor, scattered(30, side=50))
    monkeypatch.setattr(TORCH, "apply", lambda name, *rest: calls.setdefault(name, rest) and apply(name, *rest))
    monkeypatch.setattr(TORCH, "is_trained_on_gpu", lambda array: True)
    for name in ("roi_align", "roi_pool", "deform_conv2d"):
        function, arrays, _ = cases()[name]
        function(ops, *(torch.tensor(array, requires_grad=True) for array in arrays)).sum().backward()
    ops.nms(boxes, scores, 0.3), ops.soft_nms(boxes, scores), ops.nms_padded(boxes, scores, 0.3, 9)
    ops.box_iou_rotated(*[torch.tensor(turned(4))] * 2)
    monkeypatch.undo()
    assert calls.keys() == _primitive.PRIMITIVES.keys()
    for name, (inputs, options) in calls.items():
        inputs = [x.detach().requires_grad_(x.requires_grad and "backward" not in name) for x in inputs]
        torch.library.opcheck(getattr(torch.ops.gpuvision, name), (inputs, list(map(float, options))))


@pytest.mark.parametrize("name", WITH_KERNELS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(name, dtype):
    function, arrays, _ = cases()[name]
    tensors = [torch.tensor(arrays[0]).to(dtype), *map(torch.tensor, arrays[1:])]
    expected = function(theirs, tensors[0].float(), *tensors[1:]).to(dtype)
    with torch.autocast("cpu"):
        torch.testing.assert_close(function(ops, *tensors), expected)


class Head(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.deform, self.nms = module.DeformConv2d(4, 8, 3, padding=1, groups=2), module.batched_nms
        self.pyramid = module.MultiScaleRoIAlign(["a", "b"], 2, 2, canonical_scale=20, canonical_level=2)
        self.pools = torch.nn.ModuleList(
            [module.RoIAlign(2, 0.5, 2), module.RoIPool(2, 0.5), module.PSRoIAlign(2, 0.5, 2), module.PSRoIPool(2, 0.5)]
        )

    def forward(self, features, offset, boxes, scores):
        features = self.deform(features, offset)
        pooled = self.pyramid({"a": features, "b": features[..., ::2, ::2]}, [boxes], [(24, 24)])
        return (
            self.nms(boxes, scores, (scores * 20).long() % 2, 0.2),
            pooled,
            *[pool(features, [boxes]) for pool in self.pools],
        )


def test_modules_compile_export_and_load_torchvisions_weights():
    ours, expected = Head(ops), Head(theirs)
    ours.load_state_dict(expected.state_dict())
    assert repr(ours.pools) == repr(expected.pools)

    def inputs(count):
        return (
            torch.rand(1, 4, 12, 12),
            torch.rand(1, 18, 12, 12),
            torch.tensor(rois(count, low=0, high=24)[:, 1:]),
            torch.rand(count),
        )

    count, file = torch.export.Dim("count"), io.BytesIO()
    torch.export.save(torch.export.export(ours, inputs(9), dynamic_shapes=(None, None, {0: count}, {0: count})), file)
    torch.compiler.reset()
    for model in (copy.deepcopy(ours), torch.compile(ours, fullgraph=True), torch.export.load(file).module()):
        for given in (inputs(9), inputs(14)):
            with torch.no_grad():
                torch.testing.assert_close(model(*given), expected(*given))


def test_a_first_call_may_be_compiled_and_no_framework_is_imported_for_numpy():
    run_python("""
        import sys, numpy
        from gpuvision import ops
        assert ops.nms(numpy.ones((1, 4)), numpy.ones(1), 0.5).tolist() == [0]
        assert not {"torch", "jax", "tensorflow", "cupy"} & set(sys.modules)
        import torch
        compiled = torch.compile(ops.nms, fullgraph=True, backend="eager")
        assert compiled(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]
    """)


def test_channels_last_is_read_in_place_and_torchs_switch_is_followed(monkeypatch):
    from gpuvision._backends.cpu_ops import _roi

    features = torch.rand(2, 64, 9, 8).contiguous(memory_format=torch.channels_last).requires_grad_()
    boxes, places = torch.tensor(rois(4)), []
    with monkeypatch.context() as patch:
        pool_block, scratches = _roi._pool_block, []
        patch.setattr(_roi, "_pool_block", lambda *given: scratches.append(given[6][1:]) or pool_block(*given))
        result = ops.roi_align(features, boxes, 2)
    assert set(scratches) == {(0, 0)}
    torch.testing.assert_close(result, theirs.roi_align(features, boxes, 2))
    kernels = _primitive.Workplace.kernels
    monkeypatch.setattr(
        _primitive.Workplace, "kernels", lambda place, *rest: places.append(place) or kernels(place, *rest)
    )
    for wanted in (True, False):
        torch.use_deterministic_algorithms(wanted)
        result.sum().backward(retain_graph=True)
    assert [place.deterministic for place in places] == [True, False]


def test_faster_rcnn_gives_the_same_detections_losses_and_gradients(monkeypatch):
    detection, results = require("torchvision.models.detection"), []
    images = [torch.tensor(noise(3, 120, 160, dtype="float32", seed=seed)) for seed in range(2)]
    targets = [{"boxes": torch.tensor([[10.0, 20, 90, 100], [5, 5, 30, 25]]), "labels": torch.tensor([1, 2])}] * 2
    for module in (theirs, ops):
        for name in ("batched_nms", "box_iou", "clip_boxes_to_image", "remove_small_boxes"):
            monkeypatch.setattr(theirs.boxes, name, getattr(module, name))
        torch.manual_seed(0)
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
        )
        pooler = module.MultiScaleRoIAlign(["0", "1", "2", "3"], 3, 2, canonical_scale=64)
        options = {"box_roi_pool": pooler, "box_batch_size_per_image": 32, "rpn_post_nms_top_n_test": 50}
        model = detection.FasterRCNN(backbone, 3, 128, 160, **options).double()
        given = [image.double() for image in images], [{**each, "boxes": each["boxes"].double()} for each in targets]
        losses = model(*given)
        sum(losses.values()).backward()
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        results.append((losses, gradients, model.eval()(given[0])))
    assert len(results[0][2][0]["boxes"]) > 5
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


@each_case
def test_jax(name):
    function, arrays, given, expected = reference(name)
    arrays, count = list(map(jax.numpy.asarray, arrays)), len(expected) - 1
    gradients = jax.grad(lambda *x: (function(*x) * given).sum(), range(count))
    assert_all_close([function(*arrays), *gradients(*arrays)], expected)
    both = jax.jit(jax.vmap(lambda *x: [function(*x), *gradients(*x)]))(*(jax.numpy.stack([x / 2, x]) for x in arrays))
    assert_all_close([each[1] for each in both], expected)


def test_jax_nms():
    boxes, scores = map(np.stack, zip(*(scattered(99, seed) for seed in range(3)), strict=True))
    labels = noise(3, 99, dtype="int32") % 2

    def padded(boxes, scores, labels):
        return ops.nms_padded(boxes, scores, 0.1, 80, labels=labels, score_threshold=0.2)

    expected = padded(boxes, scores, labels)
    for traced in (jax.jit(padded), jax.jit(jax.vmap(padded))):
        assert all((np.asarray(a) == b).all() for a, b in zip(traced(boxes, scores, labels), expected, strict=True))
    gradient = jax.grad(lambda s: s[padded(jax.numpy.asarray(boxes[0]), s, labels[0])[0][:3]].sum())(scores[0])
    assert set(np.flatnonzero(gradient)) == set(expected[0][0, :3])
    with pytest.raises(TypeError, match="use nms_padded"):
        jax.jit(ops.nms, static_argnums=2)(boxes[0], scores[0], 0.5)


def test_traced_jax_runs_on_xlas_buffers_and_stream(machine):
    from gpuvision.ops._jax import _fill

    class Buffer:
        def __init__(self, array):
            self.array, self.__dlpack_device__ = array, array.__dlpack_device__
            interface = {"shape": array.shape, "typestr": array.dtype.str, "data": (array.data.ptr, False)}
            self.__cuda_array_interface__ = {**interface, "version": 2}

    with (stream := cupy_double.Stream(non_blocking=True)):
        inputs = [Buffer(cupy_double.asarray(each)) for each in scattered(99)]
        results = [Buffer(cupy_double.empty(shape, np.int32)) for shape in ((9,), ())]
    _fill("nms_padded", (4, 0.3, 9), SimpleNamespace(stream=stream.ptr), results, *inputs)
    assert machine.host_waits == 0 and not machine.uploads
    assert results[0].array.get(stream).tolist() == ops.nms(*scattered(99), 0.3)[:9].tolist()


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_each_frameworks_gpu_arrays_are_ordered(machine, monkeypatch, name):
    tensor, arrays = framework_doubles.install(monkeypatch, name), scattered(99)
    inputs = list(map(tensor.computed, arrays))
    kept, _ = _primitive.run_eagerly(_primitive.PRIMITIVES["nms_padded"], framework_named(name), inputs, (4, 0.3, 9))
    del inputs
    assert kept.use().tolist() == ops.nms(*arrays, 0.3)[:9].tolist()


@each_case
def test_tensorflow(name):
    function, arrays, given, expected = reference(name)

    def both(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            result = function(*tensors)
        return [result, *tape.gradient(result, tensors[: len(expected) - 1], tf.constant(given))]

    assert_all_close(both(*map(tf.Variable, arrays)), expected)
    # The weight and the bias have no batch axis.
    specs = [tf.TensorSpec(x.shape if len(x) == 6 else (None, *x.shape[1:])) for x in arrays]
    traced = tf.function(both, input_signature=specs)
    assert tuple(traced.get_concrete_function().output_shapes[0])[2:] == expected[0].shape[2:]
    assert_all_close(traced(*arrays), expected)


def test_tensorflow_nms_and_the_limit_of_xla():
    boxes, scores = scattered(99)
    expected = ops.nms(boxes, scores, 0.3).tolist()
    assert tf.function(lambda b, s: ops.nms(b, s, 0.3))(boxes, scores).numpy().tolist() == expected
    padded = tf.function(
        lambda b, s: ops.nms_padded(b, s, 0.3, 9), input_signature=[tf.TensorSpec((None, 4)), tf.TensorSpec([None])]
    )
    assert (
        padded.get_concrete_function().output_shapes == ((9,), ())
        and padded(boxes, scores)[0].numpy().tolist() == expected[:9]
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        tf.function(lambda b, s: ops.nms(b, s, 0.3), jit_compile=True)(boxes, scores)
