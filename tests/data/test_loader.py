"""The loader: its order, its checkpoints, its failures, its streams and the frameworks that it feeds."""

import gc
import importlib.util
import itertools
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import warnings

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import cli, io, recipes
from gpuvision._plan._sources import FileSource
from gpuvision.data import Loader, Padded
from gpuvision.data._loader import _order, _side_stream
from gpuvision.interop._gpu import Gpu
from gpuvision.transforms import v2

from ..annotated import ragged
from ..emulator import cupy_double, framework_doubles
from ..emulator.machine import Fault
from ..jpeg_cases import with_orientation
from ..support import ROOT, assert_close, encode, jpeg, noise, picture, require, run_python, train_chain, wait_until

CHAIN = train_chain(8)


def files(count=10, bad=()):
    return [(b"" if k in bad else jpeg(20, 24, k), k) for k in range(count)]


def ids(batches):
    return [batch[1].tolist() for batch in batches]


def whole(batches):
    return [[np.asarray(leaf).tolist() for leaf in batch] for batch in batches]


def test_batches_are_those_of_batch_by_position(backend):
    source = files()
    loader = Loader(source, CHAIN, 4, shuffle=True, seed=5, device=backend.device)
    orders = []
    for epoch in range(2):
        images, labels = (np.concatenate(list(map(backend.get, column))) for column in zip(*loader, strict=True))
        samples = [io.EncodedImage(source[k][0]) for k in labels]
        assert_close(images, backend.get(CHAIN.batch(samples, seed=5, epoch=epoch, device=backend.device)))
        orders.append(labels.tolist())
    assert len(loader) == 3 and sorted(orders[0]) == sorted(orders[1]) == list(range(10)) and orders[0] != orders[1]


def test_only_the_seed_and_the_epoch_matter():
    def run(threads, **options):
        gv.set_num_threads(threads)
        return whole(Loader(files(), CHAIN, 3, shuffle=True, batch_transform=v2.MixUp(num_classes=10), **options))

    assert run(1, prefetch=0) == run(3, prefetch=5, read_threads=2) != run(1, seed=1)
    loader = Loader(files(), CHAIN, 3, shuffle=True, drop_last=True)
    epochs = [whole(loader) for _ in range(3)]
    loader.set_epoch(1)
    next(iter(loader))
    assert whole(loader) == epochs[2] and len(loader) == len(epochs[0]) == 3
    loader.set_epoch(0)
    assert whole(itertools.islice(loader.repeat(), 8)) == [*itertools.chain(*epochs)][:8] and loader.epoch == 3
    assert whole(Loader(files(), CHAIN, 3, shuffle=True, drop_last=True, seed=1)) != epochs[1]


@pytest.mark.parametrize("count", [1, 2, 4097, 2**16 + 1, 300_000])
def test_a_shuffle_is_a_fair_permutation(count):
    order = _order.Order(count, 0, 0, True, None)
    indices = order.at(np.arange(count))
    assert (np.sort(indices) == np.arange(count)).all()
    for other in (np.arange(count), np.roll(indices, 1)) if count > 2 else ():
        assert abs(np.corrcoef(indices, other)[0, 1]) < 4 / count**0.5


def test_a_released_checkpoint_gives_these_samples_and_pixels():
    """Changing any of this breaks users' resumes."""
    state = {
        "version": 1,
        "seed": 7,
        "epoch": 3,
        "step": 1,
        "samples": 10,
        "batch_size": 4,
        "shuffle": True,
        "world": 1,
    }
    loader = Loader(
        [(np.arange(900, dtype="i2").reshape(30, 30), k) for k in range(10)], v2.RandomCrop(1), 4, shuffle=True
    )
    loader.load_state_dict(state)
    assert [(images.ravel().tolist(), labels.tolist()) for images, labels in loader] == [
        ([182, 445, 427, 172], [1, 5, 4, 2]),
        ([47, 53], [6, 3]),
    ]
    assert _order.Order(1_281_167, 7, 3, True, None).at(np.array([0, 1, 1_281_166])).tolist() == [
        1113262,
        885858,
        240244,
    ]


