"""A batch on the CPU runs compiled, and comes back to Python only for what needs it."""

import gc
import sys
import threading

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, recipes
from gpuvision._backends.cpu import _run
from gpuvision.interop import _host_memory
from gpuvision.transforms import v2

from ..support import assert_close, assert_same_bits, encode, jpeg, noise, picture, train_chain


def python_calls(work):
    """Of Python's and of C's functions, on this thread."""
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    work()
    gc.collect()  # Finalizers are calls too.
    sys.setprofile(profile)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("recipe", [recipes.imagenet_train, recipes.imagenet_eval, recipes.simclr])
def test_a_further_file_costs_no_python_call(recipe):
    gv.set_num_threads(1)
    chain, files = recipe(), [jpeg(300, 280, k) for k in range(4)]
    few, many = (
        python_calls(lambda n=n: chain.batch(io.EncodedBatch(files * (n // 4)), seed=0, device="cpu")) for n in (32, 96)
    )
    assert (many - few) / 64 <= 1


@pytest.mark.parametrize("threads", [1, 3])
def test_files_for_both_decoders_and_bad_ones_in_one_batch(threads):
    gv.set_num_threads(threads)
    png = encode(picture(40, 50), "PNG")
    files = [jpeg(40, 50), jpeg(50, 40, progressive=True), png[:-300], png, jpeg(33, 33, 1)] * 5
    images, errors = train_chain(16).batch(io.EncodedBatch(files), seed=3, device="cpu", on_error="skip")
    good = [k for k in range(len(files)) if k % 5 != 2]
    assert [error.index for error in errors] == list(range(2, len(files), 5))
    assert_same_bits(images, train_chain(16).batch([io.decode(files[k]) for k in good], seed=3, indices=good))


def test_pausing_after_every_action_changes_nothing(monkeypatch):
    chain, files = recipes.simclr(), io.EncodedBatch([jpeg(60, 70, k, progressive=k == 3) for k in range(6)])
    expected = chain.batch(files, seed=0, device="cpu")
    monkeypatch.setattr(_run, "_PIXELS_BETWEEN_PAUSES", 0)
    for view, same in zip(chain.batch(files, seed=0, device="cpu"), expected, strict=True):
        assert_same_bits(view, same)


@pytest.mark.parametrize("is_video", [False, True])
def test_an_interrupt_stops_every_thread_soon(monkeypatch, is_video):
    """Python raises KeyboardInterrupt when the main thread next comes back from compiled code."""
    gv.set_num_threads(3)
    images, work, schedules = np.broadcast_to(noise(500, 500, 3), (3000, 500, 500, 3)), _run.work, []
    interrupted = threading.Event()

    def watched(schedule, *arguments):
        if threading.current_thread() is not threading.main_thread():
            assert interrupted.wait(60)  # Or else a busy machine might let it finish the batch first.
            return work(schedule, *arguments)
        if (result := work(schedule, *arguments))[0] != _run.PAUSED:
            return result
        schedules.append(np.ndarray(1, _run.SCHEDULE, schedule))
        interrupted.set()
        raise KeyboardInterrupt

    chain = v2.Resize((4, 4))
    assert_close(chain(images[0]), chain.batch(images[:1])[0])
    monkeypatch.setattr(_run, "work", watched)
    with pytest.raises(KeyboardInterrupt):
        chain(gv.tv_tensors.Video(images)) if is_video else chain.batch(images)
    assert 0 < schedules[0]["next_task"] < len(images) / 2


def test_the_next_batch_gets_the_memory_of_every_view_but_never_one_in_use():
    chain, images = v2.MultiView([v2.Resize(size) for size in (700, 700, 800)]), noise(4, 8, 8, 3)
    gv.empty_cache()
    kept = chain.batch(images)
    addresses = {view.ctypes.data for view in chain.batch(images)}
    assert addresses <= {block.ctypes.data + 63 & -64 for blocks in _host_memory._spare.values() for block in blocks}
    assert {view.ctypes.data for view in chain.batch(images)} == addresses
    assert not addresses & {view.ctypes.data for view in kept}


def test_spare_memory_makes_way_for_results_of_other_sizes():
    gv.empty_cache()
    for size in range(600, 1500, 50):
        v2.Resize(size).batch(noise(2, 8, 8, 3), collate="list")
    kept = sum(size * len(blocks) for size, blocks in _host_memory._spare.items())
    assert 2 * 1450 * 1450 * 3 <= kept < 4 * 1450 * 1450 * 3
