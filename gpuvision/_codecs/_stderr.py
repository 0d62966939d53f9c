"""Holding back the lines that a native library writes straight to stderr."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def holding_back(pattern: bytes) -> Iterator[list[bytes]]:
    """Lines that start with a match end up in the list. All others, from any thread, come out after the block."""
    held: list[bytes] = []
    with contextlib.ExitStack() as stack:
        try:
            real = stack.enter_context(open(os.dup(2), "wb"))
            file = stack.enter_context(tempfile.TemporaryFile())
        except OSError:  # There is no stderr, or nowhere to write.
            file = None
        if file is None:
            yield held
            return
        os.dup2(file.fileno(), 2)
        try:
            yield held
        finally:
            os.dup2(real.fileno(), 2)
            file.seek(0)
            for line in file:
                (held.append if re.match(pattern, line) else real.write)(line)