def test_resuming_in_a_new_process():
    loader = Loader(files(), CHAIN, 2, shuffle=True, seed=3, prefetch=3)
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    code = f"""
        import json
        from tests.data.test_loader import CHAIN, Loader, files, whole
        loader = Loader(files(), CHAIN, 2, shuffle=True)
        loader.load_state_dict(json.loads({json.dumps(loader.state_dict())!r}))
        loader.set_epoch(1)
        print(json.dumps([whole(loader), whole(loader)]))
    """
    assert json.loads(run_python(code).stdout) == [whole(batches), whole(loader)]


def test_a_state_at_the_end_of_an_epoch_and_wrong_states():
    loader, other = (Loader(files(), CHAIN, 4, shuffle=True) for _ in range(2))
    list(loader)
    other.load_state_dict(state := loader.state_dict())
    assert other.state_dict() == state and whole(other) == whole(pickle.loads(pickle.dumps(loader))) == whole(loader)
    for change, words in [
        ({"version": 3}, "version 3"),
        ({"drop_last": True}, "drop_last was True and is False"),
        ({"step": 4}, "only 3 steps"),
        ({"epoch": -1}, "neither can be negative"),
        ({"batch_size": 5}, "batch_size was 5 and is 4"),
        ({"step": "x"}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=words):
            other.load_state_dict(state | change)


@pytest.mark.parametrize(("count", "world", "size"), [(9, 2, 4), (10, 4, 3), (3, 4, 2), (12, 3, 2)])
def test_shards(count, world, size):
    def ranks(**options):
        loaders = [Loader(files(count), CHAIN, size, shard=(rank, world), **options) for rank in range(world)]
        batches = [list(loader) for loader in loaders]
        assert list(map(len, loaders)) == list(map(len, batches)) and all(len(b[1]) for own in batches for b in own)
        return batches

    alone = {label: image for batch in Loader(files(count), CHAIN, 5) for image, label in zip(*batch, strict=True)}
    seen = [pair for own in ranks() for batch in own for pair in zip(*batch, strict=True)]
    assert sorted(label for _, label in seen) == list(range(count)) and all(
        (alone[k] == image).all() for image, k in seen
    )
    training, dropping, padded = ranks(shuffle=True), ranks(shuffle=True, drop_last=True), ranks(pad_last=True)
    assert all(len(set(map(len, each))) == 1 for each in (training, dropping, padded))
    assert {k for own in training for batch in ids(own) for k in batch} == set(range(count))
    assert all(len(batch[0]) == size for each in (dropping, padded) for own in each for batch in own)
    assert sorted(k for own in padded for _, labels, valid in own for k in labels[valid]) == list(range(count))


def test_samplers():
    data = require("torch.utils.data")
    sampler = data.DistributedSampler(range(10), 2, 1, seed=4)
    loader = Loader(files(), CHAIN, 2, sampler=sampler)
    for epoch in range(2):
        assert [*itertools.chain(*ids(loader))] == list(sampler) and sampler.epoch == epoch and len(loader) == 3
    ((images, labels),) = Loader(files(), CHAIN, 4, sampler=[3, 3, np.int64(1)])
    assert labels.tolist() == [3, 3, 1] and (images[0] != images[1]).any()
    assert ids(Loader(files(), CHAIN, 2, sampler=[5, 6, 7], shard=(1, 2))) == [[6, 5]]
    assert ids(itertools.islice(Loader(files(), CHAIN, 2, sampler=itertools.cycle([1, 2, 3])), 2)) == [[1, 2], [3, 1]]
    with pytest.raises(IndexError, match="sampler gave 10"):
        list(Loader(files(), CHAIN, 2, sampler=[10]))


def test_two_torchrun_processes(tmp_path):
    (tmp_path / "rank.py").write_text(f"""if True:
        import json, torch, torch.distributed as dist, gpuvision as gv
        dist.init_process_group("gloo")
        source = [(torch.zeros(3, 4, 4) if k != 8 else gv.io.EncodedImage(b""), k) for k in range(9)]
        seen = []
        for options in ({{"shuffle": True}}, {{"pad_last": True}}):
            seen.append([])
            for _, labels, *valid in gv.data.Loader(source, None, 4, on_error="skip", device="cpu", **options):
                dist.all_reduce(torch.ones(1))
                seen[-1].append((labels[valid[0]] if valid else labels).tolist())
        json.dump(seen, open(f"{tmp_path}/{{dist.get_rank()}}.json", "w"))
        dist.destroy_process_group()
    """)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, *command, tmp_path / "rank.py"], env=environment, check=True, timeout=240)
    training, evaluation = zip(*(json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)), strict=True)
    assert list(map(len, (*training, *evaluation))) == [2] * 4
    assert {k for own in training for batch in own for k in batch} == set(range(8))
    assert sorted(k for own in evaluation for batch in own for k in batch) == list(range(8))


