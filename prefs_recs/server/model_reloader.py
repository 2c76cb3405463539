"""The model that the server uses, and its reloading when the model file changes."""

import gc
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from prefs_recs.models.base import Recommender
from prefs_recs.models.registry import restore_model
from prefs_recs.runtime.errors import PrefsError, escape_control_characters, logger
from prefs_recs.runtime.filesystem import get_file_signature, lock_file
from prefs_recs.runtime.resources import release_free_memory
from prefs_recs.server.metrics import MODEL_LOAD_TIME, MODEL_RELOADS
from prefs_recs.storage.model_file import ModelSnapshot, is_model_file, read_model

POLL_INTERVAL_SECONDS = 0.25
WARM_UP_USER_COUNT = 96


class LoadedModel(NamedTuple):
    model: Recommender
    file_metadata: dict[str, Any]  # `checksum` and `loaded_at`, for /health


class ModelProvider:
    """Holds the model that the server uses.

    Attributes:
        current: The model. A request reads this once, so that a reload cannot mix two models
            in one response.
        reload_error: The error message if the latest reload failed, otherwise None.
    """

    reload_error: str | None = None

    def __init__(self, model: Recommender) -> None:
        _warm_up_model(model)
        self.current = LoadedModel(model, {})


class ModelReloader(ModelProvider):
    """Loads the model from `path`, and reloads it when the file changes.

    Args:
        path: The model file.
        shared_directory: A private directory through which several processes share one copy of
            the file. Without it, this process reads its own copy.
        runtime_options: The `threads` and `device` arguments of `restore_model`.
    """

    def __init__(
        self, path: Path, shared_directory: Path | None = None, **runtime_options: Any
    ) -> None:
        self._path = path
        self._shared_directory = shared_directory
        self._runtime_options = runtime_options
        self._file_signature = get_file_signature(path)
        self.current = self._load_model()
        for result in ("success", "failure"):
            MODEL_RELOADS.labels(result)  # Prometheus detects an increase only from a stored 0.

    @contextmanager
    def watch_file(self) -> Iterator[None]:
        """Poll the model file in a background thread until the context exits."""
        stop_event = threading.Event()

        def poll_file() -> None:
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                self.reload_if_changed()

        threading.Thread(target=poll_file, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()

    def reload_if_changed(self) -> None:
        """Reload the model if its file has changed. If loading fails, keep the current model."""
        signature = get_file_signature(self._path)
        if signature == self._file_signature:
            return
        # Store the signature first, so that the next poll detects a change during loading.
        self._file_signature = signature
        try:
            self.current = self._load_model()
            self.reload_error = None
        except Exception as error:
            self.reload_error = escape_control_characters(str(error) or repr(error))
            logger.error(
                "Reloading %s failed, so the previous model is still in use. %s",
                self._path,
                self.reload_error,
            )
        MODEL_RELOADS.labels("failure" if self.reload_error else "success").inc()
        gc.collect()
        release_free_memory()

    def _load_model(self) -> LoadedModel:
        snapshot = self._read_snapshot()
        model = restore_model(snapshot, self._path, **self._runtime_options)
        _warm_up_model(model)
        MODEL_LOAD_TIME.set_to_current_time()
        loaded_at = datetime.now(UTC).isoformat(timespec="milliseconds")
        return LoadedModel(model, {"checksum": snapshot.checksum, "loaded_at": loaded_at})

    def _read_snapshot(self) -> ModelSnapshot:
        """Map the shared copy, because a mapping of the file itself would change with the file."""
        path, directory = self._path, self._shared_directory
        if directory is None or not is_model_file(path):
            return read_model(path)
        with ExitStack() as cleanup:
            try:
                cleanup.enter_context(lock_file(directory / "model"))
                copy_path = _ensure_copy(path, directory)
            except (OSError, PrefsError) as error:
                logger.error(
                    "This worker holds its own copy of %s, because it cannot share one (%s). "
                    "Set TMPDIR to a directory with free space for two copies.",
                    path,
                    error,
                )
                return read_model(path)
            try:
                return read_model(copy_path, memory_map=True)
            except PrefsError as error:
                raise PrefsError(str(error).replace(str(copy_path), str(path))) from error


def _ensure_copy(path: Path, directory: Path) -> Path:
    """Return a copy in `directory` of the current version of `path`, and delete any older one."""
    copy_path = directory / f"{hash(get_file_signature(path))}.prefs"
    if not copy_path.exists():
        for old_path in directory.glob("*.prefs"):
            with suppress(PermissionError):  # Windows cannot delete a mapped file.
                old_path.unlink()
        partial_path = copy_path.with_stem("partial")
        try:
            shutil.copyfile(path, partial_path)
            partial_path.replace(copy_path)
        finally:
            partial_path.unlink(missing_ok=True)
    return copy_path


def _warm_up_model(model: Recommender) -> None:
    """Run one query of each kind, so that no request waits for a lazy import or index build."""
    # A model may build its caches only for a large request, but then use them for any request.
    model.recommend(model.data.users[:WARM_UP_USER_COUNT])
    user = model.data.users[0]
    item = model.data.items[model.data.item_counts.argmax()]
    model.recommend(user, include_seen=True, explain=True)
    # A plugin may support neither profiles nor similarity.
    with suppress(PrefsError):
        model.recommend_for([item], user=user)
    with suppress(PrefsError):
        model.similar_items(item)
