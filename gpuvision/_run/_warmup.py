"""Getting ready before the first request."""

import io

from .._decode._encoded import EncodedImage
from .._plan._tape import compile_folds
from .._record._rules import compile_rules
from ..interop._gpu import HOST, Gpu
from ._execute import cpu_backend


def example_image(height: int = 1024, width: int = 1024) -> EncodedImage:
    """A blank RGB JPEG, large enough for any usual crop."""
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (width, height)).save(file, "JPEG")
    return EncodedImage(file.getvalue())


def compile_kernels(device: int) -> None:
    """Compile all that a device can need, since a later draw may take a branch that the example did not."""
    compile_folds()
    compile_rules()
    if device == HOST:
        cpu_backend().compile_all()
    else:
        from .._backends.cuda import _run as cuda

        cuda.compile_all(Gpu.get(device))