def test_bad_files(backend, tmp_path):
    source = files(9, bad=[1])
    source[4], source[8] = (tmp_path / "gone.jpg", 4), (encode(picture(20, 24), "PNG")[:500], 8)
    with pytest.raises(gv.DecodeError, match=r"sample 4.*gone.jpg"):
        list(Loader(source, CHAIN, 2, sampler=[0, 2, 3, 4], device=backend.device))

    def run(**options):
        loader = Loader(source, CHAIN, 4, on_error="skip", device=backend.device, **options)
        with pytest.warns(UserWarning, match="skipping sample") as caught:
            batches = [[backend.get(leaf) for leaf in batch] for _ in range(2) for batch in loader]
        assert len(caught) == len(loader.skipped) and {error.index for error in loader.skipped} <= {1, 4, 8}
        return batches[: len(batches) // 2]

    batches = run()
    assert ids(batches) == [[0, 2, 3], [5, 6, 7]]
    assert_close(batches[0][0], backend.get(next(iter(Loader(files(), CHAIN, 4, device=backend.device)))[0])[[0, 2, 3]])
    assert [labels[valid].tolist() for _, labels, valid in run(pad_last=True)] == [[0, 2, 3], [5, 6, 7], []]
    assert [len(labels) for _, labels in run(drop_last=True)] == [4, 4]
    assert set(ids(run(sampler=[0, 0, 2, 2, 1]))[1]) < {0, 2}


def test_when_every_file_is_bad():
    with pytest.raises(RuntimeError, match="in a row were bad"):
        list(Loader(files(3, bad=range(3)), CHAIN, 2, shuffle=True, on_error="skip"))
    with pytest.raises(ValueError, match="nothing to repeat"):
        next(Loader(files(3), CHAIN, 4, drop_last=True).repeat())


class Failing:
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 99

    def __getitem__(self, index):
        if index == 3:
            raise self.error
        return noise(9, 9, 3)


def test_an_error_in_user_code_reaches_the_caller():
    def broken(sample):
        raise KeyError("mine")

    for options in ({"transform": broken}, {"transform": None, "batch_transform": broken}):
        with pytest.raises(KeyError, match="mine") as caught:
            list(Loader(files(), batch_size=2, on_error="skip", **options))
        assert "in broken" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(Failing(StopIteration()), None, 2))
    threads = threading.active_count()
    for _ in range(100):
        with (
            Loader(Failing(ZeroDivisionError("mine")), None, 1, prefetch=8) as loader,
            pytest.raises(ZeroDivisionError, match="sample 3: mine"),
        ):
            list(loader)
    assert threading.active_count() <= threads + 1


