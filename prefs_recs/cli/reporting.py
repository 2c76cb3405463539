"""Log messages, progress bars and errors on stderr, and the exit status."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import typer

from prefs_recs.runtime.errors import PrefsError, escape_control_characters, logger
from prefs_recs.runtime.progress import progress_display

ERROR_EXIT_STATUS = 2
SIGNAL_EXIT_STATUS_BASE = 128  # Shells report termination by signal N as 128 + N.
_TERMINATION_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")
]


@contextmanager
def report_to_stderr(quiet: bool) -> Iterator[None]:
    """Print log messages and progress, and convert expected exceptions to an exit status.

    Args:
        quiet: Print only warnings and errors.
    """
    try:
        with ExitStack() as cleanup:
            for number in _TERMINATION_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
                    previous_handler = signal.signal(number, _raise_keyboard_interrupt)
                    cleanup.callback(signal.signal, number, previous_handler)

            log_handler = _DeduplicatingHandler()
            cleanup.callback(logger.setLevel, logger.level)
            cleanup.callback(logger.removeHandler, log_handler)
            logger.addHandler(log_handler)
            logger.setLevel(logging.WARNING if quiet else logging.INFO)

            if sys.stderr.isatty() and not quiet:
                progress_bars = _ProgressBars()
                cleanup.callback(progress_display.reset, progress_display.set(progress_bars))
                cleanup.callback(progress_bars.stop)
            yield
    except BrokenPipeError:
        raise  # Typer exits without a message, which suits `prefs ... | head`.
    except (PrefsError, MemoryError, OSError) as error:
        message = f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        print(f"Error: {escape_control_characters(message)}", file=sys.stderr)
        raise typer.Exit(ERROR_EXIT_STATUS) from None
    except KeyboardInterrupt as interrupt:
        with suppress(OSError):  # After SIGHUP, the terminal may be closed.
            print("Interrupted.", file=sys.stderr)
        signal_number = interrupt.args[0] if interrupt.args else signal.SIGINT
        raise typer.Exit(SIGNAL_EXIT_STATUS_BASE + signal_number) from None


def _raise_keyboard_interrupt(signal_number: int, _frame: object) -> None:
    """Unwind the stack as Ctrl-C does, so that temporary files and directories are removed."""
    # A closing terminal sends SIGHUP twice, and the second must not interrupt the cleanup.
    if signal_number != signal.SIGTERM:
        signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt(signal_number)


class _DeduplicatingHandler(logging.Handler):
    """A log handler that prints each distinct message once."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._printed_messages:
            self._printed_messages.add(message)
            print(escape_control_characters(message), file=sys.stderr)


class _ProgressBars:
    """Rich progress bars that are displayed only while a task runs, and so never overlap stdout."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._progress = Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        self.advance = self._progress.advance
        self.stop = self._progress.stop

    def add_task(self, label: str, total: int) -> Any:
        self._progress.start()
        return self._progress.add_task(label, total=total)

    def remove_task(self, task_id: Any) -> None:
        self._progress.remove_task(task_id)
        if not self._progress.tasks:
            self._progress.stop()
