"""Data sets, the loader, and collating ragged samples."""

from .._run._gather import Pieces
from .._run._padded import Padded, PaddedImages, PaddedRows
from .._run._source_map import Geometry
from . import ray
from ._loader._aspect_buckets import AspectBuckets
from ._loader._loader import Loader
from ._sources._coco import Coco
from ._sources._dataframe import Table
from ._sources._image_folder import ImageFolder
from ._sources._parquet import Parquet
from ._sources._segmentation_folder import SegmentationFolder
from ._sources._tfrecord import TFRecord
from ._sources._voc import Voc
from ._sources._webdataset import WebDataset
from ._sources._yolo import Yolo

__all__ = [
    "AspectBuckets",
    "Coco",
    "Geometry",
    "ImageFolder",
    "Loader",
    "Padded",
    "PaddedImages",
    "PaddedRows",
    "Parquet",
    "Pieces",
    "SegmentationFolder",
    "TFRecord",
    "Table",
    "Voc",
    "WebDataset",
    "Yolo",
    "ray",
]
