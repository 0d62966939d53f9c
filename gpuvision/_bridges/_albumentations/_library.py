"""Importing Albumentations."""

import importlib
import os
import sys
from typing import Any

# The last release. Earlier ones give the same arguments other meanings, and the fused steps follow this one's.
VERSION = "2.0.8"


def albumentations() -> Any:
    if "albumentations" not in sys.modules:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks PyPI for a newer version.
    fix = f"run `pip install albumentations=={VERSION}`"
    try:
        library = importlib.import_module("albumentations")
    except ImportError as error:
        raise ImportError(f"from_albumentations needs Albumentations; {fix}") from error
    if library.__version__ != VERSION:
        raise ImportError(f"from_albumentations follows Albumentations {VERSION}, not {library.__version__}; {fix}")
    return library


def own_name(step: Any) -> str | None:
    """The name of its class if that is one of Albumentations' own, and None for a user's class."""
    return type(step).__name__ if type(step).__module__.startswith("albumentations.") else None
