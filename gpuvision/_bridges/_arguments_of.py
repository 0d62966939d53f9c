"""The arguments that would make a transform again, as it is now."""

import inspect
from typing import Any


def arguments_of(transform: Any) -> dict[str, Any]:
    """Each is the attribute of its name, unless the transform's `_stated_arguments` has it."""
    stated, arguments = transform._stated_arguments(), {}
    for name, parameter in inspect.signature(type(transform)).parameters.items():
        if name not in stated and (parameter.kind is parameter.VAR_POSITIONAL or not hasattr(transform, name)):
            raise TypeError(f"{type(transform).__name__} does not keep its argument {name} as self.{name}")
        arguments[name] = stated[name] if name in stated else getattr(transform, name)
    return arguments
