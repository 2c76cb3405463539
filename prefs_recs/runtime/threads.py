"""Thread parallelism for code that releases the GIL, and the BLAS thread limit."""

import operator
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from threadpoolctl import LibController, ThreadpoolController

from prefs_recs.runtime.resources import resolve_thread_count

_blas_lock = threading.Lock()
_active_blas_limits: list[int] = []
_original_blas_threads: dict[str, tuple[LibController, int]] = {}  # By library path.


class BoundedThreadPool(ThreadPoolExecutor):
    """An executor whose `map` keeps at most `pending_per_thread` tasks per thread pending.

    With one thread, tasks run in the calling thread. Pending tasks are cancelled on exit.
    """

    def __init__(self, threads: int, pending_per_thread: int = 4) -> None:
        super().__init__(threads)
        self.threads = threads
        self._max_pending = pending_per_thread * threads

    def __exit__(self, *exception_info: object) -> None:
        self.shutdown(cancel_futures=True)

    def submit[R](self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        """Run `function` in the caller's context, which holds its thread limit and its phase."""
        return super().submit(copy_context().run, function, *args, **kwargs)

    def map[T, R](self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:  # type: ignore[override]
        """Yield results in task order, like `Executor.map(buffersize=...)` in Python 3.14."""
        if self.threads == 1:
            yield from map(function, tasks)
            return
        pending: deque[Future[R]] = deque()
        for task in tasks:
            pending.append(self.submit(function, task))
            if len(pending) > self._max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def run[T](self, function: Callable[[T], object], tasks: Iterable[T]) -> None:
        """Call `function` on each task for its side effects.

        The caller and the workers consume one shared iterator. For short tasks, this is faster
        than `map`, which needs a future and a thread switch per task.
        """
        queue = iter(list(tasks))

        def process_queue() -> None:
            for task in queue:
                function(task)

        futures = [self.submit(process_queue) for _ in range(self.threads - 1)]
        try:
            process_queue()
        finally:
            deque(queue, maxlen=0)  # Exhaust the queue, so that the workers stop after an error.
        for future in futures:
            future.result()


def run_concurrently(*functions: Callable[[], Any]) -> list[Any]:
    """Call a few long-running functions in parallel, and return their results in order."""
    with BoundedThreadPool(min(len(functions), resolve_thread_count(None))) as pool:
        return list(pool.map(operator.call, functions))


def prefetch_items[T](source: Iterator[T]) -> Generator[T]:
    """Yield the items of `source`, computing the next in a thread. No item may be None."""
    if resolve_thread_count(None) == 1:
        yield from source
        return
    with BoundedThreadPool(1) as executor:
        future = executor.submit(next, source, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, source, None)
            yield item


@contextmanager
def limit_blas_threads(threads: int) -> Iterator[None]:
    """Limit BLAS to at most `threads` threads. Unlike `threadpool_limits`, this is thread-safe.

    The BLAS thread count is process-wide, so the lowest active limit applies, and the last
    context to exit restores the original count.
    """
    with _blas_lock:
        for library in ThreadpoolController().select(user_api="blas").lib_controllers:
            _original_blas_threads.setdefault(library.filepath, (library, library.num_threads))
        _active_blas_limits.append(threads)
        _apply_blas_limits()
    try:
        yield
    finally:
        with _blas_lock:
            _active_blas_limits.remove(threads)
            _apply_blas_limits()


def _apply_blas_limits() -> None:
    for library, original_threads in _original_blas_threads.values():
        library.set_num_threads(min([original_threads, *_active_blas_limits]))
    if not _active_blas_limits:
        _original_blas_threads.clear()
