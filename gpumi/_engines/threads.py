"""Runs tasks that release the GIL side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


_here = threading.local()


def is_worker() -> bool:
    """Whether this thread is one of several that `run_all` keeps busy."""
    return getattr(_here, "is_worker", False)


def run_all(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Results in order. Threads last for one call, since a pool would hang in a forked child.

    After an error, or Ctrl-C, no further item is started, and the earliest item's error is raised.
    """
    if min(threads, len(items)) <= 1:
        return [task(item) for item in items]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    waiting, lock = iter(range(len(items))), threading.Lock()

    def work() -> None:
        place, was_worker, _here.is_worker = -1, is_worker(), True
        try:
            while not errors:
                with lock:
                    place = next(waiting, -1)
                if place < 0:
                    return
                results[place] = task(items[place])
        except BaseException as error:
            errors[place if isinstance(error, Exception) else -1] = error
        finally:
            _here.is_worker = was_worker

    helpers = [threading.Thread(target=work) for _ in range(min(threads, len(items)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(items))]
