"""On a GPU, the Python that runs for each batch is what limits the speed. So its calls are counted."""

import pytest

import gpuvision as gv
from benchmarks import host
from benchmarks._idle_gpu import idle_gpu

from ..support import jpeg, require

# The second release took about 1,200 calls for imagenet_train, 2,600 for ssd, 2,000 for DETR and 4,100 for yolo.
MOST_CALLS = {"imagenet_train": 600, "imagenet_eval": 600, "ssd": 1300, "detr_multiscale": 1200, "yolo": 2400}


@pytest.mark.parametrize(("recipe", "most"), MOST_CALLS.items())
def test_a_loaders_batch_takes_few_python_calls(tmp_path, recipe, most):
    require("nvidia.nvimgcodec")
    gv.set_num_threads(2)
    paths = [str(tmp_path / f"{k}.jpg") for k in range(8)]
    for k, path in enumerate(paths):
        (tmp_path / path).write_bytes(jpeg(300 + 20 * k, 500 - 15 * k, k))
    with idle_gpu() as launched:
        case = host.cases()[recipe]
        calls = host.calls_per_batch(case, paths, case.batch_size)
    assert "jpeg_colour" in launched and {"resize_rgb", "resample"} & set(launched)
    assert most / 2 < calls <= most
