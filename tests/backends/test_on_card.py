"""What only a real GPU and the real frameworks can show. Each test skips if its framework cannot use the GPU."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, ops
from gpuvision._decode._choice import problem_of
from gpuvision.data import Loader
from gpuvision.interop._framework import framework_named
from gpuvision.interop._gpu import Gpu, current_gpu

from ..support import ROOT, STD, assert_same_bits, jpeg, run_python, train_chain

pytestmark = pytest.mark.card
CYCLES = 10**8  # about 60 ms


def on_gpu(name):
    module = pytest.importorskip(name)
    if problem := framework_named(name).gpu_problem():
        pytest.skip(problem)
    return module


@pytest.fixture
def torch():
    return on_gpu("torch")


@cache
def source():
    return [(jpeg(200 + k, 260, k), k % 4) for k in range(96)]


@pytest.fixture(params=["builtin", "nvimgcodec"])
def decoder(request):
    """The process's decoder. Only the builtin one must work; `gpuvision selfcheck` judges the other's start."""
    problem = problem_of(request.param, Gpu.get(current_gpu()))
    if problem is not None and request.param != "builtin":
        pytest.skip(f"nvImageCodec does not work here: {problem.cause}")
    io.configure_decoder(decoder=request.param)
    return request.param


def loader(to, device="gpu", **options):
    return Loader(source(), train_chain(96), 16, to=to, device=device, layout="CHW", **options)


@cache
def expected():
    return [images for images, _ in loader("numpy", "cpu")]


def assert_the_cpus(images, pixels, decoder):
    """nvJPEG rounds in its own way. Another sample's pixels are some 40 levels away."""
    if decoder == "builtin":
        assert_same_bits(images, pixels)
    else:
        assert images.shape == pixels.shape and abs(images - pixels).mean((1, 2, 3)).max() * 255 * max(STD) < 3


def assert_all_expected(batches, decoder):
    for images, pixels in zip(batches, expected(), strict=True):
        assert_the_cpus(gv.interop.convert(images, "numpy"), pixels, decoder)


@pytest.mark.parametrize("name", ["cupy", "torch", "jax", "tensorflow"])
def test_each_framework_gets_the_cpus_pixels(decoder, name):
    on_gpu(name)
    batches = list(loader(name))
    assert all(framework_named(name).device_of(images) >= 0 for images, _ in batches)
    assert_all_expected([images for images, _ in batches], decoder)


def test_a_slow_consumer_on_a_side_stream_reads_its_own_batch(decoder, torch):
    copies = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for images, _ in loader("torch"):
            torch.cuda._sleep(CYCLES)  # By the time of the copy, the batch is long dropped.
            copies.append(images.clone())
    torch.cuda.synchronize()
    assert_all_expected(copies, decoder)


def test_a_slow_cupy_consumer_reads_its_own_batch(decoder, torch):
    cupy, stream, copies = on_gpu("cupy"), torch.cuda.Stream(), []
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        for images, _ in loader("cupy"):
            torch.cuda._sleep(CYCLES)
            copies.append(images.copy())
    stream.synchronize()
    assert_all_expected(copies, decoder)


def test_converting_keeps_nothing_alive(torch):
    before = torch.cuda.memory_allocated()
    with on_gpu("cupy").cuda.Stream(non_blocking=True):
        gv.interop.convert(torch.empty(1 << 20, device="cuda"), "cupy")
    assert torch.cuda.memory_allocated() <= before


def test_a_slow_jax_consumer_reads_its_own_batch(decoder):
    jax = on_gpu("jax")

    @jax.jit
    def slowly(images, matrix):
        late = jax.lax.fori_loop(0, 200, lambda _, product: product @ matrix, matrix)
        return jax.numpy.where(late[0, 0] > 0, images, 0)

    assert_all_expected([slowly(images, jax.numpy.eye(2048)) for images, _ in loader("jax")], decoder)


def test_request_threads(decoder, torch):
    chain, files = train_chain(96), [io.EncodedImage(data) for data, _ in source()]

    def request(k, device="gpu"):
        with torch.cuda.stream(torch.cuda.Stream()):
            return chain.batch(files[k : k + 3], seed=k, to="torch", device=device).cpu()

    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(request, range(64)))
    for k, result in enumerate(results):
        assert_the_cpus(result.numpy(), request(k, "cpu").numpy(), decoder)


def test_a_busy_stream_does_not_stall_the_loader(decoder, torch):
    for _ in range(2):  # Growing a pool, or loading a kernel, may wait for the device.
        [images.sum() for images, _ in list(loader("torch"))]
    busy, batches = torch.cuda.Stream(), loader("torch")
    with torch.cuda.stream(busy):
        torch.cuda._sleep(100 * CYCLES)
    for images, _ in batches:
        images.sum().item()
    assert not busy.query()
    busy.synchronize()


