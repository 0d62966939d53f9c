"""Data sets, the loader, and collating ragged samples."""

from .._engine._padded import Padded, PaddedImages, PaddedRows
from .._engine._source_map import Geometry
from . import ray
from ._coco import Coco
from ._folders import ImageFolder
from ._loader import Loader
from ._tfrecord import TFRecord
from ._webdataset import WebDataset

__all__ = [
    "Coco",
    "Geometry",
    "ImageFolder",
    "Loader",
    "Padded",
    "PaddedImages",
    "PaddedRows",
    "TFRecord",
    "WebDataset",
    "ray",
]