def test_breaking_out_leaks_nothing():
    def own_threads():
        return {
            thread for thread in threading.enumerate() if thread.name.startswith(("gpuvision-read", "gpuvision-batch"))
        } - before

    def file_sources():
        gc.collect()
        return {each for each in gc.get_objects() if type(each) is FileSource}

    before, of_other_tests = set(), file_sources()
    before, source, loader = own_threads(), files(40), Loader(files(40), CHAIN, 2, read_threads=2)
    for _ in range(200):
        next(iter(loader))
    assert len(own_threads()) <= 3
    del loader
    for _ in range(50):
        next(iter(Loader(source, CHAIN, 2)))
    wait_until(lambda: not own_threads())
    assert file_sources() <= of_other_tests


def test_later_batches_are_made_while_the_consumer_works():
    made = []
    batches = iter(Loader(files(), CHAIN, 1, prefetch=3, batch_transform=lambda batch: made.append(1) or batch))
    next(batches)
    wait_until(lambda: len(made) == 4)
    time.sleep(0.1)
    assert len(made) == 4


@pytest.mark.parametrize("interrupted", [False, True])
def test_exiting_with_a_live_loader(interrupted):
    code = f"""if True:
        import gpuvision as gv
        from tests.support import jpeg, train_chain
        batches = gv.data.Loader([jpeg(99, 99)] * 64, train_chain(), 16).repeat()
        print(len(next(batches)), flush=True)
        while {interrupted}:
            next(batches)
    """
    with subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "16\n"
        if interrupted:
            process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert errors.endswith("KeyboardInterrupt\n") if interrupted else (process.returncode, errors) == (0, "")


def test_detection_and_mosaics():
    batches = list(Loader(ragged(), recipes.yolo(32), 2, collate=Padded(max_boxes=20), shuffle=True, to="numpy"))
    assert [targets["boxes"].data.shape for _, targets in batches] == [(2, 20, 4), (1, 20, 4)]
    images, targets, valid = next(iter(Loader(ragged(), None, 4, collate="list", pad_last=True, to="torch")))
    assert len(images) == len(targets) == 4 and valid.tolist() == [True] * 3 + [False]


class CupyConsumer:
    def __init__(self):
        self.stream = cupy_double.Stream(non_blocking=True)

    def use(self, array):
        with self.stream:
            array.copy()
        return array.host.copy()


def consume(machine, monkeypatch, to, keep):
    """Batch k is flat with k. The consumer never waits on the host."""
    consumer = CupyConsumer() if to == "cupy" else framework_doubles.install(monkeypatch, to)
    source, kept = [encode(PIL.Image.new("L", (9, 9), 10 * k)) for k in range(8)], []
    with consumer.stream, Loader(source, v2.Resize(4), 1, to=to) as loader:
        for k, batch in enumerate(loader):
            assert (consumer.use(batch) == 10 * k).all()
            kept += [batch] * keep
        assert all((consumer.use(batch) == 10 * k).all() for k, batch in enumerate(kept))
    del batch, kept
    gc.collect()
    machine.check()


@pytest.mark.parametrize("to", ["cupy", "torch", "jax", "tensorflow"])
@pytest.mark.parametrize("keep", [False, True])
def test_the_hand_over_is_safe(machine, monkeypatch, to, keep):
    consume(machine, monkeypatch, to, keep)


@pytest.mark.parametrize("to", ["cupy", "torch"])
@pytest.mark.parametrize(("removed", "words"), [("wait", "read is not ordered"), ("adopt", "freed for reuse")])
def test_each_part_of_the_hand_over_is_missed_when_removed(machine, monkeypatch, to, removed, words):
    hand_over = _side_stream.SideStream.hand_over
    if removed == "wait":
        monkeypatch.setattr(
            _side_stream.SideStream, "hand_over", lambda side, batch, _: hand_over(side, batch, cupy_double.Event())
        )
        monkeypatch.setattr(cupy_double.Event, "synchronize", lambda event: None)
    else:
        monkeypatch.setattr(type(gv.interop._framework.framework_named(to)), "adopt", lambda self, array, gpu: array)
    with pytest.raises(Fault, match=words):
        consume(machine, monkeypatch, to, keep=True)
    gc.collect()
    machine.faults.clear()


