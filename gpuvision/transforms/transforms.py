"""The same names as `gpuvision.transforms`, under torchvision's longer path."""

from .v2 import *  # noqa: F403
from .v2 import __all__ as __all__
from .v2._utils import _setup_size  # noqa: F401
