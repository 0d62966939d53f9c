"""What one outermost call has settled: where it runs, and what it does about a bad sample."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from .._base._devices import may_choose_gpu, merge_devices, parse_device, resolve_device
from .._base._engines import uses_cvcuda
from .._base._threads import in_dataloader_worker
from .._decode._buffer import Reader
from .._decode._choice import uploads_files
from .._decode._options import DecoderOptions
from .._record._pending import Pending
from ..interop._dtypes import UINT8
from ..interop._framework import Framework
from ..interop._gpu import HOST, Driver, Gpu
from ._failures import Failures

_ANY_FILE = Pending.canvas(1, 1, 3, UINT8)  # Like a file, it is on no device.


class Call:
    """The settings of one call of a transform, or of one batch of a loader, and its failures so far."""

    device: object = None
    engine: str | None = None
    to: Framework | None = None
    is_batch = False
    count = 1  # of samples
    unpacks = False  # whether the caller gave the sample as several arguments
    failures = Failures()  # This one names no sample and skips none.
    counters: Any = None  # of the batch's random streams, if its rows may share groups
    layout: str | None = None
    collate: Any = "list"
    arrange: Any = (
        None  # set by a step that gathers all the images: it takes a `PieceTable`, and gives what stands for them
    )
    has_users_code = False  # whether any has run
    fast_decode = False
    decoder: DecoderOptions | None = None
    log: list[str] | None = None  # for `explain`

    def __init__(self, device: object = None, engine: str | None = None) -> None:
        self.device = device
        if engine is not None:
            self.engine = engine
            uses_cvcuda(engine)  # If CV-CUDA is missing, raise now, and not as one sample's error.

    def copy(self) -> Call:
        call = Call()
        vars(call).update(vars(self))
        return call

    def requested_device(self) -> int | None:
        """The device that the caller named, or None. It raises if that GPU cannot be used."""
        wanted = parse_device(self.device)
        return None if wanted is None else resolve_device(wanted, None, self.to)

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
            return resolve_device(wanted, source, self.to or images[0].form.framework)
        if len(sources) > 1:
            raise ValueError("the images are on different devices; pass device= to bring them to one")
        if source not in (None, HOST):
            return source
        is_gpu = must_be_gpu or (source is None and self._decodes_on_gpu(images[0]))
        return (self.to or images[0].form.framework).default_gpu() if is_gpu else HOST

    def decoder_options(self) -> DecoderOptions:
        return self.decoder or DecoderOptions.default

    def gpu_for_buffers(self) -> Gpu | None:
        """The GPU for which files are best read into pinned memory, if any."""
        with contextlib.suppress(ValueError):  # The batch itself raises it.
            device = self.device_for((_ANY_FILE,))
            if device != HOST and uploads_files(self.decoder_options()):
                return Gpu.get(device)
        return None

    def reading(self) -> Reader:
        """Files that are read inside `with call.reading():` go where this call wants them."""
        return Reader(self.gpu_for_buffers)

    def _decodes_on_gpu(self, image: Pending) -> bool:
        if not self.is_batch or Driver.forked or in_dataloader_worker():
            return False
        framework = self.to or image.form.framework
        if (self.to is not None and framework.name == "numpy") or not may_choose_gpu():
            return False
        return framework.name == "numpy" or framework.gpu_problem() is None
