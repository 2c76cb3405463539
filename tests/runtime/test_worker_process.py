"""The child imports this module to unpickle its functions, so it imports no numeric library."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from prefs_recs.runtime import progress, worker_process
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.worker_process import WorkerProcess


def log_and_divide(dividend, divisor):
    print("This must not corrupt the reply.")
    logger.warning("Dividing by %d.", divisor)
    return dividend / divisor


def create_temporary_file(_):
    return os.getpid(), tempfile.mkstemp()[1]


def sleep_without_progress(_):
    print("Sleeping.", file=sys.stderr, flush=True)
    time.sleep(600)


def exit_process(_, status):
    sys.exit(status)


def run_slow_loop(_):
    worker_process.FIRST_LOG_SECONDS = 0
    for _ in progress.track_iterable(range(10**9), "Training", 10**9):
        time.sleep(0.01)


def test_results_exceptions_and_log_records_reach_the_parent(caplog):
    with caplog.at_level(logging.WARNING, "prefs_recs"), WorkerProcess(6) as worker:
        with pytest.raises(ZeroDivisionError, match="log_and_divide"):
            worker.call(log_and_divide, 0)
        assert worker.call(log_and_divide, 3, timeout=1e300) == 2
    assert caplog.messages == ["Dividing by 0.", "Dividing by 3."]


def test_timeout_kills_a_call_without_progress_and_the_next_call_restarts():
    with WorkerProcess(6) as worker:
        pid, temporary_path = worker.call(create_temporary_file)
        with pytest.raises(PrefsError, match=r"time limit of 0\.05 s"):
            worker.call(sleep_without_progress, timeout=0.05)
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
        assert not Path(temporary_path).exists()
        assert worker.call(log_and_divide, 2) == 3


def test_loop_that_is_projected_to_overrun_is_aborted_without_a_restart():
    with WorkerProcess(None) as worker:
        pid, _ = worker.call(create_temporary_file)
        with pytest.raises(PrefsError, match="time limit"):
            worker.call(run_slow_loop, timeout=60)
        assert worker.call(create_temporary_file)[0] == pid


def test_exit_status_of_the_child_is_reported():
    with WorkerProcess(None) as worker, pytest.raises(PrefsError, match=r"with status 3\.$"):
        worker.call(exit_process, 3)


def test_child_exits_when_its_parent_is_killed(tmp_path):
    script = f"from {__name__} import *; WorkerProcess(None).call(sleep_without_progress)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) as parent:
        assert parent.stderr.readline() == b"Sleeping.\n"
        parent.kill()
        parent.wait()
        # The child shares the pipe, which therefore ends only when the child exits.
        assert parent.communicate(timeout=30) == (None, b"")
