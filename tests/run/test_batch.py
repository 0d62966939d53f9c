import collections
import pickle
import threading
import warnings

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision._base import _devices, _threads
from gpuvision.interop._gpu import Driver
from gpuvision.raw_kernels import _jpeg
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..emulator import cupy_double
from ..support import assert_close, assert_same_bits, encode, jpeg, noise, picture, run_python, train_chain

CHAIN = train_chain(16)


def files(count):
    return [io.EncodedImage(jpeg(30 + 3 * i, 60 - i, i)) for i in range(count)]


def test_the_same_batch_at_any_thread_count_and_split(backend):
    samples, options = files(12), {"seed": 7, "epoch": 2, "device": backend.device}
    expected = backend.get(CHAIN.batch(samples, **options))
    for threads in (1, 2, 5):
        gv.set_num_threads(threads)
        assert_close(backend.get(CHAIN.batch(samples, **options)), expected)
    assert_close(backend.get(CHAIN.batch([samples[9], samples[4]], indices=[9, 4], **options)), expected[[9, 4]])


def test_structure_labels_and_layout(backend):
    Pair = collections.namedtuple("Pair", "image target")
    samples = [Pair(image, {"z": i, "name": f"n{i}", "a": np.full((2, 2), i / 2)}) for i, image in enumerate(files(3))]
    samples[1] = Pair(samples[1].image, dict(reversed(samples[1].target.items())))
    images, target = batch = CHAIN.batch(samples, layout="CHW", device=backend.device)
    assert type(batch) is Pair and images.shape == (3, 3, 16, 16) and list(target) == ["z", "name", "a"]
    assert backend.get(target["z"]).tolist() == [0, 1, 2] and target["name"] == ["n0", "n1", "n2"]
    assert gv.interop.convert(target["a"], "numpy")[:, 0, 0].tolist() == [0, 0.5, 1]


def test_every_kind_of_image_in_one_batch(backend):
    image = picture(30, 40)
    samples = [image, np.asarray(image), io.EncodedImage(encode(image, "PNG"))]
    batch = backend.get(CHAIN.batch(samples, seed=0, indices=[5, 5, 5], device=backend.device))
    assert_close(batch[0], batch[1])
    assert_close(batch[0], batch[2])


def test_a_stacked_array_gets_a_draw_per_sample_and_a_call_gets_one(backend):
    stack = np.repeat(noise(1, 37, 53, 3), 8, 0)

    def distinct(result):
        return len({image.tobytes() for image in backend.get(result)})

    assert distinct(CHAIN(backend.put(stack))) == 1
    assert_close(backend.get(CHAIN.batch(backend.put(stack), seed=1)), CHAIN.batch(list(stack), seed=1))
    independent = v2.Compose([*CHAIN.transforms, lambda *x: x if len(x) > 1 else x[0]], batch_size=3)
    images, labels = independent(backend.put(stack), np.arange(8))
    assert distinct(images) == 8 and labels.tolist() == list(range(8))
    assert independent(backend.put(stack[0])).shape == (16, 16, 3)
    assert distinct(independent(tv_tensors.Video(backend.put(stack))).data) == 1


def test_ragged_results():
    samples = [(image, {"id": i}) for i, image in enumerate(files(2))]
    with pytest.raises(ValueError, match=r"sample 1 has shape \(20, 35, 3\).*collate='list'.*Padded"):
        v2.Resize(20).batch(samples)
    images, targets = v2.Resize(20).batch(samples, collate="list", device="cpu")
    assert [image.shape for image in images] == [(20, 40, 3), (20, 35, 3)] and targets == [{"id": 0}, {"id": 1}]
    with pytest.raises(ValueError, match="sample 1 is not nested like sample 0"):
        CHAIN.batch([samples[0], samples[1][0]])


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_a_list_has_each_samples_own_array_even_beside_a_damaged_file(backend, layout):
    io.configure_decoder(decoder="builtin")
    damaged = encode(picture(40, 40), "PNG")[:200]
    data = [jpeg(30 + 3 * k, 50 - 2 * k, k) for k in range(5)]
    chain = v2.Compose([v2.RandomResize(10, 30), v2.RandomApply([v2.ToDtype("int16")]), v2.RandomHorizontalFlip()])
    samples = [(io.EncodedImage(each), k) for k, each in enumerate([*data[:2], damaged, *data[2:]])]
    options = {"seed": 2, "collate": "list", "layout": layout, "device": backend.device}
    (images, labels), errors = chain.batch(samples, on_error="skip", **options)
    assert labels == [0, 1, 3, 4, 5] and [error.index for error in errors] == [2]
    assert len({image.shape for image in images}) > 2 and len({image.dtype for image in images}) == 2
    for image, k in zip(images, labels, strict=True):
        ((expected,), _) = chain.batch([samples[k]], indices=[k], **options)
        assert_same_bits(gv.interop.convert(image, "numpy"), gv.interop.convert(expected, "numpy"))


