"""What the reading loop is asked for, and how it answers."""

import numpy as np

ALIGNMENT = 16  # The GPU reads this many bytes at a time.
WHOLE_FILE, IN_MEMORY = -1, -2
WAITING, DONE, FAILED = range(3)

# `origin` is the address of a path, or of bytes. `offset` is in that file, or is WHOLE_FILE or IN_MEMORY. `place` is
# in the buffer, or -1 until one is given.
REQUEST = np.dtype([(name, np.int64) for name in ("origin", "offset", "size", "place", "state")])
