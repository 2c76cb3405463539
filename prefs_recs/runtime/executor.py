"""One interface for running tasks in this process or on a Dask cluster."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any, Self

from prefs_recs.runtime.errors import PrefsError, import_extra, logger
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.version import compute_source_fingerprint

# Called with the shared data and one task.
type TaskFunction = Callable[[Any, Any], Any]

CONNECT_TIMEOUT_SECONDS = 10
_PENDING_TASKS_PER_WORKER = 4
_BLAS_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class WorkerLostError(PrefsError):
    """Every worker that ran a task died."""


class TaskExecutor:
    """A context manager that calls `function(shared_data, task)` for each task.

    Args:
        shared_data: The input that all tasks use. It is sent to each worker once.
        scheduler: The address of a Dask scheduler, or None to run the tasks in this process.
    """

    def __init__(self, shared_data: Any, scheduler: str | None = None) -> None:
        self._shared_data = shared_data
        self._scheduler = scheduler
        self._client: Any = None

    def __enter__(self) -> Self:
        if self._scheduler is None:
            return self
        self._plugin_name = f"prefs-{uuid.uuid4().hex}"
        self._dask = import_extra("distributed", "cluster")
        try:
            self._client = self._dask.Client(
                self._scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise PrefsError(
                f"Cannot connect to the Dask scheduler at {self._scheduler}: {error}"
            ) from error
        if not self._client.nthreads():
            logger.warning("The cluster has no workers yet. Waiting for a worker to connect.")
        # Unlike scattered data, a plugin survives the loss of a worker and is sent to new workers.
        plugin = type("SharedDataPlugin", (self._dask.WorkerPlugin,), {})()
        plugin.shared_data = self._shared_data
        try:
            self._client.register_plugin(plugin, name=self._plugin_name)
        except Exception as error:
            self.__exit__()
            raise PrefsError(
                f"The workers cannot load the job's data ({error!r}). "
                "Install prefs-recs and the same plugins on every worker."
            ) from error
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._client is not None:
            with self._client:  # Closes the client.
                if self._client.status == "running":
                    self._client.unregister_worker_plugin(self._plugin_name)

    def map(self, function: TaskFunction, tasks: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        """Yield (task, result) in order of completion.

        If a task kills every worker that runs it, its result is a `WorkerLostError`.
        """
        if self._client is None:
            yield from ((task, function(self._shared_data, task)) for task in tasks)
            return
        arguments = (function, self._plugin_name, compute_source_fingerprint())
        tasks_by_future = {
            self._client.submit(_run_on_worker, *arguments, _OpaqueTask(task), pure=False): task
            for task in tasks
        }
        for future in self._dask.as_completed(list(tasks_by_future), loop=self._client.loop):
            try:
                result = future.result()
            except self._dask.KilledWorker:
                result = WorkerLostError(
                    "Every worker that ran this task died or stopped responding. See the workers' "
                    "logs: the usual causes are a lack of memory, and a plugin that holds the GIL "
                    "for longer than distributed.scheduler.worker-ttl."
                )
            yield tasks_by_future.pop(future), result

    def map_in_order(self, function: TaskFunction, tasks: Iterable[Any]) -> Iterator[Any]:
        """Yield the results in task order. Tasks are submitted in batches to bound memory use."""
        batch_size = 1
        if self._client is not None:
            batch_size = _PENDING_TASKS_PER_WORKER * max(1, len(self._client.nthreads()))
        for batch in batched(tasks, batch_size):  # noqa: B911 (the last batch may be shorter)
            results = {id(task): result for task, result in self.map(function, batch)}
            for task in batch:
                result = results[id(task)]
                if isinstance(result, WorkerLostError):
                    raise result
                yield result


class _OpaqueTask:
    """A wrapper that stops Dask from traversing a task's lists and dataclasses as a graph."""

    def __init__(self, task: Any) -> None:
        self.task = task


def _run_on_worker(
    function: TaskFunction, plugin_name: str, client_fingerprint: str, wrapper: _OpaqueTask
) -> Any:
    from distributed import get_worker

    if client_fingerprint != compute_source_fingerprint():
        raise PrefsError(
            "A worker runs a different version of prefs-recs than the client. "
            "Install the same version on every machine."
        )
    worker: Any = get_worker()
    with _override_nanny_blas_limit(worker):
        return function(worker.plugins[plugin_name].shared_data, wrapper.task)


@contextmanager
def _override_nanny_blas_limit(worker: Any) -> Iterator[None]:
    """Give BLAS all cores if `worker` runs one task at a time. Its nanny gives BLAS one thread."""
    is_limited = all(os.environ.get(name) == "1" for name in _BLAS_THREAD_VARIABLES)
    if not (is_limited and worker.nanny and worker.state.nthreads == 1):
        yield
        return
    import scipy.linalg  # noqa: F401 (threadpoolctl can only change a library that is loaded)
    from threadpoolctl import threadpool_limits

    core_count = resolve_thread_count(None)
    os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, str(core_count)))  # for child processes
    try:
        with threadpool_limits(core_count, "blas"):
            yield
    finally:
        os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))
