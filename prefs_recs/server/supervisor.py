"""The parent of several server processes, which starts, replaces and stops them.

Uvicorn's supervisor stops all workers if one fails to start, as a replacement does while the
model file is invalid, and its workers outlive a killed parent.
"""

import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.filesystem import create_temporary_directory
from prefs_recs.server.metrics import METRICS_DIRECTORY_VARIABLE

RETRY_DELAY_SECONDS = 5
EXIT_TIMEOUT_SECONDS = 10

type ReadyCallback = Callable[[str], None]
type WorkerFunction = Callable[[ReadyCallback, Path], None]

# Forking is unsafe once NumPy, Arrow or CUDA has started threads.
_context = multiprocessing.get_context("spawn")


def run_workers(function: WorkerFunction, worker_count: int, report_ready: ReadyCallback) -> None:
    """Keep `worker_count` processes running `function` until this process is interrupted.

    `function` gets a callback, which it calls with a message once it is ready, and a temporary
    directory that all workers share. When all are ready, `report_ready` gets that message. If one
    of the initial workers fails, raise its error.
    """
    workers: list[_Worker] = []
    with create_temporary_directory() as directory:
        os.environ[METRICS_DIRECTORY_VARIABLE] = str(directory)
        start_worker = partial(_Worker, function, directory)
        try:
            for _ in range(worker_count):
                workers.append(start_worker())
            messages = [worker.wait_until_ready() for worker in workers]
            report_ready(messages[0])
            while True:
                wait([worker.process.sentinel for worker in workers])
                _replace_exited_workers(workers, start_worker)
        finally:
            _stop_workers(workers)
            del os.environ[METRICS_DIRECTORY_VARIABLE]


class _Worker:
    def __init__(self, function: WorkerFunction, directory: Path) -> None:
        self._receiver, sender = _context.Pipe(duplex=False)
        self.process = _context.Process(
            target=_run_worker, args=(function, sender.send, directory), daemon=True
        )
        # The child inherits the ignored SIGINT, so Ctrl-C prints no traceback during its imports.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            with sender:
                self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)

    def wait_until_ready(self) -> str:
        """Return the worker's ready message, or raise `PrefsError` if it fails to start."""
        with self._receiver, suppress(EOFError):
            message = self._receiver.recv()
            if isinstance(message, PrefsError):
                raise message
            return message
        self.process.join()
        raise PrefsError(
            f"A worker exited with status {self.process.exitcode} during start-up. "
            "If memory is short, lower --workers."
        )


def _replace_exited_workers(workers: list[_Worker], start_worker: Callable[[], _Worker]) -> None:
    """Start a replacement for each exited worker. One that fails is replaced by the next call."""
    replacements = []
    for index, worker in enumerate(workers):
        if (status := worker.process.exitcode) is not None:
            logger.error(
                "Worker %s exited with status %s. Replacing it.", worker.process.pid, status
            )
            mark_process_dead(worker.process.pid)
            workers[index] = start_worker()
            replacements.append(workers[index])
    for worker in replacements:
        try:
            worker.wait_until_ready()
        except PrefsError as error:
            logger.error("Worker %s cannot start. %s", worker.process.pid, error)
            mark_process_dead(worker.process.pid)
            time.sleep(RETRY_DELAY_SECONDS)


def _stop_workers(workers: list[_Worker]) -> None:
    """Let the workers finish their requests, and kill those that exceed the timeout."""
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    for worker in workers:
        worker.process.terminate()
    try:
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:  # also on a second Ctrl-C
        for worker in workers:
            worker.process.kill()
            worker.process.join()


def _run_worker(
    function: WorkerFunction, send_message: Callable[[str | PrefsError], None], directory: Path
) -> None:
    threading.Thread(target=_wait_for_parent_exit, args=(directory,), daemon=True).start()
    try:
        function(send_message, directory)
    except (PrefsError, OSError, MemoryError) as error:
        # A subclass with its own constructor may not unpickle.
        send_message(PrefsError(str(error) or repr(error)))
        raise SystemExit(1) from None


def _wait_for_parent_exit(directory: Path) -> None:
    """If the parent is killed, remove its `directory` and stop this worker to release the port."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    shutil.rmtree(directory, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
