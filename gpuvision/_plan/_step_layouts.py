"""How each kind of step lies on the tape. Python packs these records, and the compiled folds read them by name."""

import numpy as np

from ._layouts import record

# Every step starts with the address of its fold, and the bytes from its start to the next step's. Its program, a list
# of instructions that may be empty, starts `program_offset` bytes from its start.
STEP = record("fold", "step_bytes", "program_offset", "program_bytes")


def _step(*fields: str, floats: tuple[str, ...] = ()) -> np.dtype:
    return record(*STEP.names or (), *fields, *((name, np.dtype(np.float64)) for name in floats))


RECTANGLE = _step("top", "left", "height", "width")  # for a crop or an erase
FLIP = _step("vertical")
RESIZE = _step("height", "width", "filter")
PAD = _step("top", "left", "bottom", "right", "border")
POINTWISE = _step("element", "channels")  # 0 channels leaves their number as it is.
CAST = _step("element")
CUT = _step(
    "piece_stride", "copy_stride", "height", "width", "group_height", "group_width", "copies"
)  # as in table.cuh

# The first `measuring_bytes` of the program prepare the values to measure. The rest apply the statistic, through a
# link that lies `link_at` bytes into them.
MEASURED = _step("statistic", "channels", "measuring_bytes", "link_at")
OPERAND = _step("source")  # a number among the tape's sources, or -1 for the image at the last fork
OVERLAY = _step("top", "left", "channel_shift")

# `footprint` is the address of the routine that finds the window which the step reads.
BLUR = _step("footprint", "x_radius", "y_radius", "element", floats=("x_sigma", "y_sigma"))
WARP = _step(
    *("footprint", "height", "width", "has_operand"),
    "affine_taps",  # on each side of a pixel; 0 if the matrix alone does not say where the warp reads
    *("in_words", "settings"),  # as in a stage
    floats=("x_per_x", "x_per_y", "x_shift", "y_per_x", "y_per_y", "y_shift"),  # the first two lines of its matrix
)

# A call of another library's operator. `operator` and `call` count in the tape's lists of those names. If it needs the
# image's mean, its program is two steps: one of `pad_bytes` that pads the source `blank` to a pixel, and a measurement.
OPERATOR = _step("footprint", "operator", "call", "height", "width", "element", "blank", "pad_bytes")
FINISH = _step("fits")

PROBE = _step("address")  # where to write a `PROBED`
PROBED = record("stage", "height", "width", "channels", "element")
