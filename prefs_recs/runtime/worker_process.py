"""Runs functions in a child process, which is killed if a call exceeds its timeout.

`multiprocessing` is not used, because it would import the user's script again, and a Dask worker
may not start such a child.
"""

import logging
import logging.handlers
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any, Self

import psutil

from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.filesystem import create_temporary_directory
from prefs_recs.runtime.progress import (
    FIRST_LOG_SECONDS,
    LogDisplay,
    ProgressTask,
    progress_display,
)

_EXIT_TIMEOUT_SECONDS = 5


class DeadlineExceededError(BaseException):
    """Aborts a call in the child. It is a `BaseException` so that the call cannot handle it."""


class WorkerProcess:
    """A context manager whose `call(function, *args)` runs `function(shared, *args)` in a child.

    The child starts on the first call, and again after it was killed. Its log records are
    forwarded to this process. Functions, arguments and results must be picklable.
    """

    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop()

    def call(self, function: Callable[..., Any], *args: Any, timeout: float | None = None) -> Any:
        """Return the result or re-raise the exception. Raise `PrefsError` after `timeout` s."""
        if timeout is not None and timeout <= 0:
            raise PrefsError("The time budget is used up.")
        is_new_process = self._process is None
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        has_timed_out = threading.Event()

        def kill_process() -> None:
            has_timed_out.set()
            process.kill()

        timer = threading.Timer(min(timeout or math.inf, threading.TIMEOUT_MAX), kill_process)
        timer.daemon = True
        timer.start()
        try:
            if is_new_process:
                _send(process.stdin, (self._shared, logger.getEffectiveLevel()))
            _send(process.stdin, (function, args, timeout))
            while isinstance(message := pickle.load(process.stdout), logging.LogRecord):
                logger.handle(message)
        except (EOFError, OSError, pickle.UnpicklingError):
            message = DeadlineExceededError() if has_timed_out.is_set() else self._describe_exit()
        finally:
            timer.cancel()
            timer.join()
        if has_timed_out.is_set():  # The timer can also fire just after the reply.
            self._stop()
        if isinstance(message, DeadlineExceededError):
            raise PrefsError(f"It cannot finish within its time limit of {timeout:.3g} s.")
        if isinstance(message, Exception):
            raise message
        return message

    def _describe_exit(self) -> PrefsError:
        """Reap a child that has closed its pipes, and return the error to raise."""
        process = self._process
        assert process
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_TIMEOUT_SECONDS)
        self._stop()
        cause = ", possibly because it ran out of memory" if process.returncode == -9 else ""
        return PrefsError(f"The worker process ended with status {process.returncode}{cause}.")

    def _start(self) -> subprocess.Popen[bytes]:
        # A killed child cannot remove its temporary files, so they go in a directory of ours.
        temporary_directory = self._resources.enter_context(create_temporary_directory())
        python_path = os.pathsep.join(map(str, sys.path))
        environment = {"PYTHONPATH": python_path, "TMPDIR": str(temporary_directory)}
        script = f"from {__name__} import serve_calls; serve_calls({os.getpid()})"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )

    def _stop(self) -> None:
        if self._process is not None:
            # Leaving the block closes the pipes, which may be broken, and waits for the exit.
            with suppress(OSError), self._process:
                self._process.kill()
            self._process.wait()
            self._process = None
        self._resources.close()


class _DeadlineDisplay(LogDisplay):
    """Aborts a loop that is projected to end too late, which saves waiting for the timeout."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline

    def advance(self, task: ProgressTask) -> None:
        super().advance(task)
        is_projection_reliable = task.elapsed_seconds > FIRST_LOG_SECONDS
        if is_projection_reliable and time.monotonic() + task.remaining_seconds > self._deadline:
            raise DeadlineExceededError


class _PipeLogHandler(logging.handlers.QueueHandler):
    def __init__(self, pipe: IO[bytes]) -> None:
        logging.Handler.__init__(self)
        self._pipe = pipe

    def enqueue(self, record: logging.LogRecord) -> None:
        _send(self._pipe, record)


def serve_calls(parent_pid: int) -> None:
    """Run the child's loop until the parent closes standard input."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    # If this process is killed, multiprocessing's tracker frees tqdm's semaphore and warns of it.
    sys.warnoptions.append("ignore:resource_tracker:UserWarning")
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()
    # Anything that a library prints goes to stderr, so that it cannot corrupt the replies.
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError):
        shared, log_level = pickle.load(requests)
        logger.setLevel(log_level)
        logger.addHandler(_PipeLogHandler(replies))
        while True:
            function, args, timeout = pickle.load(requests)
            display = None if timeout is None else _DeadlineDisplay(time.monotonic() + timeout)
            progress_display.set(display)
            _send(replies, _call_and_catch(function, shared, *args))


def _exit_with_parent(parent_pid: int) -> None:
    """Stop a running call if the parent is killed, because its timer dies with it."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent_pid).wait()
    os._exit(1)


def _call_and_catch(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except PrefsError as error:
        return PrefsError(str(error))  # a subclass with its own constructor may not unpickle
    except (Exception, DeadlineExceededError) as error:
        error.add_note(traceback.format_exc())
        return error


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
