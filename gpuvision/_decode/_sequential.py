"""Which files the builtin decoder takes. It is apart from the compiled code, so that asking does not import Numba."""

import numpy as np

from ..raw_kernels._jpeg import MOST_FILE_BYTES
from ._files import Files
from ._header import Coding


def is_sequential(files: Files) -> np.ndarray:
    """For each file, whether it is a gray or YCbCr JPEG in one sequential scan, with a header that was checked."""
    return files.ordinary & (files.table["coding"] == Coding.CHECKED.value) & (files.table["end"] <= MOST_FILE_BYTES)
