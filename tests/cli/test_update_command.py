import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import prefs_recs as pr
from tests.data.helpers import get_pair_values
from tests.helpers import SHOP_CUT_DATE, make_shop_log


@pytest.fixture(scope="module")
def log():
    return make_shop_log()


def test_update_modifies_model_file_only_on_success_without_output_option(log, prefs):
    for is_late, rows in log.groupby(log["date"] >= SHOP_CUT_DATE):
        rows.to_csv("late.csv" if is_late else "early.csv", index=False)
    prefs("train", "early.csv", "-m", "ease")
    original = Path("model.prefs").read_bytes()
    Path("invalid.csv").write_text("user,item,date\nu1,3,never\n")
    assert "never" in prefs.error("update", "--data", "invalid.csv")
    assert "--data" in prefs.error("update")
    assert "already an input" in prefs.error("update", "--data", "late.csv", "-o", "late.csv")
    assert prefs.json("update", "--data", "late.csv", "-o", "updated.prefs")["new_ratings"] > 0
    assert Path("model.prefs").read_bytes() == original

    prefs("update", "--data", "late.csv")
    assert "already has" in prefs("update", "--data", "late.csv").stderr
    expected = get_pair_values(pr.load_model("updated.prefs"))
    assert get_pair_values(pr.load_model("model.prefs")) == expected


def test_update_does_not_overwrite_a_concurrently_replaced_model(log, prefs, monkeypatch):
    log.to_csv("log.csv", index=False)
    pr.EASE().fit(log[:-50]).save("model.prefs")
    pr.WSR().fit(log).save("other.prefs")
    monkeypatch.setattr(pr.EASE, "learn", lambda *_: shutil.move("other.prefs", "model.prefs"))
    assert "Another process replaced model.prefs" in prefs.error("update", "--data", "log.csv")
    assert pr.load_model("model.prefs").spec == "wsr"


# Forking after the imports is much faster than starting eight interpreters.
CONCURRENT_UPDATES_SCRIPT = """
import multiprocessing, select, signal, sys
import prefs_recs.io.incremental, prefs_recs.models.popularity
from prefs_recs.cli import app
from prefs_recs.runtime.filesystem import lock_file

def hold_lock():
    with lock_file("model.prefs"):
        is_locked.set()
        signal.pause()

context = multiprocessing.get_context("fork")
is_locked = context.Event()
holder = context.Process(target=hold_lock, daemon=True)
holder.start()
assert is_locked.wait(60)
updates = [
    context.Process(target=app, args=[["update", "--data", f"{index}.csv"]], daemon=True)
    for index in range(8)
]
for update in updates:
    update.start()
select.select([sys.stdin], [], [], 60)
holder.kill()
for update in updates:
    update.join(60)
    assert update.exitcode == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
def test_eight_concurrent_updates_take_effect_after_the_lock_holder_is_killed(prefs):
    for name in ["old", *range(8)]:
        Path(f"{name}.csv").write_text(f"user,item\nu{name},a\n")
    prefs("train", "old.csv", "-m", "popularity")
    command = [sys.executable, "-c", CONCURRENT_UPDATES_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        messages = b""
        while messages.count(b"Waiting for another process") < 8:
            line = process.stderr.readline()
            assert line, messages
            messages += line
        _, errors = process.communicate(b"\n")
    assert process.returncode == 0, errors
    assert pr.load_model("model.prefs").data.n_users == 9
