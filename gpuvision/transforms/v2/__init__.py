"""torchvision v2's transforms, fused, for every framework's arrays and for encoded files."""

from ..._bridges._albumentations import from_albumentations
from ..._bridges._config import from_config, register_transform
from ..._bridges._from_timm import from_timm
from ..._bridges._from_torchvision import from_torchvision
from ..._bridges._from_transformers import from_transformers
from ..._bridges._fuse_processor import fuse_processor
from ..._bridges._tf_data import tf_map
from . import functional
from ._augment import JPEG, GaussianBlur, GaussianNoise, GridMask, RandomErasing
from ._colour import (
    RGB,
    ColorJitter,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomChannelPermutation,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from ._container import Compose, MultiView, RandomApply, RandomChoice, RandomOrder
from ._conversion import PILToTensor, ToImage, ToPILImage, ToPureTensor, ToTensor
from ._cover import CoverCrop
from ._crop_mirror_normalize import CropMirrorNormalize
from ._detection import FixedSizeCrop, Letterbox, RandomIoUCrop
from ._detection_mixup import DetectionMixUp
from ._geometry import CenterCrop, Pad, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, RandomVerticalFlip, Resize
from ._learned_policies import AutoAugmentPolicy
from ._misc import Identity, Lambda, LinearTransformation
from ._mixing import CutMix, MixUp
from ._mosaic import Mosaic, RandomMosaic
from ._objects import (
    ClampBoundingBoxes,
    ClampKeyPoints,
    ConvertBoundingBoxFormat,
    NormalizeBoundingBoxes,
    SanitizeBoundingBoxes,
    SanitizeKeyPoints,
    SetClampingMode,
    UniformTemporalSubsample,
)
from ._on import On
from ._on_images import OnImages
from ._paired_crop import PairedRandomCrop
from ._pieces import Patches, ResizeToBudget, Tiles
from ._policies import AugMix, AutoAugment, RandAugment, TrivialAugmentWide
from ._sizes import FiveCrop, RandomResize, RandomShortestSize, RandomZoomOut, ScaleJitter, TenCrop
from ._transform import PartialBatch, Transform
from ._utils import check_type, get_bounding_boxes, get_keypoints, has_all, has_any, query_chw, query_size
from ._values import ConvertImageDtype, Normalize, ToDtype
from ._warp import ElasticTransform, RandomAffine, RandomPerspective, RandomRotation
from .functional import InterpolationMode

__all__ = [
    "JPEG",
    "RGB",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "CoverCrop",
    "CropMirrorNormalize",
    "CutMix",
    "DetectionMixUp",
    "ElasticTransform",
    "FiveCrop",
    "FixedSizeCrop",
    "GaussianBlur",
    "GaussianNoise",
    "Grayscale",
    "GridMask",
    "Identity",
    "InterpolationMode",
    "Lambda",
    "Letterbox",
    "LinearTransformation",
    "MixUp",
    "Mosaic",
    "MultiView",
    "Normalize",
    "NormalizeBoundingBoxes",
    "On",
    "OnImages",
    "PILToTensor",
    "Pad",
    "PairedRandomCrop",
    "PartialBatch",
    "Patches",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomMosaic",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ResizeToBudget",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "ScaleJitter",
    "SetClampingMode",
    "TenCrop",
    "Tiles",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
    "UniformTemporalSubsample",
    "check_type",
    "from_albumentations",
    "from_config",
    "from_timm",
    "from_torchvision",
    "from_transformers",
    "functional",
    "fuse_processor",
    "get_bounding_boxes",
    "get_keypoints",
    "has_all",
    "has_any",
    "query_chw",
    "query_size",
    "register_transform",
    "tf_map",
]
