"""The oldest releases of the frameworks that work. `make test-oldest` tests them."""

import re
from types import ModuleType

OLDEST = {"torch": "2.4", "torchvision": "0.19", "jax": "0.6.1"}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def check_version(module: ModuleType) -> None:
    name, version = module.__name__, str(module.__version__)
    if _numbers(version) < _numbers(OLDEST[name]):
        raise RuntimeError(
            f"gpuvision needs {name} {OLDEST[name]} or later, but this is {version}; run pip install --upgrade {name}"
        )