def test_skipping_keeps_labels_aligned_and_draws_unchanged(backend):
    good, late = files(5), io.EncodedImage(encode(picture(64, 64), "PNG")[:3000])
    mixed = [good[0], io.EncodedImage(b""), good[2], late, good[4], io.EncodedImage("gone.jpg"), "a string"]
    samples, options = [(image, i) for i, image in enumerate(mixed)], {"seed": 0, "device": backend.device}
    (images, labels), errors = CHAIN.batch(samples, on_error="skip", **options)
    assert backend.get(labels).tolist() == [0, 2, 4] and [error.index for error in errors] == [1, 3, 5, 6]
    assert_close(backend.get(images), backend.get(CHAIN.batch(good, **options))[::2])
    assert CHAIN.batch(good, on_error="skip", **options).errors == []
    assert CHAIN.batch([late], on_error="skip", **options).batch is None
    forced = v2.Compose([v2.CenterCrop(8), lambda sample: sample]).batch(samples[:5], on_error="skip", **options)
    assert [error.index for error in forced.errors] == [1, 3] and len(forced.batch[0]) == 3


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("error", [ValueError, TypeError, OSError, AttributeError, KeyError, RuntimeError])
def test_only_the_type_of_an_error_says_whether_it_is_skipped(error):
    def step(image, label):
        if label == 1:
            raise error("mine")
        return image, label

    chain, samples = v2.Compose([CHAIN, step]), list(zip(files(3), range(3), strict=True))
    for make in (
        lambda: chain.batch(samples, on_error="skip", device="cpu").batch,
        lambda: next(iter(gv.data.Loader(samples, chain, 3, on_error="skip", device="cpu"))),
    ):
        if error in (ValueError, TypeError, OSError):
            assert make()[1].tolist() == [0, 2]
        else:
            with pytest.raises(error, match="mine"):
                make()


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        (noise(3, 40, 40), ValueError, "sample 1: .*layout="),
        (noise(40, 40, 4), ValueError, "sample 1: mean has 3 values"),
        (noise(40, 40, 3).astype(complex), TypeError, "sample 1: unsupported dtype"),
        (noise(0, 40, 3), ValueError, "sample 1: .*pixels"),
        ("cat.jpg", TypeError, "sample 1: .*EncodedImage"),
        ((noise(9, 9, 3), noise(4, 4)), ValueError, "sample 1: 2 arrays"),
    ],
)
def test_a_bad_sample_is_named(bad, error, words):
    with pytest.raises(error, match=words):
        CHAIN.batch([noise(40, 40, 3), bad])
    assert CHAIN.batch([noise(40, 40, 3)]).shape == (1, 16, 16, 3)


@pytest.mark.parametrize(
    "options", [{"to": "paddle"}, {"layout": "WHC"}, {"collate": "pad"}, {"on_error": "ignore"}, {"indices": [1, 2]}]
)
def test_bad_options(options):
    with pytest.raises(ValueError):
        CHAIN.batch(files(1), **options)


def test_no_samples_or_one_bare_image():
    for samples in ([], noise(9, 9, 3), files(1)[0]):
        with pytest.raises(ValueError, match="samples"):
            CHAIN.batch(samples)


def test_which_leaves_are_images():
    image, table = noise(8, 8, 3), noise(5, 4)
    flip = v2.RandomHorizontalFlip(1)
    result = flip({"table": table, "image": tv_tensors.Image(image), "path": "a.jpg", "none": None})
    assert list(result) == ["table", "image", "path", "none"] and result["table"] is table
    assert_close(result["image"].data, image[:, ::-1])
    assert_close(flip(np.arange(3), image)[1], image[:, ::-1])
    assert v2.RandomHorizontalFlip(0)(image) is image
    with pytest.raises(ValueError, match="differ in size"):
        CHAIN(files(2))


def test_users_code_gets_real_arrays_and_the_chain_goes_on(backend):
    seen = []

    class Record(v2.Transform):
        def make_params(self, flat_inputs):
            return {"count": len(flat_inputs)}

        def transform(self, inpt, params):
            seen.append((backend.get(inpt).shape, params["count"]))
            return F.vertical_flip(inpt)

    def both(image, table):
        return image, table + 1

    chain = v2.Compose([v2.Resize((8, 9)), Record(), both, v2.RandomVerticalFlip(1)])
    images, tables = chain.batch([(image, np.zeros((2, 2))) for image in files(3)], device=backend.device)
    assert seen == [((8, 9, 3), 1)] * 3 and (tables == 1).all()
    assert_close(backend.get(images), backend.get(v2.Resize((8, 9)).batch(files(3), device=backend.device)))


def test_samples_forced_for_users_code_share_a_launch(machine):
    v2.Compose([v2.Resize((8, 8)), lambda x: x, v2.CenterCrop(4)]).batch(files(6))
    assert machine.launches == [*_jpeg.KERNELS, "weigh", "resize_rgb", "crop_rgb"]


