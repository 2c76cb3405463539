"""Temporary directories and the permissions of output files."""

import logging
import os
import resource
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from prefs_recs import PrefsError
from prefs_recs.runtime import filesystem
from prefs_recs.testing import make_two_cluster_ratings


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def get_mode_and_ownership(path):
    file_stat = Path(path).stat()
    return file_stat.st_mode, file_stat.st_uid, file_stat.st_gid


def test_non_utf8_temporary_directory_is_rejected(tmp_path):
    directory = os.fsencode(tmp_path) + b"/caf\xe9"
    os.mkdir(directory)  # noqa: PTH102
    script = (
        "import prefs_recs as pr, prefs_recs.testing as testing; "
        "pr.PRIN().fit(testing.make_two_cluster_ratings())"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environb | {b"TMPDIR": directory},
        capture_output=True,
        timeout=60,
    )
    assert b"Set TMPDIR" in result.stderr


def test_non_ascii_temporary_directory_is_avoided_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(filesystem, "_PORTABLE_PATH_ENCODING", "ASCII")
    monkeypatch.setattr(filesystem, "gettempdir", lambda: str(tmp_path / "José"))
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    with filesystem.create_temporary_directory() as directory:
        assert directory.parent == tmp_path
    monkeypatch.delenv("PROGRAMDATA")
    with pytest.raises(PrefsError, match=r"not valid ASCII\. Set TMPDIR"):
        filesystem.create_temporary_directory().__enter__()


def test_out_of_space_error_names_the_temporary_directory(tmp_path, prefs):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with prefs.spawn("train", preexec_fn=limit_file_size, env=environment) as process:
        assert f"Cannot write in {tmp_path}" in process.communicate()[1]


def test_sigterm_removes_temporary_files(tmp_path, prefs):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with prefs.spawn("train", "-m", "prin:epochs=20000", env=environment) as process:
        while not list(tmp_path.glob("*/*.txt")):
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert process.wait(timeout=20) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_atomic_write_preserves_mode_and_ownership_of_replaced_file():
    Path("existing").touch(0o600)
    if os.geteuid() == 0:
        os.chown("existing", 1234, 1234)
    expected = get_mode_and_ownership("existing")
    with filesystem.write_atomically("existing") as temporary_path:
        assert get_mode(temporary_path) == 0o600
    assert get_mode_and_ownership("existing") == expected


def test_atomic_write_gives_new_file_the_default_mode():
    Path("reference").touch()
    filesystem.write_text("new", "")
    assert get_mode("new") == get_mode("reference")


def test_outputs_are_not_more_readable_than_their_source(prefs):
    make_two_cluster_ratings().to_csv("ratings.csv", index=False)
    Path("ratings.csv").chmod(0o600)
    prefs("train", "ratings.csv", "-m", "wrmf:dim=2")
    prefs("recommend", "--all", "-o", "recommendations.csv")
    prefs("export", "-o", "vectors.txt")
    prefs("split", "ratings.csv", "--train-out", "train.csv", "--test-out", "test.csv")
    assert {get_mode(path) for path in Path().iterdir()} == {0o600}


def test_lock_serialises_read_modify_write_through_any_path():
    Path("counter").write_text("0")
    Path("link").symlink_to("counter")

    def increment_counter(path):
        with filesystem.lock_file(path):
            filesystem.write_text(path, str(int(Path(path).read_text()) + 1))

    paths = ["counter", "link"] * 4
    threads = [threading.Thread(target=increment_counter, args=[path]) for path in paths]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert Path("counter").read_text() == "8"
    assert {path.name for path in Path().iterdir()} == {"counter", "link", ".counter.lock"}


def test_lock_logs_waiting_and_is_released_when_its_holder_is_killed(caplog, monkeypatch):
    script = (
        "from prefs_recs.runtime.filesystem import lock_file\n"
        "with lock_file('model'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        assert holder.stdout.readline()
        monkeypatch.setattr(filesystem.logger, "filters", [lambda _: holder.kill() or True])
        with caplog.at_level(logging.INFO, "prefs_recs"), filesystem.lock_file("model"):
            assert caplog.messages == ["Waiting for another process to finish writing model."]


def test_lock_file_in_a_shared_directory_is_writable_by_other_users_under_any_umask():
    Path().chmod(0o770)
    previous_umask = os.umask(0o077)
    try:
        with filesystem.lock_file("model"):
            assert get_mode(".model.lock") == 0o666
    finally:
        os.umask(previous_umask)


def test_unusable_lock_file_is_named_in_the_error():
    Path(".model.lock").mkdir()
    with pytest.raises(PrefsError, match=r"delete .*\.model\.lock"), filesystem.lock_file("model"):
        pytest.fail("The lock was acquired.")
