"""The threads that a loader and the CPU back end work on."""

import gc
import threading

import pytest

from gpuvision._base._pool import Outcome, Pool
from gpuvision._base._threads import for_each


def test_one_thread_runs_its_tasks_in_order_and_all_of_them_before_it_ends():
    seen, pool = [], Pool(1, "tested", lambda: seen.append("start"))
    for number in range(50):
        pool.submit(lambda number=number: seen.append(number))
    pool.shutdown()
    assert seen == ["start", *range(50)]
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(list)
    for_each(seen.append, ["still", "done"], pool)
    assert seen[-2:] == ["still", "done"]


def test_its_threads_end_when_a_pool_is_dropped():
    pool, together, threads = Pool(3, "tested"), threading.Barrier(4), []
    pool.submit(lambda: (threads.append(threading.current_thread()), together.wait(60)), 3)
    together.wait(60)
    del pool
    gc.collect()
    for thread in threads:
        thread.join(60)
    assert len(set(threads)) == 3 and not any(thread.is_alive() for thread in threads)


def test_a_thread_that_cannot_start_raises_for_whoever_asked():
    with pytest.raises(ZeroDivisionError):
        Pool(1, "tested", lambda: 1 / 0).submit(list)


def test_an_error_on_a_helping_thread_reaches_the_caller():
    caller, together = threading.current_thread(), threading.Barrier(2)

    def work(_):
        together.wait(60)
        if threading.current_thread() is not caller:
            raise KeyError("planted")

    with pytest.raises(KeyError, match="planted"):
        for_each(work, range(2), Pool(2, "tested"))


def test_a_pools_own_threads_may_spread_work_over_it():
    pool, outcomes, done = Pool(2, "tested"), [Outcome() for _ in range(4)], []
    for outcome in outcomes:
        pool.submit(lambda outcome=outcome: outcome.fill(for_each, done.append, range(10), pool))
    assert [outcome.take() for outcome in outcomes] == [None] * 4 and sorted(done) == sorted([*range(10)] * 4)
