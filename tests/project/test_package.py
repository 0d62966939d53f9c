"""What a user installs and imports."""

import ast
import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from ..support import MODULES, ROOT, run_python


@pytest.mark.parametrize("name", ["gpuvision", *(f"gpuvision.{name}" for name in MODULES)])
def test_every_public_name_is_listed_and_has_a_docstring(name):
    module = importlib.import_module(name)
    visible = {key for key, value in vars(module).items() if key[0] != "_" and not inspect.ismodule(value)}
    assert visible <= set(module.__all__) or name.endswith("ray")
    for value in (getattr(module, key) for key in module.__all__):
        assert value.__doc__, value
        for key, member in vars(value).items() if isinstance(value, type) else ():
            if key[0] != "_" and (inspect.isfunction(member) or isinstance(member, property | staticmethod)):
                assert inspect.getdoc(getattr(value, key)), (value, key)


def test_a_wheel_runs_the_main_job_with_no_extra(tmp_path):
    for name in ("gpuvision", "interop", "raw_kernels"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("interop", "raw_kernels"):  # As Git for Windows checks a link out.
        (tmp_path / "gpuvision" / name).unlink()
        (tmp_path / "gpuvision" / name).write_text(f"../{name}")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."], cwd=tmp_path, check=True)
    wheel = zipfile.ZipFile(next(tmp_path.glob("*.whl")))
    sources = [*ROOT.glob("raw_kernels/*.cu*"), *ROOT.glob("raw_kernels/*.py"), *ROOT.glob("interop/*.py")]
    wanted = {f"gpuvision/{path.relative_to(ROOT)}" for path in sources}
    assert wanted | {str(path.relative_to(ROOT)) for path in ROOT.glob("gpuvision/**/*.py")} <= set(wheel.namelist())
    wheel.extractall(site := tmp_path / "site")
    run_python(f"""
        import sys
        sys.path[0] = {str(site)!r}
        sys.modules.update(dict.fromkeys("cupy nvidia torch jax tensorflow".split()))
        import gpuvision as gv
        from gpuvision._base._synthetic import jpegs
        assert gv.__file__.startswith(sys.path[0])
        (batch,) = gv.data.Loader(jpegs(2), gv.recipes.imagenet_train(), 2, layout="CHW")
        assert batch.shape == (2, 3, 224, 224)
    """)


@pytest.mark.parametrize(
    ("header", "extra"),
    [
        ("Driver Version: 570.86   CUDA Version: 12.8", "cu12"),
        ("KMD Version: 610.43   CUDA UMD Version: 13.3", "cu13"),
        ("", "cpu"),
    ],
)
def test_the_demo_installs_the_drivers_extra(tmp_path, header, extra):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '| NVIDIA-SMI 570.86   {header} |'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "--dry-run", "--always-make", "demo"]
    assert f'".[{extra}]"' in subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout


def test_no_test_file_imports_from_another():
    for path in ROOT.glob("tests/**/*.py"):
        imports = [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert not [line for line in map(ast.unparse, imports) if re.search(r"\btest_", line)], path
