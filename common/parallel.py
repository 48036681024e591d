"""Spread work that leaves Python's lock, such as NumPy's or a child process's, over the cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor


def core_count() -> int:
    """Those that this process may use, which in CI can be few of the machine's."""
    return os.process_cpu_count() or 1


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], most_threads: int | None = None
) -> Iterator[Result]:
    """As `map`. After an error or Ctrl-C, no further item is begun."""
    threads = min(core_count(), len(items), most_threads or len(items))
    if threads <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
