"""Prefetch and map in threads, and read torchrun's environment. This does not import torch."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 12  # More threads mostly wait for the GIL.


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_distributed() -> bool:
    """Return whether torchrun started this process as one of several."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def is_rank_zero() -> bool:
    """Return whether this is the only process or rank 0, even before joining a process group."""
    return not is_distributed() or os.environ["RANK"] == "0"


def prefetch_items[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yield `items` in order, advancing the iterable `count` items ahead of the consumer."""
    queue: deque[T] = deque()
    for item in items:
        queue.append(item)
        if len(queue) > count:
            yield queue.popleft()
    yield from queue


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for every item, in order and with bounded memory.

    For functions that call torch use `Hardware.get_thread_pool`, which divides torch's threads.
    """
    thread_count = min(get_cpu_count(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as pool:
        futures = (pool.submit(function, item) for item in items)
        for future in prefetch_items(futures, thread_count):
            yield future.result()
