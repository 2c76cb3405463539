"""Behaviour that all subcommands share: start-up, error reporting, progress and signals."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.runtime import resources

ROOT = Path(__file__).parents[2]


def test_quick_start_works_with_default_data_and_model_path(prefs):
    assert "bundled sample" in prefs("train", "--side", "user").stderr
    result = prefs("evaluate", "--metric", "ndcg@100")
    assert "Refitting prefs2vec" in result.stderr
    assert "ndcg@100" in result.stdout
    assert "(" in prefs("recommend", "--user", 1).stdout  # Titles end with "(genre)".


def test_help_imports_no_numeric_library():
    command = [sys.executable, "-X", "importtime", ROOT / "cli.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "recommend" in result.stdout
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported_modules & {"numpy", "scipy", "pandas", "pyarrow", "gensim"}


@pytest.mark.usefixtures("saved_wsr_model")
@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train missing.csv", "no file missing.csv"),
        ("train -m prim", "Did you mean 'prin'"),
        ("train -m prin:dims=3", "Did you mean 'dim'"),
        ("train -m prin:dim=__import__('os')", "an integer"),
        ("train -m prin:dropout=1", "below 1"),
        ("train -m prin:engine=exact,dropout=0", "above 0"),
        ("train -m prin:batch_size=9", "engine=exact"),
        ("train -m prin --side item", "Unknown prin hyperparameter 'side'"),
        ("train -m wsr:side=user --side item", "contradicts"),
        ("train -m wrmf:dim=100000000", "GB of memory"),
        ("train --threads 0", "threads must be at least 1"),
        ("train -o nowhere/m.prefs", "does not exist"),
        ("evaluate sample --metric ndgc@10", "Did you mean 'ndcg'"),
        ("evaluate sample --metric ndcg", "needs a cut-off"),
        ("evaluate sample --metric rmse", "cannot predict ratings"),
        ("recommend", "--user ID, --all or --liked"),
        ("recommend --all --user 1", "--all cannot be combined with --user"),
        ("recommend other.prefs --all", "no model file"),
        ("recommend --user 1 -n 0", "at least 1"),
        ("recommend --liked ghost", "only unknown items"),
        ("recommend --liked 1=nan", "finite"),
        ("recommend --all -o out.xyz", ".csv"),
        ("recommend --all -o model.prefs", "already an input"),
        ("similar --item ghost", "Unknown item"),
        ("export -o v.txt", "no embeddings"),
        ("split sample --train-out a.csv --test-out a.csv", "already an input or output"),
        ("compare sample --run x", "NAME=FILE"),
    ],
)
def test_invalid_input_exits_with_status_2_and_names_the_cause(prefs, command, expected_message):
    assert expected_message in prefs.error(*command.split())


def test_ease_memory_error_suggests_another_model_option(monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 8e9)
    with pytest.raises(pr.PrefsError, match=r"about 50\.0 GB.*-m prin"):
        pr.EASE().fit(pd.DataFrame({"user": 1, "item": range(100_000)}))


@pytest.mark.parametrize("engine", ["gensim", "exact"])
def test_terminal_shows_progress_and_sigint_stops_training(prefs, engine):
    parent_fd, child_fd = pty.openpty()
    popen_options = {
        "stderr": child_fd,
        "env": os.environ | {"TERM": "xterm"},
        # A background job inherits SIG_IGN for SIGINT.
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    spec = f"prin:engine={engine},epochs=20000"
    with prefs.spawn("train", "-m", spec, **popen_options) as process:
        os.close(child_fd)
        terminal_output = b""
        while b"Training" not in terminal_output:
            terminal_output += os.read(parent_fd, 4096)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=20) == 130
    os.close(parent_fd)
    assert not Path("model.prefs").exists()


def test_empty_data_argument_is_an_error(prefs):
    assert "empty string" in prefs.error("train", "")


def test_unknown_command_error_has_no_password(prefs):
    message = prefs.error("postgresql://shop:secret@db/shop")
    assert "shop:***@db" in message
    assert "secret" not in message
