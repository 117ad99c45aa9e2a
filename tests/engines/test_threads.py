"""Tasks side by side: their order, their errors, and a program that is ending."""

import threading

import pytest

from gpumi._engines.threads import is_worker, run_all
from tests.test_package import run_python


def test_results_are_in_order_and_all_threads_work():
    together = threading.Barrier(3, timeout=60)

    def task(item):
        together.wait()
        return item, is_worker()

    assert run_all(task, range(9), 3) == [(item, True) for item in range(9)]
    assert not is_worker()


@pytest.mark.parametrize(("second", "raised"), [(ValueError, IndexError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_the_earliest_error_or_ctrl_c_stops_the_rest(second, raised):
    started, second_has_failed = [], threading.Event()

    def task(item):
        started.append(item)
        if item == 1:
            second_has_failed.set()
            raise second
        second_has_failed.wait(60)
        raise IndexError

    with pytest.raises(raised):
        run_all(task, range(100), 2)
    assert sorted(started) == [0, 1]


def test_a_thread_that_outlives_the_main_one():
    code = """
import threading, gpumi

def late():
    threading.main_thread().join()
    from gpumi._engines.threads import run_all
    print(run_all(abs, [-1, -2], 2))

threading.Thread(target=late).start()
"""
    assert run_python("-c", code) == "[1, 2]\n"
