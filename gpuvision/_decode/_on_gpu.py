"""Taking a batch's files down the list of decoders, until each is on the GPU or has an error."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..interop._gpu import Queue
from ._choice import gpu_decoders
from ._decoder import Decoded, GpuDecoder
from ._files import Files
from ._options import DecoderOptions
from ._windows import seen_upright, stored_window


class Decoding:
    """`windows` has four lines, of displayed tops, lefts, bottoms and rights. `queue` is active for both steps.

    It has two steps because a decoder may leave its statuses on the GPU. Then it `is_late`, and the caller does well
    to queue other work before it calls `finished`.
    """

    def __init__(self, files: Files, windows: np.ndarray, queue: Queue, options: DecoderOptions) -> None:
        self._files, self._queue, self._decoders = files, queue, gpu_decoders(files, options, queue.gpu)
        orientations, table = files.orientations, files.table
        self._turns = (orientations, table["height"], table["width"]) if orientations.max() > 1 else None
        self._windows = windows if self._turns is None else np.array(stored_window(windows, *self._turns))
        self._waiting = np.ones(len(files), bool)
        self._started = self._start_next() if self._decoders[0].is_late else None
        self.is_late = self._started is not None

    def _start_next(self) -> tuple[np.ndarray, Decoded] | None:
        decoder, files = self._decoders.pop(0), self._files
        (rows,) = (self._waiting & decoder.accepts(files)).nonzero()
        if not len(rows):
            return None
        files, windows = (
            (files, self._windows) if len(rows) == len(files) else (files.take(rows), self._windows[:, rows])
        )
        if decoder.is_late and (stream := self._queue.gpu.next_decode_queue()) is not None:
            return rows, _decode_beside(self._queue, stream, decoder, files, windows)
        return rows, decoder.decode(files, windows, self._queue)

    @contextlib.contextmanager
    def finished(self) -> Iterator[tuple[np.ndarray, dict[int, Exception]]]:
        """Each displayed image's origin and y, x and channel strides, as four lines, and the errors by row.

        Read the pixels on the queue, inside the block. A row with an error is all zeros.
        """
        memory, errors = np.zeros((4, len(self._files)), np.int64), {}
        started, self._started = self._started, None
        releases = []
        try:
            while started is not None or (self._decoders and self._waiting.any()):
                if (started := started or self._start_next()) is not None:
                    (rows, decoded), started = started, None
                    releases.append(decoded.release)
                    succeeded = decoded.succeeded()
                    memory[:, rows], self._waiting[rows] = decoded.memory * succeeded, ~succeeded
                    if decoded.errors:
                        errors.update({int(rows[k]): error for k, error in decoded.errors.items()})
            if self._turns is not None:
                memory[:3] = seen_upright(memory[0], memory[1], memory[2], *self._turns)
            yield memory, errors
        finally:
            for release in releases:
                release()


def _decode_beside(reader: Queue, stream: Queue, decoder: GpuDecoder, files: Files, windows: np.ndarray) -> Decoded:
    """Decode on `stream`, for kernels on `reader`. Only the pixels cross between the two."""
    with stream.active():
        decoded = decoder.decode(files, windows, stream)

    def succeeded() -> np.ndarray:
        reader.wait_for(stream)
        return decoded.succeeded()

    def release() -> None:
        stream.wait_for(reader)  # The pixels' memory goes back to this stream.
        decoded.release()

    return Decoded(decoded.memory, succeeded, release, decoded.errors)
