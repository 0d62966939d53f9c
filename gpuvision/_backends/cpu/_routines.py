"""The routines that kernels call by address.

Each is compiled when a chain first needs it, so the first result waits for a handful and not for all of them.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..._native._jit import routine
from ...raw_kernels._table import Element
from . import (
    _blur,
    _bytes,
    _colour,
    _move,
    _pieces,
    _place,
    _pointwise,
    _positions,
    _resample,
    _runs,
    _slots,
    _statistics,
    _warp,
    _warp_blend,
)
from ._slots import LOAD, OP, STORE

_FUNCTIONS: dict[int, Callable[..., int]] = {
    **{LOAD + element: _runs.LOADERS.get(element, _runs.load_any) for element in Element},
    **{STORE + element: _runs.STORERS.get(element, _runs.store_wide) for element in Element},
    _slots.GATHER: _runs.gather,
    _slots.BLUR: _blur.blur_line,
    _slots.PICK: _warp.pick_line,
    _slots.BLEND: _warp_blend.blend_line,
    _slots.EQUALIZE: _statistics.equalize,
    _slots.PLACE: _place.place,
    _slots.STORE_PIECES: _pieces.store_pieces,
    _slots.MOVE: _move.move,
    _slots.COPY_BYTES: _bytes.copy_bytes,
    _slots.RESAMPLE_BYTES: _resample.resample_bytes,
    _slots.RESAMPLE_FLOATS: _resample.resample_floats,
    **{STORE + statistic: function for statistic, function in _statistics.STORERS.items()},
    **{
        OP + op: function
        for module in (_pointwise, _colour, _positions, _statistics)
        for op, function in module.INSTRUCTIONS.items()
    },
}
_addresses = np.zeros(max(_FUNCTIONS) + 1, np.int64)
ADDRESS = _addresses.ctypes.data

_compiled = cache(routine)
_in_use: list[object] = []


def provide(slot: int) -> None:
    compiled = _compiled(_FUNCTIONS[slot])
    _in_use.append(compiled)  # Two threads may both compile it, and the cache keeps only one.
    _addresses[slot] = compiled.address


def provide_all() -> None:
    for slot in _FUNCTIONS:
        if not _addresses[slot]:
            provide(slot)
