"""The GPU benchmarks get few chances to run, so they must not break unnoticed. Nothing is timed here."""

import contextlib
import os
import subprocess
import sys

from benchmarks import _imagenet, chart, gpu, host

from .support import ROOT, jpeg


def test_the_gpu_benchmark_runs(machine, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "installed", lambda module: False)
    gpu.run([jpeg(40, 50)], rounds=1)
    assert capsys.readouterr().out.count("###") == 9


def test_the_host_benchmark_runs_the_whole_gpu_path():
    with contextlib.ExitStack() as stack:
        host.idle_gpu(stack)
        launched = []
        host._cuda.KERNELS["resample", False].launch = lambda queue, blocks, *rest: launched.append(blocks)
        for build in (host.everything, host.without_files):
            build(_imagenet.our_chain("train"), [jpeg(40, 50)] * 2)()
    assert launched == [2 * 49] * 2


def test_on_gpu_without_a_gpu_says_so(tmp_path):
    environment = {**os.environ, "OUT": str(tmp_path), "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run([ROOT / "benchmarks/on_gpu.sh"], env=environment, capture_output=True).returncode == 2
    assert "no usable GPU" in (tmp_path / "gpu-report.md").read_text()


def test_the_chart_shows_the_recorded_figures():
    assert (ROOT / "docs/speed.svg").read_text() == chart.chart(), "run python -m benchmarks.chart"
