"""Runs tasks that release the GIL side by side."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_IS_WORKER = ContextVar("gpumi_is_worker", default=False)


def is_worker() -> bool:
    """Whether this thread is one of several that `run_all` keeps busy."""
    return _IS_WORKER.get()


def run_all(task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Results in order. The pool lasts for one call, since it would hang in a forked child.

    After an error, or Ctrl-C, no further item is started, and the earliest item's error is raised.
    """
    n_helpers = min(threads, len(items)) - 1
    if n_helpers < 1:
        return [task(item) for item in items]
    waiting = deque(range(len(items)))  # shared with the caller: a future for each item would slow short calls
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        _IS_WORKER.set(True)
        with contextlib.suppress(IndexError):  # nothing is waiting
            while not errors:
                place = waiting.popleft()
                try:
                    results[place] = task(items[place])
                except BaseException as error:
                    errors[place if isinstance(error, Exception) else -1] = error

    with ThreadPoolExecutor(n_helpers) as pool, contextlib.ExitStack() as leaving:
        leaving.callback(waiting.clear)
        with contextlib.suppress(RuntimeError):  # once the main thread has ended, no pool takes work
            for _ in range(n_helpers):
                pool.submit(work)
        copy_context().run(work)
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(items))]
