"""Collating ragged samples, and the way back from a batch to its sources."""

from .._engine._padded import Padded, PaddedImages, PaddedRows
from .._engine._source_map import Geometry
from ._coco import Coco

__all__ = [
    "Coco",
    "Geometry",
    "Padded",
    "PaddedImages",
    "PaddedRows",
]
