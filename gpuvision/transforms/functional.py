"""The same names as `gpuvision.transforms.v2.functional`."""

from .v2.functional import *  # noqa: F403
from .v2.functional import __all__ as __all__
