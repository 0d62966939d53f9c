"""Questions about sequential JPEGs. They are apart from the compiled code, so that importing does not import Numba."""

import numpy as np

from ..interop._host_memory import address_of
from ..raw_kernels._jpeg import MOST_FILE_BYTES
from ._files import Files
from ._header import Coding


def is_sequential(files: Files) -> np.ndarray:
    """For each file, whether it is a gray or YCbCr JPEG in one sequential scan, with a header that was checked."""
    return files.ordinary & (files.table["coding"] == int(Coding.CHECKED)) & (files.table["end"] <= MOST_FILE_BYTES)


def have_stray_markers(files: Files) -> np.ndarray:
    """For each ordinary file, whether its scan has a marker that makes it Pillow's to judge."""
    from ._parse import find_unseen_markers

    found = np.empty(len(files), bool)
    find_unseen_markers(address_of(files.table), len(files), address_of(found))
    return found
