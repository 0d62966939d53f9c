"""Holding back the lines that a native library writes straight to stderr."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def holding_back(pattern: bytes) -> Iterator[None]:
    """Lines that start with a match are dropped. All others, from any thread, come out after the block."""
    with contextlib.ExitStack() as stack:
        try:
            real = stack.enter_context(open(os.dup(2), "wb"))
            file = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # There is no stderr, or nowhere to write.
            file = None
        if file is None:
            yield
            return
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            file.seek(0)
            real.writelines(line for line in file if not re.match(pattern, line))
