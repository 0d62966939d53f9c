"""Most CPU kernels use raw addresses, so their inputs and outputs are put right against unreadable pages."""

import ctypes
import math
import mmap
import random

import numpy as np

from gpuvision import tv_tensors
from gpuvision.interop import _framework

from ..support import ROOT, Backend, noise, run_python

draw = random.Random(0)


def fenced(shape, dtype):
    size = math.prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), mmap.PAGESIZE, 0) == 0
    array = np.ndarray(shape, dtype, memory, mmap.PAGESIZE + draw.choice([0, room - size]))
    return array, array.ctypes.data


def fenced_copy(values):
    array, _ = fenced(values.shape, values.dtype)
    array[...] = values
    return array


def run_chains():
    from ..run.test_fusion import Steps, one_by_one

    _framework.aligned_empty = fenced
    for _ in range(1500):
        layout, dtype = draw.choice(["HWC", "CHW"]), draw.choice(["uint8", "uint8", "float32", "uint16"])
        size, channels = [draw.randint(1, 70), draw.randint(1, 70)], [draw.choice([1, 3, 3, 4])]
        array = fenced_copy(noise(*(size + channels if layout == "HWC" else channels + size), dtype=dtype))
        view = array[tuple(slice(None, None, draw.choice([1, 1, 1, -1, 2])) for _ in range(3))]
        image = tv_tensors.Image(view, layout=layout)
        steps, expected = one_by_one(draw, tv_tensors.Image(view.copy(), layout=layout))
        np.testing.assert_array_equal(Steps(steps)(image).data.astype(float), expected.data.astype(float))


def run_ops():
    from gpuvision._backends.cpu_ops import _roi

    from ..ops.test_roi import random_calls

    _framework.aligned_empty = _roi.aligned_empty = fenced
    assert all(np.isfinite(result).all() for result in random_calls(Backend("cpu"), 1, 300, fenced_copy))


def test_no_chain_strays_past_either_end():
    run_python("from tests.backends.test_cpu_bounds import run_chains; run_chains()", MALLOC_CHECK_="3")


def test_no_op_strays_with_bounds_checks_on():
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(ROOT / "build/checked")}
    run_python("from tests.backends.test_cpu_bounds import run_ops; run_ops()", **settings)
