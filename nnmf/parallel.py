"""An order-preserving parallel `map` on threads."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

type ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def open_parallel_map(threads: int | None) -> Iterator[ParallelMap]:
    """Yield a `map` that runs on `threads` threads, or on one per CPU if `threads` is None."""
    thread_count = threads or os.cpu_count() or 1
    if thread_count == 1:
        yield map
        return
    with ThreadPoolExecutor(thread_count - 1) as executor:

        def map_tasks(function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
            # The calling thread runs every `thread_count`-th task itself, because waking a worker
            # thread costs as much as training on a small batch.
            indexed_tasks = list(enumerate(tasks))
            futures = {
                index: executor.submit(function, task)
                for index, task in indexed_tasks
                if index % thread_count != 0
            }
            local_results = {index: function(task) for index, task in indexed_tasks[::thread_count]}
            return (
                futures[index].result() if index in futures else local_results[index]
                for index, _ in indexed_tasks
            )

        yield map_tasks
