"""Progress reporting for long loops. It goes to the logger unless a caller installs a display."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from prefs_recs.runtime.errors import logger

FIRST_LOG_SECONDS = 3
LOG_INTERVAL_SECONDS = 15


class ProgressDisplay(Protocol):
    """The methods of `rich.progress.Progress` that are used here."""

    def add_task(self, label: str, /, total: int) -> Any: ...
    def advance(self, task: Any, /) -> None: ...
    def remove_task(self, task: Any, /) -> None: ...


@dataclass
class ProgressTask:
    label: str
    total_steps: int
    next_log_seconds: float
    completed_steps: int = 0
    start_time: float = field(default_factory=time.monotonic)

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def remaining_seconds(self) -> float:
        remaining_steps = self.total_steps - self.completed_steps
        return self.elapsed_seconds * remaining_steps / self.completed_steps


class LogDisplay:
    """Logs the progress of the tasks that take more than a few seconds."""

    def add_task(self, label: str, total: int) -> ProgressTask:
        return ProgressTask(label, total, FIRST_LOG_SECONDS)

    def advance(self, task: ProgressTask) -> None:
        task.completed_steps += 1
        if task.elapsed_seconds < task.next_log_seconds or task.completed_steps >= task.total_steps:
            return
        task.next_log_seconds = task.elapsed_seconds + LOG_INTERVAL_SECONDS
        seconds = task.remaining_seconds
        remaining_time = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        percentage = 100 * task.completed_steps / task.total_steps
        logger.info("%s: %d%% done, about %s left.", task.label, percentage, remaining_time)

    def remove_task(self, task: ProgressTask) -> None:
        pass


progress_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)
_phase_names: ContextVar[tuple[str, ...]] = ContextVar("phase_names", default=())


@contextmanager
def name_phase(name: str) -> Iterator[None]:
    """Prefix the labels of the loops in the block, as in "Calibrating the trend: Training"."""
    token = _phase_names.set((*_phase_names.get(), name))
    try:
        yield
    finally:
        _phase_names.reset(token)


@contextmanager
def track_progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield a function to call after each step. It ignores its arguments, to suit callbacks."""
    display = progress_display.get() or LogDisplay()
    task = display.add_task(": ".join([*_phase_names.get(), label]), total=total)
    try:
        yield lambda *_: display.advance(task)
    finally:
        display.remove_task(task)


def track_iterable[Step](steps: Iterable[Step], label: str, total: int) -> Iterator[Step]:
    """Yield `steps`, and report progress after each."""
    with track_progress(label, total) as advance:
        for step in steps:
            yield step
            advance()
