"""Giving back the memory that is kept between calls."""

import sys


def empty_cache() -> None:
    """Free the idle decoders and their arenas, the spare host block, and the unused blocks of gpuvision's own pools.

    It waits for each GPU that gpuvision has used. Results and loaders' caches are not touched.
    """
    from .interop import _host_memory
    from .interop._gpu import Gpu

    gpus = list(Gpu.instances.values())
    for gpu in gpus:
        gpu.release()
    if (codec := sys.modules.get(f"{__package__}._decode._nvimgcodec")) is not None:
        codec.idle_decoders.clear()
    _host_memory.drop_spare()
    for gpu in gpus:
        gpu.free_unused_blocks()
