import gc
import itertools

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.interop import convert
from gpuvision.interop._dtypes import as_dtype
from gpuvision.interop._host_memory import aligned_empty
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, assert_same_bits, jpeg, noise, require, run_python, train_chain

NAMES = ["numpy", "torch", "jax", "tensorflow"]


def own(values, name):
    """An array that the framework itself allocated on the host."""
    module = require(name)
    if name == "numpy":
        array, _ = aligned_empty(values.shape, values.dtype)
        array[...] = values
        return array
    if name == "torch":
        as_bits = module.from_numpy(values.view(f"i{values.itemsize}").copy()).clone()
        return as_bits.view(getattr(module, values.dtype.name))
    if name == "jax":
        return module.numpy.array(values, device=module.devices("cpu")[0])
    with module.device("CPU"):
        return module.constant(values)


def address(array):
    return array.data_ptr() if hasattr(array, "data_ptr") else np.asarray(array).ctypes.data


def values_of(array):
    """After an op of the framework's own, which is where TensorFlow aborts on a bad buffer."""
    if hasattr(array, "data_ptr"):
        bits = array.clone().view(getattr(require("torch"), f"int{8 * array.itemsize}"))
        return bits.numpy().view(as_dtype(array.dtype))
    return np.asarray(
        require("tensorflow").stack([array, array])[0] if hasattr(array, "backing_device") else array.copy()
    )


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(NAMES, 2)))
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "bool", "float16", "bfloat16", "float32", "int32"])
def test_every_pair_shares_memory(source, target, dtype):
    values = noise(5, 7, 3, dtype=dtype)
    given = own(values, source)
    result, where = convert(given, target), address(given)
    assert type(result) is type(own(values, target))
    assert address(result) == where
    del given
    gc.collect()
    assert_same_bits(values_of(result), values)


@pytest.mark.parametrize("target", NAMES)
def test_awkward_arrays_are_copied_correctly(target):
    require(target)
    base = own(noise(6, 8, 4, dtype="float32"), "numpy")
    locked = base.view()
    locked.flags.writeable = False
    misaligned = [base.ravel()[4:], np.frombuffer(bytearray(b"\0" + base.tobytes()), np.float32, offset=1)]
    views = [base[::-1], base[:1][::-1], base[1:4, ::2], base.transpose(2, 0, 1), np.broadcast_to(base[0], (2, 8, 4))]
    for array in [locked, *misaligned, *views, base.astype(">f4"), base[:0], base[:, :0], base[0, 0, 0, ...]]:
        assert_close(values_of(convert(array, target)).astype(np.float32), array.astype(np.float32))
    assert target != "torch" or address(convert(locked, target)) != address(locked)


def test_jax_narrows_but_never_wraps():
    require("jax")
    assert convert(np.arange(3), "jax").dtype == np.int32 and convert(np.ones(3), "jax").dtype == np.float32
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        convert(np.array([2**32 + 5]), "jax")


def test_any_dlpack_producer_comes_back_as_numpy():
    image = noise(5, 7, 3)

    class Producer:
        __dlpack__, __dlpack_device__ = image.__dlpack__, image.__dlpack_device__

    assert address(convert(Producer(), "numpy")) == address(image)
    assert_close(F.hflip(Producer()), image[:, ::-1])
    assert_close(v2.RandomVerticalFlip(1).batch([(Producer(), 3)])[0][0], image[::-1])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_what_goes_in_comes_out(name, dtype):
    stack, chain = noise(2, 30, 40, 3), train_chain(8, dtype=dtype)
    given = own(np.moveaxis(stack, -1, -3) if name == "torch" else stack, name)
    for call in (chain, chain.batch, lambda x: chain(tv_tensors.Video(x)).data, lambda x: chain.batch(list(x))):
        gv.manual_seed(0)
        expected = call(stack)
        gv.manual_seed(0)
        result = call(given)
        assert type(result) is type(given)
        assert_same_bits(np.moveaxis(values_of(result), -3, -1) if name == "torch" else values_of(result), expected)


@pytest.mark.parametrize("name", NAMES)
def test_to_gives_plain_arrays_in_the_frameworks_layout(name):
    kind, data = type(own(noise(1), name)), jpeg(20, 30)
    samples = [(tv_tensors.Image(io.decode(data)), {"label": i, "name": "a"}) for i in range(2)]
    images, target = v2.CenterCrop((4, 6)).batch(samples, to=name)
    assert (type(images), type(target["label"]), target["name"]) == (kind, kind, ["a", "a"])
    assert tuple(images.shape) == ((2, 3, 4, 6) if name == "torch" else (2, 4, 6, 3))
    assert tuple(v2.CenterCrop((4, 6)).batch(samples, to=name, layout="CHW")[0].shape) == (2, 3, 4, 6)
    images, targets = v2.CenterCrop((4, 6)).batch(samples, to=name, collate="list")
    assert type(images[1]) is type(targets[1]["label"]) is kind
    assert tuple(io.decode(data, to=name).shape) == ((3, 20, 30) if name == "torch" else (20, 30, 3))


