"""The rules of `_geometry.py`, compiled to run over a batch's rows. Pairs of axes are arrays of shape (2, rows)."""

from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from .._native._intrinsics import pointer
from .._native._jit import kernel
from .._random import INCREMENT, MULTIPLIERS
from . import _geometry
from ._geometry import centred, crop_with, keep_aspect

for _rule in (centred, crop_with, keep_aspect):
    register_jitable(error_model="numpy", _nrt=False)(_rule)

_INCREMENT, _FIRST, _SECOND = map(np.uint64, (INCREMENT, *MULTIPLIERS))


@overload(_geometry.halves, jit_options={"_nrt": False})
def _halves_at(stream: Any) -> Any:
    """In compiled code a stream is a pointer to its counter."""

    def compiled(stream):  # type: ignore[no-untyped-def]  # Numba wants the very same signature.
        stream[0] = z = stream[0] + _INCREMENT
        z = (z ^ z >> np.uint64(30)) * _FIRST
        z = (z ^ z >> np.uint64(27)) * _SECOND
        z ^= z >> np.uint64(31)
        return np.int64(z >> np.uint64(32)), np.int64(z & np.uint64(0xFFFFFFFF))

    compiled.__annotations__ = _halves_at.__annotations__
    return compiled


@kernel
def draw_crops(counters: int, rows: Any, sizes: Any, area: Any, aspect: Any, attempts: int, crops: Any) -> None:
    """`counters` is the address of all the streams' counters. `crops` gets tops, lefts, heights and widths."""
    for k in range(len(rows)):
        stream = pointer(counters + 8 * rows[k], np.uint64)
        crop = crop_with(stream, sizes[0, k], sizes[1, k], area, aspect, attempts)
        crops[0, k], crops[1, k], crops[2, k], crops[3, k] = crop


@kernel
def resize_all(sizes: Any, shorter: int, longest: int, resized: Any) -> None:
    for k in range(sizes.shape[1]):
        resized[0, k], resized[1, k] = keep_aspect(sizes[0, k], sizes[1, k], shorter, longest)


@kernel
def centre_all(margins: Any) -> None:
    """Replace each by the offset of a centred crop."""
    for k in range(margins.shape[1]):
        margins[0, k], margins[1, k] = centred(margins[0, k]), centred(margins[1, k])
