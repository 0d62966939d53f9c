"""Assembling a kernel's source, and launching it with checked arguments."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._op_arguments import MOST_LEVELS, NMS_CHUNK, OP_SIZES, PoolKind, op_structs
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
    "u8": np.dtype(np.uint8),
    "u32": np.dtype(np.uint32),
    **STRUCTS,
}


class Parameter(NamedTuple):
    name: str
    dtype: np.dtype
    is_pointer: bool


class Kernel:
    """The `__global__` function `name`, in the file `name`.cu.

    Without `all_ops` it lacks the instructions from `Op.CLAMP` on, and so needs fewer registers and compiles sooner.
    One that `cuts` stores tiles and patches, and nothing else.
    """

    types = _TYPES

    def __init__(self, name: str, text: str | None = None, all_ops: bool = False, cuts: bool = False) -> None:
        self.name = self.file = name
        self.all_ops, self.cuts = all_ops, cuts
        self._text = text

    @cached_property
    def source(self) -> str:
        """One translation unit. Headers are pasted in, because CuPy's cache does not notice edits to them."""
        return self._finished(_paste_includes(self._text or (_FOLDER / f"{self.file}.cu").read_text(), set()))

    def _finished(self, body: str) -> str:
        variant = f"ALL_OPS = {int(self.all_ops)}, CUTS = {int(self.cuts)}"
        constants = f"{variant}, LINK = {LINK.size // 4}, BINS = {HISTOGRAM_BINS}"
        return prelude(constants, ENUMS) + body.replace("ASSERT_TABLE_LAYOUT;", layout_assertions(STRUCTS))

    @cached_property
    def parameters(self) -> list[Parameter]:
        declaration = re.search(rf"(?:__global__[^;{{]*?\b|KERNEL ){self.name}\(([^)]*)\)", self.source)
        assert declaration is not None, f"{self.file}.cu declares no kernel called {self.name}"
        words = [re.sub(r"\b(const|__restrict__|BY_VALUE)\b", "", text) for text in declaration[1].split(",")]
        return [Parameter(w.split()[-1], self.types[w.replace("*", " ").split()[0]], "*" in w) for w in words]

    @cached_property
    def pointer_names(self) -> list[str]:
        """Of all its parameters, if they are all pointers."""
        if not all(parameter.is_pointer for parameter in self.parameters):
            raise TypeError(f"{self.name} takes more than pointers")
        return [parameter.name for parameter in self.parameters]

    def compile(self, gpu: Any) -> Any:
        return gpu.function(self.source, self.name, OPTIONS)

    def launch(self, queue: Any, blocks: int, *arguments: Any) -> None:
        """Run `blocks` blocks on `queue`, which must be active. CuPy checks nothing, so we check it all."""
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, got {len(arguments)}")
        if not 0 < blocks <= MAX_BLOCKS:
            raise ValueError(f"{self.name} cannot run {blocks} blocks")
        _check_arguments(self.name, zip(self.parameters, arguments, strict=True), queue.gpu)
        queue.launch(queue.gpu.function(self.source, self.name, OPTIONS), blocks, THREADS, arguments)


def launch_in_order(queue: Any, grids: Iterable[tuple[Kernel, int]], pointers: dict[str, Any]) -> None:
    """Run each kernel with its number of blocks. They share `pointers`, which are `MemoryPointer`s, by name."""
    if set(map(type, pointers.values())) != {queue.gpu.cupy.cuda.MemoryPointer}:
        raise TypeError("kernels that share their arguments take only pointers")
    for kernel, blocks in grids:
        if not 0 < blocks <= MAX_BLOCKS:
            raise ValueError(f"{kernel.name} cannot run {blocks} blocks")
        own = tuple(map(pointers.__getitem__, kernel.pointer_names))
        queue.launch(queue.gpu.function(kernel.source, kernel.name, OPTIONS), blocks, THREADS, own)


class OpKernel(Kernel):
    """One of the kernels in `file`.cu, with `real` for its type Real."""

    def __init__(self, file: str, name: str, real: np.dtype) -> None:
        super().__init__(name)
        self.file, self.real = file, real
        self.types = {**_TYPES, **op_structs(real), "Real": real}

    def _finished(self, body: str) -> str:
        sizes = {"MOST_LEVELS": MOST_LEVELS, "NMS_CHUNK": NMS_CHUNK, **OP_SIZES}
        constants = prelude(", ".join(f"{name} = {size}" for name, size in sizes.items()), [PoolKind])
        body = body.replace("ASSERT_OP_LAYOUT;", layout_assertions(op_structs(self.real)))
        return f"using Real = {'float' if self.real == np.float32 else 'double'};\n{constants}{body}"


def _check_arguments(kernel: str, pairs: Iterable[tuple[Parameter, Any]], gpu: Any) -> None:
    """Raise unless each argument is what its parameter declares. `kernel` is for the message.

    A `MemoryPointer` into memory that the caller has just allocated may stand for an array, and is far cheaper to make.
    """
    device_array, pointer = gpu.cupy.ndarray, gpu.cupy.cuda.MemoryPointer
    for (name, dtype, is_pointer), argument in pairs:
        is_struct = dtype.fields is not None
        if is_pointer and type(argument) is pointer:
            fits, wanted = not argument.ptr % dtype.alignment, "aligned"
        elif not is_pointer:
            fits, wanted = isinstance(argument, np.generic) and argument.dtype == dtype, "a NumPy {dtype} scalar"
        elif not isinstance(argument, device_array) or argument.device.id != gpu.index:
            fits, wanted = False, "an array on cuda:{device}"
        elif not argument.flags.c_contiguous or argument.data.ptr % dtype.alignment:
            fits, wanted = False, "contiguous and aligned"
        elif is_struct:  # CuPy has no structured arrays, so structs travel as bytes.
            fits = argument.dtype == np.uint8 and argument.nbytes % dtype.itemsize == 0
            wanted = "the bytes of whole {dtype.itemsize}-byte structs"
        else:
            fits, wanted = argument.dtype == dtype, "of {dtype}"
        if not fits:
            raise TypeError(f"argument {name} of {kernel} must be {wanted.format(dtype=dtype, device=gpu.index)}")


def _paste_includes(text: str, seen: set[str]) -> str:
    def paste(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return _paste_includes((_FOLDER / match[1]).read_text(), seen)

    return re.sub(r'^#include "(.+)"$', paste, text, flags=re.MULTILINE)


def prelude(constants: str, enums: Iterable[Any]) -> str:
    lines = [f"[[maybe_unused]] constexpr int THREADS = {THREADS}, {constants};"]
    for enum in enums:
        members = ", ".join(f"{member.name} = {member.value}" for member in enum)
        lines.append(f"enum class {enum.__name__} : int {{ {members} }};")
    return "\n".join(lines) + "\n"


def layout_assertions(structs: dict[str, np.dtype]) -> str:
    sizes, offsets = [], []
    for name, dtype in structs.items():
        sizes.append(f'static_assert(sizeof({name}) == {dtype.itemsize}, "{name}");')
        for field, (member, offset, *_) in (dtype.fields or {}).items():
            sizes.append(f'static_assert(sizeof({name}::{field}) == {member.itemsize}, "{name}.{field}");')
            offsets.append(f'static_assert(offsetof({name}, {field}) == {offset}, "{name}.{field}");')
    # NVRTC has no constant offsetof, so the offsets are checked when a host compiler builds the same source.
    return "\n".join([*sizes, "#ifndef __CUDACC_RTC__", *offsets, "#endif"])
