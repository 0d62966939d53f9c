"""Ways to and from transformers, timm, torchvision, tf.data and JSON. `transforms.v2` exports their names."""

# v2 imports these modules and they import its classes, so it must start first, even if a pickle names one of them.
from ..transforms import v2  # noqa: F401
