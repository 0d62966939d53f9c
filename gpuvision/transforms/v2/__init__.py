"""torchvision v2's transforms, fused, for every framework's arrays and for encoded files."""

from . import functional
from ._container import Compose
from ._conversion import PILToTensor, ToImage, ToPILImage, ToPureTensor, ToTensor
from ._crop_mirror_normalize import CropMirrorNormalize
from ._from_torchvision import from_torchvision
from ._geometry import CenterCrop, Pad, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, RandomVerticalFlip, Resize
from ._tf_data import tf_map
from ._transform import PartialBatch, Transform
from ._utils import check_type, has_all, has_any, query_chw, query_size
from ._values import ConvertImageDtype, Normalize, ToDtype
from .functional import InterpolationMode

__all__ = [
    "CenterCrop",
    "Compose",
    "ConvertImageDtype",
    "CropMirrorNormalize",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "Pad",
    "PartialBatch",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
    "check_type",
    "from_torchvision",
    "functional",
    "has_all",
    "has_any",
    "query_chw",
    "query_size",
    "tf_map",
]
