"""The transforms. `gpuvision.transforms` has the same names as `gpuvision.transforms.v2`."""

import importlib as _importlib

from . import autoaugment, transforms, v2  # noqa: F401
from .v2 import *  # noqa: F403

functional = _importlib.import_module(".functional", __name__)  # The line above bound the name to v2's.
__all__ = [*v2.__all__, "v2"]
