"""The records that the compiled planner works on. All fields are int64, and records name each other by address."""

from enum import IntEnum

import numpy as np

from ..interop._dtypes import SUPPORTED, as_dtype
from ..raw_kernels._table import Element


class _Elements(dict[np.dtype, int]):
    """Each dtype's `Element`. It is filled as they are met, since bfloat16 needs a slow import."""

    def __missing__(self, dtype: np.dtype) -> int:
        return self.setdefault(dtype, int(Element[dtype.name.upper()]))


def dtype_of(element: int) -> np.dtype:
    return as_dtype(Element(element).name.lower())


ELEMENTS = _Elements()
# The dtypes that have values which float32 cannot hold.
WIDE = frozenset(dtype for dtype in SUPPORTED if ELEMENTS[dtype] >= Element.INT32)

EMPTY_WINDOW = 2**62, 2**62, -(2**62), -(2**62)  # Its union with any window is that window.
SHARED = -1  # the `job_source` of a source that is read by jobs of different sources


class StageKind(IntEnum):
    """What runs a stage. OPERATOR and those after it are CV-CUDA's, numbered by the tape."""

    GATHER = 0
    RESAMPLE = 1
    MOVE = 2
    MEASURE = 3
    BLUR = 4
    WARP = 5
    CROP_RGB = 6
    RESIZE_RGB = 7
    OPERATOR = 8


def record(*fields: str | tuple[str, np.dtype]) -> np.dtype:
    """A structured dtype whose fields are int64, unless they come with a type."""
    return np.dtype([(field, np.int64) if isinstance(field, str) else field for field in fields])


# Where pixels lie. `origin` is where element (0, 0, 0) would be. A frame's offset is a multiple of `frame_stride`, or
# is in the array at `frame_offsets`.
_MEMORY = ("origin", "y_stride", "x_stride", "channel_stride", "frame_stride", "frame_offsets", "frames")
MEMORY_BYTES = 8 * len(_MEMORY)

# What a stage can read: a source, or the output of a stage, whose record starts in the same way.
_IMAGE = (
    *_MEMORY,
    *("top", "left", "bottom", "right"),  # the part that is read
    *("height", "width"),  # of a source
    *("channels", "element"),
    "is_packed",  # whether its channels are interleaved with no gaps, as CV-CUDA needs them
    "depth",  # the most stages before it, or -1 for a source
    "job_source",  # of a source: the source of the jobs that read it, 0 if none does, or SHARED
    "has_failed",
)
IMAGE = record(*_IMAGE)

# One direction of a stage. table.cuh explains the fields; index i of the input is `start + direction * i`.
AXIS = record(
    *("start", "direction", "size", "resized", "low", "high", "origin", "step", "length", "used_low", "used_high"),
    "corner",  # of the part of the output that is made, if that is not all
)

# A stage reads a window, resamples at most once, places the result, runs a pointwise program, and stores.
STAGE = record(
    *_IMAGE,
    *("next", "kernel", "program_bytes"),  # `next` is its job's next stage
    *("pool", "offset", "frame_bytes"),  # of its scratch memory; the pool is -1 for a job's last stage
    "statistic",  # what it stores in place of pixels
    *("input", "source_channels", "source_element", "filter", "border"),
    "exact",  # whether it only moves and casts values, which float32 could not carry; its program is then its fill
    "program",  # the last of its program's fragments
    "settings",  # the words at the start of the program that are the filter's
    "has_links",  # whether its program reads another image or a statistic
    "positional",  # whether the program would give a repeated pixel another value
    "padding",  # the fragment of its one constant pad
    "in_words",  # whether it moves one wide channel as several of 16 bits
    *("step", "footprint"),  # of a blur, a warp or an operator: its step, and the routine that gives its window
    "cut",  # the step that says how it is stored as tiles or patches, if it is
    "is_mean",  # whether it is one float, for an operator; those of a call lie side by side
    *("older", "job", "remaining"),  # the stage made before it; its job, if anything reads it; the most stages after it
    *("launch", "next_in_launch"),
    ("y", AXIS),
    ("x", AXIS),
)

# Canvas positions [low, high) read another image, each at index `start + direction * position`.
REACH = record("low", "high", "start", "direction")

# A piece of a program, whose bytes lie on the tape. Four int32 are written over them at `patch_at`, unless that is 0,
# and a link to the image `input`, if there is one, at `link_at`.
FRAGMENT = record(
    *("previous", "address", "size"),
    *("patch_at", "first", "second", "third", "fourth"),
    *("input", "link_at", "channel_shift"),
    ("y", REACH),
    ("x", REACH),
)

# One image to make, and the memory to make it in. Operands are folded on a stack, whose top is `stage`.
JOB = record(
    *_MEMORY, "source", "first_stage", "shared_bytes", "frame_bytes", "failed_source", "stage", "below"
)  # fmt: skip

# An entry of a job's stack: a stage that waits for its operand, and the entry below it.
STACKED = record("stage", "below")

# `count` jobs each take a run of steps, which ends at a zero. They are the jobs from `first_job` on, or if there is an
# array `rows`, those that it counts from there. Their runs are `stride` apart from `steps` on, or if the stride is -1,
# `steps` is an array of their addresses.
ENTRY = record("first_job", "count", "rows", "steps", "stride")

# The head of the planner's memory. After it come the tape's sources, jobs and entries, and then free space.
PLAN = record(
    *("source_count", "job_count", "entry_count", "end"),
    *("sources", "jobs", "free", "is_full", "newest"),
)
SPARE_BYTES = 4096  # after `end`; a step that finds no room scribbles there, and the plan starts again in more
