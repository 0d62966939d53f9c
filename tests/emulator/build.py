"""Compiling a kernel's source for the emulator."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

RUNTIME = Path(__file__).with_name("runtime.h")
CACHE = Path(__file__).parents[2] / "build" / "emulator"
SANITIZED = os.environ.get("GPUVISION_EMULATOR_SANITIZE") == "1"

FLAGS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique"]
FLAGS += ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZED else ["-O2"]


@cache
def build(source, name):
    exports = " ".join(f"EXPORT_KERNEL({each})" for each in re.findall(r"^KERNEL (\w+)", source, re.M) or [name])
    text = f"{RUNTIME.read_text()}\n{source.replace('#include <cuda_fp16.h>', '')}\n{exports}\n"
    library = CACHE / f"{hashlib.sha256(repr((text, FLAGS)).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}.tmp")
        # Shadow stacks would reject the fibers' stack switch.
        command = ["g++", *FLAGS, "-fcf-protection=none", "-x", "c++", "-", "-o", partial]
        result = subprocess.run(command, input=text, text=True, capture_output=True)
        assert result.returncode == 0, result.stderr
        partial.replace(library)
    launch = ctypes.PyDLL(str(library))[f"launch_{name}"]  # PyDLL keeps the GIL, and the fibers are global.
    launch.restype = ctypes.c_char_p
    return launch


def sanitizer_environment():
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    standard = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True).strip()
    options = "detect_leaks=0:detect_stack_use_after_return=0"
    return {"LD_PRELOAD": f"{library} {standard}", "ASAN_OPTIONS": options, "GPUVISION_EMULATOR_SANITIZE": "1"}
