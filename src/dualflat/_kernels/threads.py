"""Rows split over our own threads, with BLAS held to one.

NumPy and SciPy each bring a BLAS pool, and the two fight over the cores. Splitting the rows also
keeps each block in one core's cache for every product that needs it.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
_alone = ContextVar("alone", default=False)


def thread_count(n_jobs: int | None) -> int:
    """Read `n_jobs`: None or −1 is every core, and −2 is all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs is {n_jobs!r}. Give a number of threads, or None for all cores.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) + 1 + (n_jobs or -1))


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Apply a function to each item, and return the results in order.

    The caller works too, so nested calls cannot deadlock. If items fail, the first one's error is
    raised, whichever thread met it.
    """
    if threads == 1 or len(items) <= 1 or _alone.get():
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    queue, lock = iter(range(len(items))), threading.Lock()

    def work() -> None:
        while not errors:
            with lock:
                index = next(queue, None)
            if index is None:
                return
            try:
                results[index] = function(items[index])
            except BaseException as error:
                errors[index] = error

    helpers = [_shared.pool.submit(work) for _ in range(min(threads, len(items)) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    if errors:
        raise errors[min(errors)]
    return results


def read_ahead(items: Iterator[Item], is_large: Callable[[Item], bool]) -> Iterator[Item]:
    """Yield the items, and after each large one make the next on another thread meanwhile."""
    item = next(items, None)
    while item is not None:
        coming = _shared.pool.submit(next, items, None) if is_large(item) else None
        try:
            yield item
        except GeneratorExit:
            # Reading ends with the caller, unless it is stuck on a silent pipe.
            wait([coming] if coming else [], timeout=2)
            raise
        item = coming.result() if coming else next(items, None)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep all work on the calling thread, as where a scheduler already fills the cores."""
    token = _alone.set(True)
    try:
        with serial_blas():
            yield
    finally:
        _alone.reset(token)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, until the last of any overlapping callers is done."""
    shared = _shared
    with shared.lock:
        if shared.holders == 0:
            shared.limits = [(library, library.get_num_threads()) for library in _blas()]
            for library, _ in shared.limits:
                library.set_num_threads(1)
        shared.holders += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.holders -= 1
            if shared.holders == 0:
                for library, threads in shared.limits:
                    library.set_num_threads(threads)


@cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Shared:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(256, thread_name_prefix="dualflat")  # Started on demand.
        self.lock = threading.Lock()
        self.holders = 0
        self.limits: list[tuple[Any, int]] = []


_shared = _Shared()


def _renew() -> None:
    global _shared
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)  # A child inherits the pool but not its threads.
