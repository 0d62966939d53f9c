"""Giving back the memory that is kept between calls."""

import sys


def empty_cache() -> None:
    """Free the memory that gpuvision keeps between batches, on the host and on GPUs.

    It waits for each GPU that gpuvision has used. Your results and the loaders' caches are not touched.
    """
    from ..interop import _host_memory
    from ..interop._gpu import Gpu

    gpus = list(Gpu.instances.values())
    for gpu in gpus:
        gpu.release()
    if (codec := sys.modules.get("gpuvision._decode._nvimgcodec")) is not None:
        codec.idle_decoders.clear()
    _host_memory.drop_spare()
    for gpu in gpus:
        gpu.free_unused_blocks()
