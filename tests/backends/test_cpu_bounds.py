"""Most CPU kernels use raw addresses, so their inputs and outputs are put right against unreadable pages."""

import random

import numpy as np

from gpuvision import tv_tensors
from gpuvision._backends.cpu_ops import _roi
from gpuvision.interop import _framework

from ..fenced import fenced, fenced_copy
from ..ops.cases import random_calls
from ..random_steps import Steps, one_by_one
from ..support import ROOT, Backend, noise, run_python


def run_chains():
    _framework.aligned_empty, draw = fenced, random.Random(0)
    for _ in range(1500):
        layout, dtype = draw.choice(["HWC", "CHW"]), draw.choice(["uint8", "uint8", "float32", "uint16"])
        size, channels = [draw.randint(1, 70), draw.randint(1, 70)], [draw.choice([1, 3, 3, 4])]
        array = fenced_copy(noise(*(size + channels if layout == "HWC" else channels + size), dtype=dtype))
        view = array[tuple(slice(None, None, draw.choice([1, 1, 1, -1, 2])) for _ in range(3))]
        image = tv_tensors.Image(view, layout=layout)
        steps, expected = one_by_one(draw, tv_tensors.Image(view.copy(), layout=layout))
        np.testing.assert_array_equal(Steps(steps)(image).data.astype(float), expected.data.astype(float))


def run_ops():
    _framework.aligned_empty = _roi.aligned_empty = fenced
    assert all(np.isfinite(result).all() for result in random_calls(Backend("cpu"), 1, 300, fenced_copy))


def test_no_chain_strays_past_either_end():
    run_python("from tests.backends.test_cpu_bounds import run_chains; run_chains()", MALLOC_CHECK_="3")


def test_no_op_strays_with_bounds_checks_on():
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(ROOT / "build/checked")}
    run_python("from tests.backends.test_cpu_bounds import run_ops; run_ops()", **settings)
