"""The files among a tape's sources, as one table for a decoder."""

import numpy as np

from .._decode._files import Files
from .._plan._sources import FileSource, SourceColumn
from .._plan._tape import Tape


def files_on(tape: Tape) -> tuple[Files, np.ndarray] | None:
    """The files, and each one's number among the sources."""
    parts, lone = [], {}
    for source, number in tape.sources.items():
        if type(source) is SourceColumn and source.files is not None:
            parts.append((source.files, np.arange(number, number + len(source.files))))
        elif type(source) is FileSource:
            lone[number] = source.file
    if lone:
        parts.append((Files.of(list(lone.values())), np.array(list(lone))))
    if len(parts) < 2:
        return parts[0] if parts else None
    tables, numbers = zip(*parts, strict=True)
    return Files.join(tables), np.concatenate(numbers)
