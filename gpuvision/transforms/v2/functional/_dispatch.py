"""How a functional takes any kind of input, though it is written only for pending images."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, cast

from ...._devices import merge_devices
from ...._engine._call import Call
from ...._engine._force import finish
from ...._engine._pending import Pending, lift

Arguments = ParamSpec("Arguments")

_PLAIN_CALL = Call()


def functional(record: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Inside a chain the functional only records its step. Called on a real image, it is a chain of one.

    `record` declares `device` for the signature's sake; it is applied here.
    """

    @functools.wraps(record)
    def run(inpt: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        image = inpt if type(inpt) is Pending else lift(inpt)
        if not (image.height and image.width and image.channels) or image.form.rank < 2:
            _refuse_unless_elementwise(record, image)
        if device is not None:
            image = image.but(device=merge_devices(image.device, device))
        result = record(image, *args, **kwargs)  # type: ignore[arg-type]
        return result if type(inpt) is Pending else finish(result, _PLAIN_CALL)

    return cast(Callable[Arguments, Any], run)


def _refuse_unless_elementwise(record: Callable[..., Any], image: Pending) -> None:
    if record.__name__ != "to_dtype":
        raise ValueError(
            f"{record.__name__} needs an image with a height, a width and pixels, got shape {image.shape}. "
            "If this is not the sample's image, wrap the one that is in tv_tensors.Image"
        )