def test_it_keeps_the_gpu_that_was_current(machine):
    with cupy_double.Device(1):
        loader = Loader(files(), CHAIN, 4)
    assert {leaf.device.id for batch in loader for leaf in batch} == {1} and set(Gpu.instances) == {1}


@pytest.mark.parametrize("cache_device", [None, "cpu"])
def test_a_cache_changes_nothing_and_keeps_its_budget(backend, cache_device, monkeypatch):
    source = [*files(6), (with_orientation(6, "<"), 6), (encode(picture(20, 24), "PNG")[:500], 7)]
    decodes, lift = [], FileSource.__init__
    monkeypatch.setattr(FileSource, "__init__", lambda *arguments: decodes.append(1) or lift(*arguments))

    def run(**options):
        loader = Loader(source, CHAIN, 3, shuffle=True, on_error="skip", device=backend.device, **options)
        with warnings.catch_warnings(action="ignore"):
            epochs = [decodes.clear() or [[backend.get(leaf).tolist() for leaf in b] for b in loader] for _ in range(3)]
        return epochs, loader._builder.cache

    expected, _ = run()
    epochs, cache = run(cache=5000, cache_device=cache_device)
    assert epochs == expected and 3000 < cache.used <= 5000
    epochs, cache = run(cache=1e6, cache_device=cache_device)
    assert epochs == expected and len(decodes) == 2  # the bad file, for the cache and for the chain
    assert {isinstance(each, np.ndarray) for each in cache._images.values()} == {
        "cpu" in (backend.device, cache_device)
    }


def test_fast_decode_is_close_and_leaves_a_factor_of_two(monkeypatch):
    from gpuvision._decode import _pillow

    factors, shrink = [], _pillow.decode_smaller
    monkeypatch.setattr(
        _pillow, "decode_smaller", lambda *arguments: factors.append(arguments[2]) or shrink(*arguments)
    )
    scene = picture(50, 70).resize((1003, 757), 3)
    source = [encode(scene.convert("L")), encode(scene, progressive=True), encode(scene, "PNG")]
    for orientation in range(1, 9):
        tags = PIL.Image.Exif()
        tags[0x0112] = orientation
        source.append(encode(scene, exif=tags))
    views = v2.MultiView(
        [v2.RandomResizedCrop(32), v2.Compose([v2.RandomVerticalFlip(), v2.RandomResizedCrop(48, (0.3, 1))])]
    )
    for chain in (v2.RandomResizedCrop(32), views):
        exact, fast = (next(iter(Loader(source, chain, 11, device="cpu", fast_decode=flag))) for flag in (False, True))
        for a, b in zip(exact, fast, strict=True) if chain is views else [(exact, fast)]:
            assert 0 < abs(a.astype(int) - b).mean((1, 2, 3)).max() < 6
    for size, mode, expected in [
        (190, "bilinear", []),
        (189, "bilinear", [2]),
        (94, "bicubic", [4]),
        (9, "bilinear", [8]),
        (9, "nearest", []),
    ]:
        factors.clear()
        list(Loader(source[:1], v2.Resize(size, mode), 1, device="cpu", fast_decode=True))
        assert factors == expected


