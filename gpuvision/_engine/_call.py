"""What one outermost call has settled: where it runs, and what it does about a bad sample."""

from __future__ import annotations

from collections.abc import Sequence

from .._codecs import _nvimgcodec
from .._codecs._gpu_decoder import DecoderOptions
from .._devices import merge_devices, parse_device, resolve_device
from .._engines import steps_for_cvcuda
from .._errors import name_sample
from .._threads import in_dataloader_worker
from ..interop._framework import Framework
from ..interop._gpu import HOST, Driver, current_gpu
from ._pending import Pending
from ._sample import Sample


class Call:
    device: object = None
    engine: str | None = None
    to: Framework | None = None
    is_batch = False
    count = 1  # of samples
    unpacks = False  # whether the caller gave the sample as several arguments
    skips_errors = False
    fast_decode = False
    names: Sequence[int] | None = None  # the samples' indices in errors, if not their positions
    traces = False  # whether the caller wants the geometry
    decoder: DecoderOptions | None = None
    log: list[str] | None = None  # for `explain`

    def __init__(self, device: object = None, engine: str | None = None) -> None:
        self.device = device
        if engine is not None:
            self.engine = engine
            steps_for_cvcuda(engine)  # What is missing is then not taken for one sample's fault.

    def check_device(self) -> None:
        """Raise now if a GPU is asked for and not usable, so that it is never taken for one sample's fault."""
        self.requested_device()

    def requested_device(self) -> int | None:
        wanted = parse_device(self.device)
        return None if wanted is None else resolve_device(wanted, None)

    def device_for(self, images: Sequence[Pending]) -> int:
        """The device on which to make `images`, which will be one array."""
        request = self.device
        sources = set()
        for image in images:
            sources.add(image.source.device)
            if image.device is not None:
                request = merge_devices(request, image.device)
        sources.discard(None)
        source = next(iter(sources)) if len(sources) == 1 else None
        wanted = parse_device(request)
        must_be_gpu = self.to is not None and self.to.name == "cupy"
        if wanted == HOST and must_be_gpu:
            raise ValueError("to='cupy' needs a GPU, but the device is 'cpu'; use to='numpy' or another device")
        if wanted is not None:
            return resolve_device(wanted, source)
        if len(sources) > 1:
            raise ValueError("the images are on different devices; pass device= to bring them to one")
        if source not in (None, HOST):
            return source
        return current_gpu() if must_be_gpu or (source is None and self._decodes_on_gpu(images[0])) else HOST

    def _decodes_on_gpu(self, image: Pending) -> bool:
        if not self.is_batch or Driver.forked or in_dataloader_worker():
            return False
        framework = self.to or image.form.framework
        if (self.to is not None and framework.name == "numpy") or not Driver.usable() or not _nvimgcodec.library():
            return False
        return framework.name == "numpy" or framework.gpu_problem() is None

    def fail(self, sample: Sample, error: Exception) -> None:
        """Raise `error` in the sample's name, or set the sample aside."""
        if sample.index is not None:
            name_sample(error, sample.index, sample.path)
        if not self.skips_errors or isinstance(error, MemoryError):
            raise error
        sample.error = error
