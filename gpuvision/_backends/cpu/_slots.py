"""The places in the table of routines, and what compiled code answers to the Python that calls it.

Kernels call each other through that table, so that only what a pipeline uses is ever compiled. One that needs a
routine whose place is still empty returns that place's number, before it has written any output.
"""

# A loader and a storer for each element type, then the single routines, then the instructions.
LOAD, STORE = 0, 16
GATHER, BLUR, PICK, BLEND, EQUALIZE, PLACE, MOVE, COPY_BYTES, RESAMPLE_BYTES, RESAMPLE_FLOATS = range(32, 42)
STORE_PIECES, OP = 42, 43

DONE, OUT_OF_MEMORY, NEEDS_READING, PAUSED = -1, -2, -3, -4
