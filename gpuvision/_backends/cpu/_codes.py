"""The table's enums as plain integers, which Numba compiles faster than enum members."""

from enum import IntEnum
from types import ModuleType
from typing import Any

from ...raw_kernels import _table


def _constants(enum: type[IntEnum]) -> Any:
    module = ModuleType(f"{__name__}.{enum.__name__}")  # Numba folds a module's attributes at compile time.
    vars(module).update({member.name: member.value for member in enum})
    return module


Element, Statistic, Filter, Rim, Border, Op = map(_constants, _table.ENUMS)

LINK_WORDS = _table.LINK.size // 4
BINS = _table.HISTOGRAM_BINS
