"""Giving the files under a pending image a colour to blend their transparency onto, as they are decoded."""

from operator import is_

from .._decode._modes import Colour
from .._plan._sources import ColumnSubset, FileSource, Source, SourceColumn
from ._pending import Pending


def on_background(image: Pending, colour: Colour) -> Pending:
    """A file that has a background keeps it."""
    source = _on_background(image.source, colour)
    return image if source is image.source else image.but(source=source)


def _on_background(source: Source, colour: Colour) -> Source:
    if type(source) is FileSource:
        file = source.file.on_background(colour)
        return source if file is source.file else FileSource(file)
    if type(source) is ColumnSubset:
        whole = _on_background(source.whole, colour)
        return source if whole is source.whole else whole.take(source.rows)
    if type(source) is not SourceColumn:
        return source
    if source.files is None:
        each = [_on_background(own, colour) for own in source.each]
        return source if all(map(is_, each, source.each)) else SourceColumn.of(each)
    files = source.files.on_background(lambda row: colour)
    return source if files is source.files else SourceColumn.of_files(files, source.channels)
