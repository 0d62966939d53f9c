"""Data sets, the loader, and collating ragged samples."""

from .._internal import Geometry, Padded, PaddedImages, PaddedRows
from . import ray
from ._coco import Coco
from ._folders import ImageFolder
from ._loader import Loader
from ._parquet import Parquet
from ._segmentation import SegmentationFolder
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
    "Parquet",
    "SegmentationFolder",
    "TFRecord",
    "WebDataset",
    "ray",
]
