"""Data sets, the loader, and collating ragged samples."""

from .._run._padded import Padded, PaddedImages, PaddedRows
from .._run._source_map import Geometry
from . import ray
from ._coco import Coco
from ._image_folder import ImageFolder
from ._loader import Loader
from ._parquet import Parquet
from ._segmentation_folder import SegmentationFolder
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
