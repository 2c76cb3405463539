"""Cache and temporary directories, file permissions, atomic writes and locks."""

import errno
import os
import signal
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from prefs_recs.runtime.errors import PrefsError, logger

type PathLike = str | os.PathLike[str]

DEFAULT_PERMISSION_MASK = 0o777  # A permission mask is ANDed with the mode of an output file.
# gensim passes a path as UTF-8 bytes, which Windows decodes with its ANSI code page.
_PORTABLE_PATH_ENCODING = "ASCII" if os.name == "nt" else "UTF-8"
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def get_cache_directory() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("PREFS_CACHE_DIR") or user_cache_path("prefs-recs"))


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private temporary directory for files that gensim or DuckDB reads."""
    parent = _select_temporary_parent()
    with TemporaryDirectory(prefix="prefs-", dir=parent) as directory:
        try:
            yield Path(directory)
        except OSError as error:
            if error.errno not in _NO_SPACE_ERRNOS:
                raise
            raise PrefsError(
                f"Cannot write in {parent}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from error


def get_permission_mask(source_paths: Iterable[PathLike]) -> int:
    """Return the mask that keeps an output file from being more readable than its sources."""
    permission_mask = DEFAULT_PERMISSION_MASK
    for file_stat in map(os.stat, source_paths):
        if not file_stat.st_mode & stat.S_IROTH:
            permission_mask &= ~stat.S_IRWXO
            if not file_stat.st_mode & stat.S_IRGRP or file_stat.st_gid != os.getegid():
                permission_mask &= ~stat.S_IRWXG
    return permission_mask


def require_writable(path: PathLike) -> None:
    """Raise if `path` cannot be written, so that a command fails before it does any work."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise PrefsError(f"Cannot write {path}: it is not a regular file. Specify a file path.")
    if not target.parent.is_dir():
        raise PrefsError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PrefsError(f"Cannot write {path}: the directory {target.parent} is read-only.")


@contextmanager
def write_atomically(
    path: PathLike, permission_mask: int = DEFAULT_PERMISSION_MASK
) -> Iterator[Path]:
    """Yield a private temporary path, and rename it to `path` if the block succeeds.

    The new file inherits the owner and mode of the file that it replaces. The mode is then
    restricted by `permission_mask`.
    """
    require_writable(path)
    target = Path(path).resolve()
    hidden_prefix = f".{uuid.uuid4().hex[:8]}"
    temporary_path = target.with_name(f"{hidden_prefix}.{target.name}")
    try:
        temporary_path.touch(0o600, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as stream:
            os.fsync(stream.fileno())
        if target.exists():
            mode = _copy_ownership(target, temporary_path)
        else:
            mode = _detect_default_mode(target.with_name(f"{hidden_prefix}-mode"))
        temporary_path.chmod(mode & permission_mask)
        temporary_path.replace(target)
    except OSError as error:
        cause = error.strerror or error
        raise PrefsError(f"Cannot write {path}: {cause}. No file was modified.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_file(path: PathLike) -> Iterator[None]:
    """Hold an exclusive lock on `path`, for a read-modify-write by one process at a time.

    The OS releases the lock when its holder dies. The empty file `.NAME.lock` stays next to the
    target of `path`, because deleting it would let two processes lock different files.
    """
    from filelock import FileLock, Timeout

    require_writable(path)
    target = Path(path).resolve()
    # Locking needs write access, so other users get it only if they may replace the file.
    directory_stat = target.parent.stat()
    is_shared = directory_stat.st_mode & 0o022 or directory_stat.st_uid != os.geteuid()
    lock = FileLock(target.with_name(f".{target.name}.lock"), mode=0o666 if is_shared else 0o600)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.info("Waiting for another process to finish writing %s.", path)
        lock.acquire()
    except OSError as error:
        raise PrefsError(
            f"Cannot lock {path}: {error.strerror}. If no other process is writing it, delete "
            f"{lock.lock_file}, or move {target.name} to a directory that you own."
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def acquire_read_lease(path: PathLike) -> Iterator[bool]:
    """Make any process that opens `path` for writing wait, and yield whether that succeeded.

    It needs Linux, a file system with leases, and a file that this user owns and that nobody has
    open for writing. The kernel ends a writer's wait after 45 seconds by default. Renaming
    another file to `path` does not wait.
    """
    with ExitStack() as cleanup:
        is_held = False
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # It may be a FIFO.
                cleanup.callback(os.close, descriptor)
                # A writer is announced by a signal. The default, SIGIO, would end this process.
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                is_held = True
        yield is_held


def write_text(path: PathLike, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def get_file_signature(path: PathLike) -> tuple[int, ...] | None:
    """Return a value that changes when the file is modified, replaced or removed."""
    with suppress(OSError):
        file_stat = Path(path).stat()
        return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
    return None


def _select_temporary_parent() -> str:
    """Return a directory whose path both libraries can open. gensim would hang on any other."""
    # On Windows, the default contains the user's name, and every user may write in ProgramData.
    for directory in filter(None, (gettempdir(), os.environ.get("PROGRAMDATA"))):
        if os.fsencode(directory) == directory.encode(_PORTABLE_PATH_ENCODING, "replace"):
            return directory
    raise PrefsError(
        f"The path of the temporary directory, {gettempdir()!a}, is not valid "
        f"{_PORTABLE_PATH_ENCODING}. Set TMPDIR to another directory."
    )


def _copy_ownership(source: Path, destination: Path) -> int:
    """Copy the group and owner where permitted, and return the mode for `destination`.

    That is the mode of `source`, without the group permissions if the group could not be copied.
    """
    source_stat = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, -1, source_stat.st_gid)
        with suppress(OSError):
            os.chown(destination, source_stat.st_uid, -1)
    mode = stat.S_IMODE(source_stat.st_mode)
    return mode if destination.stat().st_gid == source_stat.st_gid else mode & ~stat.S_IRWXG


def _detect_default_mode(unused_path: Path) -> int:
    """Return the mode of a new file by creating one: `os.umask` would affect all threads."""
    try:
        unused_path.touch()
        return stat.S_IMODE(unused_path.stat().st_mode)
    finally:
        unused_path.unlink(missing_ok=True)
