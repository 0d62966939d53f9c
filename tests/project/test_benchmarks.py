"""The GPU benchmarks get few chances to run, so they must not break unnoticed. Nothing is timed here."""

import os
import subprocess
import sys

import pytest

from benchmarks import _gpu_files, chart, gpu, host
from benchmarks._idle_gpu import idle_gpu
from gpuvision._decode import _first_use
from gpuvision.raw_kernels import _jpeg

from ..support import ROOT, jpeg

REAL_COMPARISON = _first_use.compare_with_pillow  # The emulator leaves it out.


def test_the_gpu_benchmark_runs(machine, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "installed", lambda module: False)
    gpu.run([jpeg(40, 50)], rounds=1, batches=2)
    report = capsys.readouterr().out
    assert report.count("###") == 10 and "FAILED" not in report
    assert all(words in report for words in ("gpuvision, builtin", "gpuvision, nvimgcodec", "| jpeg_guess |"))


def test_a_failing_decoder_or_peer_costs_only_its_own_figures(machine, monkeypatch, capsys):
    def broken(*_):
        raise RuntimeError("no luck")

    machine.nvimgcodec.starts = False
    monkeypatch.setattr(_first_use, "compare_with_pillow", REAL_COMPARISON)
    monkeypatch.setattr(gpu, "installed", lambda module: module == "nvidia.dali")
    monkeypatch.setattr(_gpu_files, "dali", broken)
    monkeypatch.setattr(_gpu_files, "kernel_times", broken)
    gpu.run([jpeg(40, 50)], rounds=1, batches=1, sections=["kernels", "peers"])
    report = capsys.readouterr().out
    assert report.count("###") == 3 and "| gpuvision, builtin" in report
    assert "nvimgcodec is left out" in report and "FAILED: eval, DALI" in report and "no luck" in report


def test_on_gpu_keeps_the_output_of_a_step_that_runs_out_of_time(tmp_path):
    (tmp_path / "python").write_text(f"#!{sys.executable}\nimport time\nprint('a figure')\ntime.sleep(60)\n")
    (tmp_path / "python").chmod(0o755)
    settings = {"OUT": str(tmp_path), "PYTHON": str(tmp_path / "python"), "STEP_SECONDS": "2"}
    environment = {**os.environ, **settings, "STEPS": "time-files time-ops", "PYTHONUNBUFFERED": ""}
    assert subprocess.run([ROOT / "benchmarks/on_gpu.sh"], env=environment, capture_output=True).returncode == 1
    report = (tmp_path / "gpu-report.md").read_text()
    assert report.count("a figure") == report.count("status 124") == 2


def test_the_host_benchmark_runs_the_whole_gpu_path(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(40, 50))
    case = host.cases()["imagenet_train"]
    with idle_gpu() as launched, host.loader_for(case, [str(tmp_path / "a.jpg")], 16) as loader:
        holding, in_all = host.microseconds(case, loader)
    assert 0 < holding < in_all
    assert sorted(launched) == sorted([*_jpeg.KERNELS, "weigh", "resize_rgb"] * host.BATCHES)


@pytest.mark.parametrize("name", [name for name in host.cases() if "nvImageCodec" not in name])
def test_a_further_sample_costs_almost_no_python_calls(tmp_path, name):
    (tmp_path / "a.jpg").write_bytes(jpeg(400, 500))
    case, paths = host.cases()[name], [str(tmp_path / "a.jpg")]
    with idle_gpu():
        assert host.calls_per_sample(case, paths) <= (20 if case.has_boxes else 2)


def test_on_gpu_without_a_gpu_says_so(tmp_path):
    environment = {**os.environ, "OUT": str(tmp_path), "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.run([ROOT / "benchmarks/on_gpu.sh"], env=environment, capture_output=True).returncode == 2
    assert "no usable GPU" in (tmp_path / "gpu-report.md").read_text()


def test_the_chart_shows_the_recorded_figures():
    assert (ROOT / "docs/speed.svg").read_text() == chart.chart(), "run python -m benchmarks.chart"