def op_inputs(torch, seed):
    torch.manual_seed(seed)
    starts = torch.rand(1500, 2, device="cuda") * 30
    boxes = torch.cat([starts, starts + 2 + torch.rand(1500, 2, device="cuda") * 8], 1)
    shapes = (2, 36, 40, 44), (2, 18, 38, 42), (8, 36, 3, 3)
    trained = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
    return [
        *trained,
        torch.cat([torch.arange(60, device="cuda")[:, None] % 2, boxes[:60]], 1),
        boxes,
        torch.rand_like(boxes[:, 0]),
    ]


OPS = {
    "roi_align": lambda m, x, offset, weight, rois, *_: m.roi_align(x, rois, 7, 1.0, 2),
    "roi_align, channels last": lambda m, x, offset, weight, rois, *_: m.roi_align(
        x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), rois, 7
    ),
    "roi_pool": lambda m, x, offset, weight, rois, *_: m.roi_pool(x, rois, 3),
    "ps_roi_align": lambda m, x, offset, weight, rois, *_: m.ps_roi_align(x, rois, 3, 1.0, 2),
    "deform_conv2d": lambda m, x, offset, weight, *_: m.deform_conv2d(x, offset, weight),
}


def with_gradients(torch, name, module, inputs):
    result = OPS[name](module, *inputs)
    gradients = torch.autograd.grad(result.square().sum(), inputs[:3], allow_unused=True)
    return [result.detach(), *(gradient for gradient in gradients if gradient is not None)]


def assert_near(torch, found, wanted):
    for a, b in zip(found, wanted, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=1e-4 * b.abs().max().item())


@pytest.mark.parametrize("name", OPS)
def test_gradients_are_torchvisions(torch, name):
    inputs, theirs = op_inputs(torch, 0), pytest.importorskip("torchvision.ops")
    assert_near(torch, with_gradients(torch, name, ops, inputs), with_gradients(torch, name, theirs, inputs))


@pytest.mark.parametrize("name", ["nms_padded", *OPS])
def test_a_graph_replays_while_a_loader_works_ahead(decoder, torch, name):
    def run(inputs):
        return (
            list(ops.nms_padded(*inputs[4:], 0.5, 300)) if name not in OPS else with_gradients(torch, name, ops, inputs)
        )

    inputs, graph, batches = op_inputs(torch, 0), torch.cuda.CUDAGraph(), loader("torch").repeat()
    (warming := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        run(inputs)
    next(batches)
    # nvImageCodec's own threads would end a capture in the global mode.
    with torch.cuda.graph(graph, capture_error_mode="global" if decoder == "builtin" else "thread_local"):
        results = run(inputs)
        time.sleep(0.05)  # The loader's threads get their turn.
    gv.empty_cache()
    next(batches)
    with torch.no_grad():
        for tensor, new in zip(inputs, op_inputs(torch, 1), strict=True):
            tensor.copy_(new)
    graph.replay()
    assert_near(torch, results, run(inputs))


def test_a_transform_refuses_to_be_captured(torch):
    image, chain = torch.zeros(3, 50, 50, dtype=torch.uint8, device="cuda"), train_chain(8)
    chain(image)
    with pytest.raises(RuntimeError, match="outside the capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        chain(image + 1)


def test_a_model_learns(decoder, torch):
    torch.manual_seed(0)
    layers = torch.nn.AdaptiveAvgPool2d(8), torch.nn.Flatten(), torch.nn.Linear(192, 4)
    model, losses, batches = torch.nn.Sequential(*layers).cuda(), [], loader("torch", shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for images, labels in (batch for _ in range(10) for batch in batches):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        losses.append(loss.item())
    assert np.mean(losses[-12:]) < np.mean(losses[:12])


@pytest.mark.parametrize("name", ["cupy", "torch", "jax"])
def test_memory_is_flat_over_epochs(decoder, name, monkeypatch):
    on_gpu(name)
    monkeypatch.setattr(gv.interop._held, "QUARANTINE_BYTES", 1 << 23)
    batches, gpu, used = loader(name, shuffle=True), Gpu.get(framework_named(name).default_gpu()), []
    for _ in range(60):
        for _ in batches:
            pass
        with gpu.current():
            free, total = gpu.cupy.cuda.runtime.memGetInfo()
        used.append(total - free)
    assert used[-1] - used[20] < 1 << 25


def test_a_process_exits_cleanly_in_the_middle_of_a_pass(decoder, torch):
    code = f"""
        from tests.backends.test_on_card import loader
        batches = loader("torch", decoder={decoder!r}).repeat()
        print(next(batches)[0].is_cuda)
    """
    result = run_python(code, PYTHONPATH=os.pathsep.join([str(ROOT), *sys.path]))
    assert result.stdout == "True\n" and "Traceback" not in result.stderr and "Error" not in result.stderr


def test_dataloader_workers_after_cuda_has_started(decoder, torch):
    chain, files = train_chain(16), [io.EncodedImage(data) for data, _ in source()[:8]]
    assert chain.batch(files, to="torch").is_cuda
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    workers = torch.utils.data.DataLoader(files, 4, collate_fn=lambda some: chain.batch(some, to="torch"), **options)
    assert [(batch.shape[0], batch.is_cuda) for batch in workers] == [(4, False)] * 2