@pytest.mark.parametrize(
    ("adapter", "keras_backend"), [("as_tf_dataset", "tensorflow"), ("as_keras", "tensorflow"), ("as_keras", "jax")]
)
def test_keras_fits_three_epochs(adapter, keras_backend):
    code = f"""
        import keras, gpuvision as gv
        from tests.support import jpeg, train_chain
        files, steps = [(jpeg(20, 24, k), k) for k in range(22)], []
        def loader(**options):
            return gv.data.Loader(files, train_chain(8), 4, shuffle=True, drop_last=True, **options)
        train = loader()
        class Model(keras.Sequential):
            def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
                assert tuple(x.shape[1:]) == (8, 8, 3)
                return keras.ops.cast(y[0] * 100 + y[3], "float32") + 0 * keras.ops.sum(y_pred)
        class Steps(keras.callbacks.Callback):
            def on_train_batch_end(self, batch, logs): steps.append("train")
            def on_test_batch_end(self, batch, logs): steps.append("test")
        model = Model([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile("sgd")
        validation = gv.data.Loader(files[:6], train_chain(8), 4, pad_last=True).{adapter}()
        history = model.fit(train.{adapter}(), validation_data=validation, epochs=3, callbacks=[Steps()], verbose=0)
        assert steps == (["train"] * 5 + ["test"] * 2) * 3, steps
        plain = loader()
        expected = [sum(y[0] * 100 + y[3] for _, y in plain) / 5 for _ in range(3)]
        assert all(abs(a - b) < 1e-2 for a, b in zip(history.history["loss"], expected)), (history.history, expected)
    """
    run_python(code, KERAS_BACKEND=keras_backend)


def test_a_tf_dataset_has_static_shapes_and_a_length():
    require("tensorflow")
    source = [(*sample, "name") for sample in files()]
    for options, rows, length in (({"drop_last": True}, 4, 2), ({}, None, 3)):
        dataset = Loader(source, CHAIN, 4, **options).as_tf_dataset()
        assert [tuple(spec.shape) for spec in dataset.element_spec] == [(rows, 8, 8, 3), (rows,), (rows,)]
        assert len(dataset) == len(list(dataset)) == length


def test_global_jax_arrays_on_four_devices():
    code = """
        import jax, numpy as np, pytest, gpuvision as gv
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from tests.support import jpeg, train_chain
        files = [(jpeg(20, 24, k), k, str(k)) for k in range(10)]
        mesh = Mesh(np.array(jax.devices())[::-1].reshape(2, 2), ("a", "b"))
        expected = list(gv.data.Loader(files, train_chain(8), 8, pad_last=True))
        for spec, rows in ((P(("a", "b")), 2), (P("b", None, None, None), 4), (P(), 8)):
            loader = gv.data.Loader(files, train_chain(8), 8, pad_last=True, sharding=NamedSharding(mesh, spec))
            for batch, wanted in zip(loader, expected, strict=True):
                assert all(np.array_equal(a, b) for a, b in zip(batch, wanted, strict=True))
                assert batch[0].sharding.is_equivalent_to(NamedSharding(mesh, spec), 4)
                assert [shard.data.shape[0] for shard in batch[3].addressable_shards] == [rows] * 4
        wrong = (8, P("a"), "full batches"), (5, P("a"), "do not divide"), (2, P("a", "b"), "first axis")
        for size, spec, words in wrong:
            with pytest.raises(ValueError, match=words):
                gv.data.Loader(files, None, size, sharding=NamedSharding(mesh, spec))
    """
    run_python(code, XLA_FLAGS="--xla_force_host_platform_device_count=4", JAX_PLATFORMS="cpu")


def test_preprocess_does_not_depend_on_the_partition():
    data, paths = np.array([each for each, _ in files(6, bad=[2])], object), np.array(list("abcdef"))
    step = pickle.loads(pickle.dumps(gv.data.ray.Preprocess(CHAIN, on_error="skip")))
    with pytest.warns(UserWarning, match="'c'.*empty"):
        results = [step({"bytes": data[rows], "path": paths[rows]}) for rows in (slice(None), [5, 0], [2])]
    assert results[0]["path"].tolist() == list("abdef") and not results[2]
    assert_close(results[0]["image"][[4, 0]], results[1]["image"])
    with pytest.raises(gv.DecodeError):
        gv.data.ray.Preprocess(CHAIN)({"bytes": data})


