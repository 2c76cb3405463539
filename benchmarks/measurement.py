"""Measure the wall-clock time and peak memory of functions and subprocesses."""

import logging
import os
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from prefs_recs.runtime.resources import resolve_thread_count

CHECKOUT = Path(__file__).parents[1]
CLI_COMMAND = (sys.executable, "-P", "-m", "prefs_recs")
THREAD_COUNT = resolve_thread_count(None)
MEMORY_POLL_SECONDS = 0.01


class Measurement(NamedTuple):
    """Compares by `seconds` first, so `min` returns the fastest."""

    seconds: float
    peak_gb: float  # the resident memory of the whole process
    result: Any = None


def measure_call(function, process=None):
    """Time `function()`, and sample the memory of `process` (by default, this process)."""
    process, finished = process or psutil.Process(), threading.Event()
    peak_bytes = process.memory_info().rss

    def poll_memory():
        nonlocal peak_bytes
        try:
            while not finished.wait(MEMORY_POLL_SECONDS):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
        except psutil.NoSuchProcess:
            pass

    poller = threading.Thread(target=poll_memory)
    poller.start()
    try:
        start_time = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start_time
    finally:
        finished.set()
        poller.join()
    return Measurement(seconds, peak_bytes / 1e9, result)


def measure_cpu_seconds(function):
    """Return the CPU time of `function()`, including the subprocesses that it waits for."""

    def get_cpu_seconds():
        times = os.times()
        return time.process_time() + times.children_user + times.children_system

    start_seconds = get_cpu_seconds()
    function()
    return get_cpu_seconds() - start_seconds


def create_process_pool(worker_count):
    """Return a pool of new interpreters. Unlike `multiprocessing.Pool`, it fails if one dies."""
    return ProcessPoolExecutor(worker_count, get_context("spawn"), logging.disable)


def run_in_subprocess(function, *arguments):
    """Return `function(*arguments)` from a new process, which isolates its peak memory."""
    with create_process_pool(1) as pool:
        return pool.submit(function, *arguments).result()


def measure_in_subprocess(function, *arguments):
    """Measure `function(*arguments)` in a new process, and discard its return value."""
    return run_in_subprocess(_measure_without_result, partial(function, *arguments))


def _measure_without_result(function):
    return measure_call(function)._replace(result=None)


def make_checkout_environment(checkout):
    """Return the environment variables with which `python -P` imports from `checkout`."""
    return os.environ | {"PYTHONPATH": str(checkout)}


def measure_command(*command, checkout=CHECKOUT):
    """Run `command` and measure it. The result is its standard output."""
    # Without cached bytecode, compilation would dominate the start-up time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    command_line = [str(argument) for argument in command]
    environment = make_checkout_environment(checkout)
    with psutil.Popen(command_line, stdout=subprocess.PIPE, text=True, env=environment) as process:
        measurement = measure_call(lambda: process.communicate()[0], process)
    if process.returncode:
        sys.exit(f"The command {command_line} exited with status {process.returncode}.")
    return measurement


def measure_cli(*arguments, checkout=CHECKOUT):
    return measure_command(*CLI_COMMAND, *arguments, "--quiet", checkout=checkout)


def run_interleaved(*functions, repeats=5):
    """Call `functions` round-robin, so that drift in CPU speed affects them equally.

    Each function must return a `Measurement`.

    Returns:
        For each function, the median time, the median peak memory and the last result.
    """
    repetitions = [[function() for function in functions] for _ in range(repeats)]
    return [
        Measurement(
            statistics.median(run.seconds for run in runs),
            statistics.median(run.peak_gb for run in runs),
            runs[-1].result,
        )
        for runs in zip(*repetitions, strict=True)
    ]


def measure_interleaved(*functions, repeats=5):
    """Measure each of `functions` in this process, as `run_interleaved` describes."""
    measured_functions = (partial(measure_call, function) for function in functions)
    return run_interleaved(*measured_functions, repeats=repeats)