def test_only_subclasses_that_say_so_are_fused():
    seen = {}

    class Inherits(v2.Resize):
        def transform(self, inpt, params):
            seen[type(self).__name__] = isinstance(inpt, np.ndarray)
            return super().transform(inpt, params)

    class Fuses(Inherits):
        fusable = True

    class Peeks(v2.Transform):
        fusable = True

        def transform(self, inpt, params):
            return np.asarray(inpt)

    assert v2.Compose([Inherits(8), Fuses(4)])(noise(9, 9, 3)).shape == (4, 4, 3)
    assert seen == {"Inherits": True, "Fuses": False}
    with pytest.raises(TypeError, match="fusable"):
        Peeks()(noise(9, 9, 3))


def test_one_transform_in_many_threads_and_through_pickle(backend):
    samples, results = files(6), {}
    expected = [backend.get(CHAIN.batch(samples, seed=seed, device=backend.device)) for seed in range(8)]
    chain = pickle.loads(pickle.dumps(CHAIN))

    def work(seed):
        results[seed] = backend.get(chain.batch(samples, seed=seed, device=backend.device))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert_close(np.array([results[seed] for seed in range(8)]), np.array(expected))


def test_a_forked_child_works_after_the_parent_did():
    run_python("""
        import multiprocessing, gpuvision as gv
        from tests.run.test_batch import CHAIN, files
        gv.set_num_threads(3)
        def work(_): return CHAIN.batch(files(8), seed=0, device="cpu").tobytes()
        expected = work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(work, range(4)).get(100) == [expected] * 4
    """)


def test_where_things_run(machine, monkeypatch):
    image, file = noise(20, 20, 3), files(1)[0]
    on_second = F.hflip(image, device="cuda:1")
    assert on_second.device.id == F.hflip(on_second).device.id == F.hflip(on_second, device="gpu").device.id == 1
    assert_close(F.hflip(on_second, device="cpu"), image)
    assert_close(F.hflip(on_second, device="cuda:0").get(), image)
    on_gpu = [CHAIN.batch([file]), CHAIN.batch([image], to="cupy"), v2.Compose([v2.Pad(1, device="mixed")])(image)]
    on_host = [CHAIN(file), CHAIN.batch([image]), CHAIN.batch([file], to="numpy"), CHAIN.batch([file, image])]
    assert {type(x) for x in on_gpu} == {cupy_double.ndarray} and {type(x) for x in on_host} == {np.ndarray}
    with pytest.raises(ValueError, match="different devices"):
        CHAIN.batch([image, on_second])
    with pytest.raises(RuntimeError, match="no GPU cuda:2"):
        F.hflip(image, device="cuda:2")
    monkeypatch.setattr(Driver, "forked", True)
    assert type(CHAIN.batch([file])) is np.ndarray


def test_conflicting_devices():
    with pytest.raises(ValueError, match="conflicting devices"):
        v2.Compose([v2.Resize(8, device="cpu"), v2.Compose([v2.CenterCrop(4, device="gpu")])])
    with pytest.raises(ValueError, match="conflicting devices"):
        v2.Resize(8, device="cuda:0").batch([noise(9, 9, 3)], device="cuda:1")


def test_a_copy_between_devices_warns_once(machine, monkeypatch):
    monkeypatch.setattr(_devices, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        CHAIN.batch(files(2), device="gpu")
        assert not caught
        for _ in range(3):
            F.hflip(noise(4, 4, 3), device="gpu")
    assert [(w.category, w.filename) for w in caught] == [(gv.DeviceCopyWarning, __file__)]


def test_an_unusable_gpu_is_an_error_even_when_skipping():
    code = """
        from tests.run.test_batch import CHAIN, files
        CHAIN.batch(files(1), device="gpu", on_error="skip")
    """
    assert "no usable GPU: the NVIDIA driver" in run_python(code, check=False, CUDA_VISIBLE_DEVICES="").stderr
    no_cupy = run_python("\n        import sys; sys.modules['cupy'] = None" + code, check=False)
    assert "CuPy cannot be imported" in no_cupy.stderr and "cu12" in no_cupy.stderr


def test_thread_count(monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(16))
    (tmp_path / "job/task").mkdir(parents=True)
    (tmp_path / "job/cpu.max").write_text("750000 100000\n")
    (tmp_path / "job/task/cpu.max").write_text("max 100000\n")
    (tmp_path / "membership").write_text("0::/job/task\n")
    quota = _threads._cgroup_cores(tmp_path, tmp_path / "membership")
    monkeypatch.setattr(_threads, "_cgroup_cores", lambda: quota)
    assert gv.get_num_threads() == 8
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert gv.get_num_threads() == 2
    with pytest.raises(ValueError):
        gv.set_num_threads(0)


@pytest.mark.parametrize("threads", [1, 3])
def test_set_num_threads_bounds_the_process(threads):
    run_python(f"""
        import os, gpuvision as gv
        from tests.run.test_batch import CHAIN, files
        gv.set_num_threads(1)
        CHAIN.batch(files(1), device="cpu")
        before = len(os.listdir("/proc/self/task"))
        gv.set_num_threads({threads})
        for _ in range(5):
            CHAIN.batch(files(20), device="cpu")
        assert len(os.listdir("/proc/self/task")) - before == {threads - 1}
    """)
