"""Batched window decode on a GPU, into one reusable arena."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import itertools
import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from .._threads import get_num_threads
from ..interop._gpu import Gpu, HighWater, Queue
from . import _nvimgcodec

_ALIGNMENT = 256


@dataclasses.dataclass(frozen=True)
class DecoderOptions:
    hw_decoder_load: float = 0.65
    hybrid_huffman_threshold: int = 1_000_000
    preallocate_width_hint: int = 0
    preallocate_height_hint: int = 0

    default: ClassVar[DecoderOptions]

    def __post_init__(self) -> None:
        # nvImageCodec ignores an option that it cannot read, so they are checked here.
        if not 0 <= self.hw_decoder_load <= 1:
            raise ValueError(f"hw_decoder_load is a share between 0 and 1, got {self.hw_decoder_load}")
        for name in ("hybrid_huffman_threshold", "preallocate_width_hint", "preallocate_height_hint"):
            if operator.index(getattr(self, name)) < 0:
                raise ValueError(f"{name} cannot be negative, got {getattr(self, name)}")

    def but(self, **changes: Any) -> DecoderOptions:
        return dataclasses.replace(self, **{name: value for name, value in changes.items() if value is not None})

    def text(self) -> str:
        options = {
            "fancy_upsampling": 1,
            # Without this, nvJPEG before 13.2 declines windows of subsampled files and they go to the CPU.
            "enable_roi_fancy_upsampling": 1,
            "hybrid_huffman_threshold": self.hybrid_huffman_threshold,
            "preallocate_width_hint": self.preallocate_width_hint or 1,
            "preallocate_height_hint": self.preallocate_height_hint or 1,
        }
        return " ".join(f":{name}={int(value)}" for name, value in options.items())


DecoderOptions.default = DecoderOptions()


# A file, the region wanted, and that region's height and width.
Request = tuple[bytes, _nvimgcodec.Region, int, int]


class _Slot:
    """A piece of the arena. It names the decode stream, or nvImageCodec would make the host wait for each image."""

    __slots__ = ("__cuda_array_interface__", "arena")

    def __init__(self, arena: Any, address: int, request: Request, stream: int) -> None:
        self.arena = arena
        self.__cuda_array_interface__ = {
            "shape": (request[2], request[3], 3),
            "typestr": "|u1",
            "data": (address, False),
            "strides": None,
            "stream": stream,
            "version": 3,
        }


class _Decoder:
    def __init__(self, gpu: Gpu, options: DecoderOptions, threads: int) -> None:
        codec = _nvimgcodec.library()
        if _nvimgcodec.lacks_nvjpeg():
            warnings.warn(
                "nvJPEG is not installed, so JPEGs are decoded on the CPU; install gpuvision's cu12 or cu13 extra",
                stacklevel=1,
            )
        kinds = codec.BackendKind
        backends = [codec.Backend(kinds.HYBRID_CPU_GPU), codec.Backend(kinds.CPU_ONLY)]
        if options.hw_decoder_load > 0:
            backends.insert(0, codec.Backend(kinds.HW_GPU_ONLY, load_hint=options.hw_decoder_load))
        self.decoder = codec.Decoder(
            device_id=gpu.index, max_num_cpu_threads=threads, backends=backends, options=options.text()
        )
        self.queue = gpu.new_queue()
        self.arena: Any = None
        self.high_water = HighWater(patience=8)
        self.last_read: Any = None
        self.in_flight: object = None

    def decode(self, requests: Sequence[Request]) -> list[int | None]:
        sizes = [3 * height * width + _ALIGNMENT - 1 & -_ALIGNMENT for _, _, height, width in requests]
        offsets, streams = list(itertools.accumulate(sizes, initial=0)), {}
        for position, (data, region, _, _) in enumerate(requests):
            try:
                streams[position] = _nvimgcodec.code_stream(data, region)
            except RuntimeError:  # Its parser refused the header.
                continue

        # nvJPEG's hardware engine is reported to ignore stream order, so the host itself waits for the arena's readers.
        if self.last_read is not None:
            self.last_read.synchronize()
        addresses: list[int | None] = [None] * len(requests)
        with self.queue.active():
            if (
                (shrinks := self.high_water.has_ebbed(offsets[-1]))
                or self.arena is None
                or self.arena.nbytes < offsets[-1]
            ):
                self.arena = self.in_flight = None
                if shrinks:
                    self.queue.gpu.free_unused_blocks()
                self.arena = self.queue.empty((offsets[-1] + offsets[-1] // 4,))
            base, stream = self.arena.data.ptr, self.queue.handle
            slots = [_Slot(self.arena, base + offsets[position], requests[position], stream) for position in streams]
            images = _nvimgcodec.library().as_images(slots, cuda_stream=stream)
            self.in_flight = (requests, streams, images)
            results = self.decoder.decode(
                list(streams.values()), images=images, params=_nvimgcodec.parameters(), cuda_stream=stream
            )
        for position, result in zip(streams, results, strict=True):
            if result is not None:
                addresses[position] = base + offsets[position]
        return addresses


@contextlib.contextmanager
def decoded(requests: Sequence[Request], queue: Queue, options: DecoderOptions) -> Iterator[list[int | None]]:
    """Each request's packed RGB pixels, or None where the library declined. Read them on `queue`, inside the block."""
    if not requests:
        yield []
        return
    key = (queue.gpu, options, get_num_threads())
    decoder = _nvimgcodec.borrow(key) or _Decoder(*key)
    try:
        try:
            addresses = decoder.decode(requests)
        finally:
            queue.wait_for(decoder.queue)
        yield addresses
    finally:
        decoder.last_read = queue.record()
        _nvimgcodec.idle_decoders[key].append(decoder)


# Decoders must go while CUDA is still up.
atexit.register(_nvimgcodec.idle_decoders.clear)