@pytest.mark.parametrize("name", NAMES)
def test_a_large_result_is_not_overwritten_while_any_view_of_it_lives(name):
    require(name)
    grow = v2.Resize((1500, 1500), "nearest")
    kept = [convert(grow.batch([np.full((1, 1, 3), k, np.uint8)], to=name), "numpy")[0, 1:] for k in range(4)]
    assert [(view.min(), view.max()) for view in kept] == [(k, k) for k in range(4)]
    last = kept.pop().ctypes.data
    assert (
        convert(grow.batch([np.zeros((1, 1, 3), np.uint8)], to=name), "numpy")[0, 1:].ctypes.data == last
        or name == "jax"
    )


def test_no_framework_is_imported_unasked():
    run_python("""
        import sys, gpuvision as gv
        heavy = {"torch", "torchvision", "jax", "tensorflow", "cupy", "numba"}
        from gpuvision import interop, io, tv_tensors
        from gpuvision.transforms import v2
        assert not heavy & set(sys.modules)
        from gpuvision._base._synthetic import jpeg
        v2.Compose([v2.Resize(4), v2.ToDtype("float16")]).batch([(io.EncodedImage(jpeg(9, 9)), 1)], device="cpu")
        assert heavy & set(sys.modules) == {"numba"}
        assert type(tv_tensors.Image([[1]]).data).__module__ == "numpy"
    """)


def test_a_missing_framework():
    code = "import sys, numpy, gpuvision as gv; sys.modules['jax'] = None; gv.interop.convert(numpy.ones(1), 'jax')"
    assert "ImportError: to='jax' needs jax" in run_python(code, check=False).stderr


def test_what_cannot_be_taken():
    torch, jax, tf = require("torch"), require("jax"), require("tensorflow")

    class OnMetal:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 8, 0

    for call, error, words in [
        (lambda: convert([1, 2], "torch"), TypeError, "expected an array"),
        (lambda: convert(np.array(["a"]), "tensorflow"), TypeError, "unsupported dtype"),
        (lambda: F.hflip(OnMetal()), ValueError, "CPU or an NVIDIA GPU"),
        (lambda: F.hflip(torch.ones(3, 4, 4, device="meta")), ValueError, "'meta' are not supported"),
        (lambda: convert(torch.ones(3, requires_grad=True), "numpy"), ValueError, "requires grad.*detach"),
        (lambda: F.hflip(torch.ones(3, 4, 4, dtype=torch.cfloat)), TypeError, "unsupported dtype"),
        (lambda: F.hflip(torch.ones(4, 4).to_sparse()), TypeError, "to_dense"),
        (lambda: torch.vmap(F.hflip)(torch.ones(2, 3, 4, 4)), TypeError, "outside vmap"),
        (lambda: jax.jit(v2.Resize(2))(np.ones((4, 4, 3))), TypeError, "tracer.*before"),
        (lambda: jax.vmap(F.hflip)(np.ones((2, 4, 4, 3))), TypeError, "tracer"),
        (lambda: tf.function(F.hflip, autograph=False)(tf.ones((4, 4, 3))), TypeError, "symbolic.*tf_map"),
        (lambda: F.hflip(tf.constant([["a"]])), TypeError, "unsupported dtype"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert F.hflip(tf.Variable([[1.0, 2.0]])).numpy().tolist() == [[2, 1]]


def test_a_sharded_array():
    require("jax")
    code = """
        import jax, numpy as np, gpuvision as gv
        from gpuvision.transforms.v2 import functional as F
        devices = jax.devices("cpu")
        assert F.hflip(jax.device_put(np.ones((4, 4, 3), "f4"), devices[1])).devices() == {devices[1]}
        sharding = jax.NamedSharding(jax.sharding.Mesh(devices, "n"), jax.P("n"))
        F.hflip(jax.device_put(np.ones((2, 4, 4, 3), "f4"), sharding))
    """
    stderr = run_python(code, check=False, XLA_FLAGS="--xla_force_host_platform_device_count=2").stderr
    assert "spread over 2 devices" in stderr and "addressable_shards" in stderr
