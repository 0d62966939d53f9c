"""Assembling a kernel's source, and launching it with checked arguments."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._table import ENUMS, HISTOGRAM_BINS, LINK, STRUCTS

# A contracted multiply-add would round differently from the CPU kernels, and from the same steps run one by one.
OPTIONS = ("--std=c++17", "--fmad=false")
THREADS = 256
MAX_BLOCKS = 2**31 - 1

_FOLDER = Path(__file__).parent
_TYPES: dict[str, np.dtype] = {
    "int": np.dtype(np.int32),
    "float": np.dtype(np.float32),
    "i64": np.dtype(np.int64),
    **STRUCTS,
}


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_pointer: bool


class Kernel:
    """The `__global__` function `name`, in the file `name`.cu.

    Without `all_ops` it lacks the instructions from `Op.CLAMP` on, and so needs fewer registers and compiles sooner.
    """

    def __init__(self, name: str, text: str | None = None, all_ops: bool = False) -> None:
        self.name = name
        self.all_ops = all_ops
        self._text = text

    @cached_property
    def source(self) -> str:
        """One translation unit. Headers are pasted in, because CuPy's cache does not notice edits to them."""
        text = self._text or (_FOLDER / f"{self.name}.cu").read_text()
        body = _paste_includes(text, set()).replace("ASSERT_TABLE_LAYOUT;", _layout_assertions())
        return f"constexpr bool ALL_OPS = {int(self.all_ops)};\n{_prelude()}{body}"

    @cached_property
    def parameters(self) -> list[Parameter]:
        declaration = re.search(rf"__global__[^;{{]*?\b{self.name}\(([^)]*)\)", self.source)
        assert declaration is not None, f"{self.name}.cu declares no kernel of that name"
        words = [re.sub(r"\b(const|__restrict__)\b", "", text) for text in declaration[1].split(",")]
        return [Parameter(w.split()[-1], _TYPES[w.replace("*", " ").split()[0]], "*" in w) for w in words]

    def compile(self, gpu: Any) -> Any:
        return gpu.function(self.source, self.name, OPTIONS)

    def launch(self, queue: Any, blocks: int, *arguments: Any) -> None:
        """Run `blocks` blocks on `queue`, which must be active. CuPy checks nothing, so we check it all."""
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, got {len(arguments)}")
        if not 0 < blocks <= MAX_BLOCKS:
            raise ValueError(f"{self.name} cannot run {blocks} blocks")
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            problem = _mismatch(parameter, argument, queue.gpu)
            if problem:
                raise TypeError(f"argument {parameter.name} of {self.name} must be {problem}")
        queue.launch(self.compile(queue.gpu), blocks, THREADS, arguments)


def _mismatch(parameter: Parameter, argument: Any, gpu: Any) -> str | None:
    dtype = parameter.dtype
    if not parameter.is_pointer:
        return None if isinstance(argument, np.generic) and argument.dtype == dtype else f"a NumPy {dtype} scalar"
    if not isinstance(argument, gpu.cupy.ndarray) or argument.device.id != gpu.index:
        return f"an array on cuda:{gpu.index}"
    if not argument.flags.c_contiguous or argument.data.ptr % dtype.alignment:
        return "contiguous and aligned"
    if dtype.fields is not None:  # CuPy has no structured arrays, so structs travel as bytes.
        whole = argument.dtype == np.uint8 and argument.nbytes % dtype.itemsize == 0
        return None if whole else f"the bytes of whole {dtype.itemsize}-byte structs"
    return None if argument.dtype == dtype else f"of {dtype}"


def _paste_includes(text: str, seen: set[str]) -> str:
    def paste(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return _paste_includes((_FOLDER / match[1]).read_text(), seen)

    return re.sub(r'^#include "(.+)"$', paste, text, flags=re.MULTILINE)


def _prelude() -> str:
    lines = [f"constexpr int THREADS = {THREADS}, LINK = {LINK.size // 4}, BINS = {HISTOGRAM_BINS};"]
    for enum in ENUMS:
        members = ", ".join(f"{member.name} = {member.value}" for member in enum)
        lines.append(f"enum class {enum.__name__} : int {{ {members} }};")
    return "\n".join(lines) + "\n"


def _layout_assertions() -> str:
    sizes, offsets = [], []
    for name, dtype in STRUCTS.items():
        sizes.append(f'static_assert(sizeof({name}) == {dtype.itemsize}, "{name}");')
        for field, (member, offset, *_) in (dtype.fields or {}).items():
            sizes.append(f'static_assert(sizeof({name}::{field}) == {member.itemsize}, "{name}.{field}");')
            offsets.append(f'static_assert(offsetof({name}, {field}) == {offset}, "{name}.{field}");')
    # NVRTC has no constant offsetof, so the offsets are checked when a host compiler builds the same source.
    return "\n".join([*sizes, "#ifndef __CUDACC_RTC__", *offsets, "#endif"])
