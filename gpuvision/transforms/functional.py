"""The same names as `gpuvision.transforms.v2.functional`."""

from .._record._pending import is_pil as _is_pil_image  # noqa: F401  torchvision's reference scripts use it.
from .v2.functional import *  # noqa: F403
from .v2.functional import __all__ as __all__
