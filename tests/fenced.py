"""Arrays that start or end right against an unreadable page, so that a stray access crashes."""

import ctypes
import math
import mmap
import random

import numpy as np

draw = random.Random(0)


def fenced(shape, dtype):
    size = math.prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), mmap.PAGESIZE, 0) == 0
    array = np.ndarray(shape, dtype, memory, mmap.PAGESIZE + draw.choice([0, room - size]))
    return array, array.ctypes.data


def fenced_copy(values):
    array, _ = fenced(values.shape, values.dtype)
    array[...] = values
    return array