def test_ray_data(tmp_path):
    """Ray probes cloud metadata addresses when it starts, so it gets a network with nothing but loopback."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made here")
    assert importlib.util.find_spec("ray") or not os.environ.get("CI")
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    for k in range(7):
        (tmp_path / f"{k}.jpg").write_bytes(jpeg(30, 40, k))
    code = f"""if True:
        import fcntl, socket, struct
        assert [name for _, name in socket.if_nameindex() if name == "lo" or name.startswith(("eth", "en"))] == ["lo"]
        fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
        import ray
        from examples.ray_data import preprocessed
        ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
        first, second = (
            {{row["path"]: row["image"].tobytes() for row in preprocessed({str(tmp_path)!r}, *split).take_all()}}
            for split in ((7, 1), (2, 3))
        )
        assert first == second and len(set(first.values())) == 7
        ray.shutdown()
    """
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        ["unshare", "-rn", sys.executable, "-c", code],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"source": "photos"},
        {"batch_size": 0},
        {"shard": (2, 2)},
        {"on_error": "ignore"},
        {"to": "paddle"},
        {"cache": True},
        {"shuffle": True, "sampler": [0]},
    ],
)
def test_bad_arguments_are_found_at_once(options):
    with pytest.raises(ValueError):
        Loader(**{"source": files(1), "transform": None, "batch_size": 1, **options})


def test_bench(tmp_path, capsys):
    for k, (data, _) in enumerate(files(3, bad=[1])):
        (tmp_path / f"{k}.jpg").write_bytes(data)
    assert cli.main(["bench", str(tmp_path), "--batches", "2", "--batch-size", "3"]) == 0
    text = capsys.readouterr().out
    assert all(
        words in text
        for words in ("1.jpg", "2 files", "torchvision", "per second", "read", "decode", "plan", "kernels")
    )


@pytest.mark.parametrize("kind", ["sampler", "batch_sampler", "no length"])
def test_stand_ins_come_from_a_samplers_whole_epoch(kind):
    good = jpeg(8, 8)
    source = [(b"junk" if k < 4096 else good, k) for k in range(9000)]
    samplers = {
        "sampler": {"batch_size": 4, "sampler": range(9000)},
        "batch_sampler": {"batch_sampler": [range(k, k + 4) for k in range(0, 9000, 4)]},
        "no length": {"batch_size": 4, "sampler": iter(range(9000))},
    }
    with pytest.warns(UserWarning, match="skipping"):
        _, labels = next(iter(Loader(source, None, on_error="skip", prefetch=0, device="cpu", **samplers[kind])))
    assert labels.min() >= 4096


def test_a_pickled_loader_holds_its_arguments_and_its_state():
    loader = Loader([(jpeg(9, 9, k), k) for k in range(7)], v2.RandomCrop(4), 2, shuffle=True, cache=1e5, device="cpu")
    loader.note = "mine"
    next(iter(loader))
    copy = pickle.loads(data := pickle.dumps(loader))
    assert b"gpuvision.data._" not in data
    assert (copy.state_dict(), copy.epoch, copy.note) == (loader.state_dict(), 1, "mine")
    assert all((ours[0] == theirs[0]).all() for ours, theirs in zip(copy, loader, strict=True))


def test_settings_can_be_changed_between_passes():
    loader, expected = Loader(files(), CHAIN, 4, shuffle=True), Loader(files(7), train_chain(4), 3, shuffle=True)
    list(loader)
    batches = iter(loader)  # It has given nothing yet, so it follows too.
    loader.source, loader.transform, loader.batch_size = files(7), train_chain(4), 3
    expected.set_epoch(1)
    assert len(loader) == 3 and loader.state_dict() == expected.state_dict()
    assert all((ours[0] == theirs[0]).all() for ours, theirs in zip(batches, expected, strict=True))
    with pytest.raises(ValueError, match="at least 1"):
        loader.batch_size = 0
    with pytest.warns(UserWarning, match="shuffle has no effect"):
        loader.shuffle = False
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="resume at step 1"):
        loader.batch_size = 2
    next(endless := loader.repeat())
    with pytest.warns(UserWarning, match="call repeat"):
        loader.transform = CHAIN
    assert next(endless)[0].shape[1] == 4
