"""nvImageCodec on a GPU, where it drives nvJPEG: batched window decode into one reusable arena."""

import atexit
from typing import Any

import numpy as np

from .._base._threads import get_num_threads
from ..interop._gpu import Gpu, HighWater, Queue
from . import _nvimgcodec
from ._decoder import Decoded
from ._files import Files
from ._header import Coding
from ._options import DecoderOptions
from ._sequential import have_stray_markers

_ALIGNMENT = 256
_ROOM_BYTES = 1 << 29


def _as_text(options: DecoderOptions) -> str:
    settings = {
        "fancy_upsampling": 1,
        # Without this, nvJPEG before 13.2 declines windows of subsampled files and they go to the CPU.
        "enable_roi_fancy_upsampling": 1,
        "hybrid_huffman_threshold": options.hybrid_huffman_threshold,
        "preallocate_width_hint": options.preallocate_width_hint or 1,
        "preallocate_height_hint": options.preallocate_height_hint or 1,
    }
    return " ".join(f":{name}={int(value)}" for name, value in settings.items())


class _Slot:
    """A piece of the arena. It names the decode stream, or nvImageCodec would make the host wait for each image."""

    __slots__ = ("__cuda_array_interface__", "arena")

    def __init__(self, arena: Any, address: int, height: int, width: int, stream: int) -> None:
        self.arena = arena
        self.__cuda_array_interface__ = {
            "shape": (height, width, 3),
            "typestr": "|u1",
            "data": (address, False),
            "strides": None,
            "stream": stream,
            "version": 3,
        }


class _Instance:
    """One of the library's decoders, with its stream and its arena. It serves one batch at a time."""

    def __init__(self, gpu: Gpu, options: DecoderOptions, only_engine: bool, threads: int) -> None:
        codec = _nvimgcodec.library()
        # Its CPU back end is left out, so that we see which files the GPU declined.
        backends = [] if only_engine else [codec.Backend(codec.BackendKind.HYBRID_CPU_GPU)]
        if options.hw_decoder_load > 0:
            backends.insert(0, codec.Backend(codec.BackendKind.HW_GPU_ONLY, load_hint=options.hw_decoder_load))
        if gpu.free_bytes() < _ROOM_BYTES:  # It allocates by itself, and cannot ask torch's cache to make room.
            gpu.make_room()
        try:
            self.decoder = codec.Decoder(
                device_id=gpu.index, max_num_cpu_threads=threads, backends=backends, options=_as_text(options)
            )
        except RuntimeError as error:
            raise RuntimeError(
                f"nvImageCodec cannot start on cuda:{gpu.index} ({error}); pass decoder='builtin'"
            ) from error
        self.queue = gpu.new_queue()
        self.arena: Any = None
        self.high_water = HighWater(patience=8)
        self.last_read: Any = None
        self.in_flight: object = None

    def decode(self, files: Files, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The address of each region's packed RGB pixels, and whether the library decoded it."""
        heights, widths = shapes = regions[2:] - regions[:2]
        sizes = 3 * heights * widths + _ALIGNMENT - 1 & -_ALIGNMENT
        total, streams = int(sizes.sum()), {}
        edges = regions.T.tolist()
        for row in (~have_stray_markers(files)).nonzero()[0].tolist():
            try:
                streams[row] = _nvimgcodec.code_stream(files.file_of(row), edges[row])
            except RuntimeError:  # Its parser refused the header.
                continue

        # nvJPEG's hardware engine is reported to ignore stream order, so the host itself waits for the arena's readers.
        if self.last_read is not None:
            self.last_read.synchronize()
        with self.queue.active():
            if (shrinks := self.high_water.should_shrink(total)) or self.arena is None or self.arena.nbytes < total:
                self.arena = self.in_flight = None
                if shrinks:
                    self.queue.gpu.free_unused_blocks()
                self.arena = self.queue.empty((total + total // 4,))
            addresses, stream, rows = self.arena.data.ptr + sizes.cumsum() - sizes, self.queue.handle, list(streams)
            places = zip(addresses[rows].tolist(), *shapes[:, rows].tolist(), strict=True)
            slots = [_Slot(self.arena, address, height, width, stream) for address, height, width in places]
            images = _nvimgcodec.library().as_images(slots, cuda_stream=stream)
            self.in_flight = (files, streams, images)
            results = self.decoder.decode(
                list(streams.values()), images=images, params=_nvimgcodec.parameters(), cuda_stream=stream
            )
        succeeded = np.zeros(len(files), bool)
        succeeded[rows] = [result is not None for result in results]
        return addresses, succeeded


class NvjpegDecoder:
    """`only_engine` leaves out the CUDA cores, so that what the card's JPEG engine does not take is declined."""

    name, is_late, is_packed = "nvImageCodec", False, True

    def __init__(self, options: DecoderOptions, only_progressive: bool = False, only_engine: bool = False) -> None:
        self._options, self._only_progressive, self._only_engine = options, only_progressive, only_engine
        self.uses_engine = options.hw_decoder_load > 0 and not only_progressive  # It takes no progressive file.

    def accepts(self, files: Files) -> np.ndarray:
        if not self._only_progressive:
            return files.ordinary & (files.table["coding"] != int(Coding.UNFINISHED))
        return files.ordinary & (files.table["coding"] == int(Coding.PROGRESSIVE))

    def decode(self, files: Files, windows: np.ndarray, queue: Queue) -> Decoded:
        regions = np.array(_nvimgcodec.with_rim(windows, files.table["height"], files.table["width"]))
        options = self._options if self.uses_engine else self._options.but(hw_decoder_load=0)
        settings = (queue.gpu, options, self._only_engine, get_num_threads())
        # An instance's first batch fixes how many files it gives the engine, so it serves only batches of like size.
        key = (*settings, (len(files) - 1).bit_length() if self.uses_engine else None)
        instance = _nvimgcodec.borrow(key) or _Instance(*settings)

        def release() -> None:
            instance.last_read = queue.record()
            _nvimgcodec.idle_decoders[key].append(instance)

        try:
            addresses, succeeded = instance.decode(files, regions)
        except BaseException:
            queue.wait_for(instance.queue)
            release()
            raise
        queue.wait_for(instance.queue)
        memory = np.ones((4, len(files)), np.int64)
        memory[1], memory[2] = 3 * (regions[3] - regions[1]), 3
        memory[0] = addresses - regions[0] * memory[1] - regions[1] * 3
        return Decoded(memory, lambda: succeeded, release)


# Decoders must go while CUDA is still up.
atexit.register(_nvimgcodec.idle_decoders.clear)
