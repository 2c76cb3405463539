"""Signals, and the encoding of the output."""

import io
import os
import signal
import sys
from pathlib import Path

import pytest
import typer

from prefs_recs.cli import main
from prefs_recs.cli.reporting import report_to_stderr
from prefs_recs.runtime.filesystem import write_atomically


@pytest.fixture
def set_sighup_handler():
    previous_handler = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, previous_handler)


def write_during_sighup():
    with report_to_stderr(quiet=True), write_atomically("output"):
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGHUP)


def test_sighup_during_a_write_removes_the_temporary_file(set_sighup_handler):
    set_sighup_handler(lambda *_: pytest.fail("SIGHUP was not handled."))
    with pytest.raises(typer.Exit) as exit_info:
        write_during_sighup()
    assert exit_info.value.exit_code == 128 + signal.SIGHUP
    assert not list(Path().iterdir())


def test_sighup_stays_ignored_under_nohup(set_sighup_handler):
    set_sighup_handler(signal.SIG_IGN)
    write_during_sighup()
    assert Path("output").exists()


def test_characters_that_the_output_encoding_lacks_are_escaped(prefs, monkeypatch):
    Path("log.csv").write_text("user,item\n1,a\n2,a\n2,日本\n", encoding="utf-8")
    prefs("train", "log.csv", "-m", "popularity")
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stdout)
    monkeypatch.setattr(sys, "argv", ["prefs", "recommend", "--user", "1"])
    monkeypatch.setattr(os, "environ", dict(os.environ))  # `main` sets thread variables.
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"\u65e5\u672c" in stdout.buffer.getvalue()
