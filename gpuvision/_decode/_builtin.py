"""Our own JPEG decoder on CUDA cores: one upload of the compressed bytes, and the same launches for any batch."""

from typing import Any

import numpy as np

from ..interop._gpu import Queue, size_class
from ..interop._host_memory import address_of
from ..raw_kernels._jpeg import JPEG, KERNELS, SCRATCH
from ._decoder import Decoded
from ._files import Files
from ._request import ALIGNMENT
from ._sequential import is_sequential


class BuiltinDecoder:
    name, is_late, is_packed = "the builtin decoder", True, False

    def accepts(self, files: Files) -> np.ndarray:
        return is_sequential(files)

    def decode(self, files: Files, windows: np.ndarray, queue: Queue) -> Decoded:
        from ._builtin_layout import lay_out, list_owners

        count, windows = len(files), np.ascontiguousarray(windows, np.int64)
        uploads, places = _upload(files, queue)
        rows, memory = np.empty(count, JPEG), np.empty((4, count), np.int64)
        sizes = lay_out(address_of(files.table), count, *map(address_of, (windows, places, rows, memory)))
        clean_bytes, segment_count, block_count, pixel_count, parts, groups, tiles = sizes

        # The rows, then the file that each block works on, for the three sizes of grid.
        staged = queue.staging((rows.nbytes + 4 * (parts + groups + tiles),))
        staged[: rows.nbytes] = rows.view(np.uint8)
        list_owners(address_of(staged), count, parts, groups, tiles)
        table = queue.upload(staged)
        jpegs, owners = table[: rows.nbytes], table[rows.nbytes :].view(np.int32)
        statuses = queue.zeros((4 * count,)).view(np.int32)

        def scratch(name: str, length: int) -> Any:
            dtype, size = SCRATCH[name]
            return queue.empty((size_class(length) * size,), dtype)

        def launch(name: str, blocks: int, *arguments: Any) -> None:
            KERNELS[name].launch(queue, blocks, jpegs, *arguments)

        tables, summaries, pieces = scratch("tables", count), scratch("parts", parts), scratch("pieces", parts)
        clean, bounds = scratch("clean", clean_bytes), scratch("bounds", segment_count)
        starts, planes = scratch("starts", block_count), scratch("planes", block_count)
        pixels = scratch("pixels", pixel_count)
        launch("jpeg_tables", count, tables)
        launch("jpeg_count", parts, owners, summaries)
        launch("jpeg_unstuff", parts, owners, statuses, summaries, clean, bounds)
        launch("jpeg_guess", parts, owners, statuses, tables, clean, bounds, summaries, pieces)
        launch("jpeg_settle", count, statuses, tables, clean, bounds, summaries, pieces)
        launch("jpeg_locate", parts, owners, statuses, tables, clean, bounds, pieces, starts)
        launch("jpeg_transform", groups, owners[parts:], statuses, tables, clean, starts, planes)
        verdicts = queue.start_download(statuses)
        launch("jpeg_colour", tiles, owners[parts + groups :], statuses, planes, pixels)
        del uploads  # The stream's next allocation may reuse it, which is safe only now.
        memory[0] += pixels.data.ptr
        return Decoded(memory, lambda: verdicts() == 0, lambda: pixels)


def _upload(files: Files, queue: Queue) -> tuple[list[Any], np.ndarray]:
    """The arrays that hold the files on the GPU, and each file's address there."""
    addresses, sizes, pinned = files.table["address"], files.table["end"], files.pinned
    uploads, places, strays = [], np.empty(len(files), np.int64), np.arange(len(files))
    if pinned is not None:
        offsets = addresses - address_of(pinned)
        is_inside = (offsets >= 0) & (offsets < len(pinned))
        if 2 * sizes.sum(where=is_inside) >= len(pinned):  # Otherwise most of it is not ours, and packing is cheaper.
            uploads.append(_send(pinned, queue))
            places[:], strays = offsets + uploads[0].data.ptr, strays[~is_inside]
    if len(strays):
        from ._read import copy_all

        addresses, sizes = addresses[strays], sizes[strays]
        ends = (sizes + ALIGNMENT - 1 & -ALIGNMENT).cumsum()
        offsets, staged = np.concatenate([[0], ends[:-1]]), queue.staging((int(ends[-1]),))
        targets = offsets + address_of(staged)
        copy_all(*map(address_of, (targets, addresses, sizes)), len(strays))
        uploads.append(_send(staged, queue))
        places[strays] = offsets + uploads[-1].data.ptr
    return uploads, places


def _send(staged: np.ndarray, queue: Queue) -> Any:
    return queue.upload(staged, queue.empty((size_class(len(staged)),))[: len(staged)])
