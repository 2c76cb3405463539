"""Loading of the model file for a subcommand that only queries it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import prefs_recs as pr
from prefs_recs.cli.options import RuntimeOptions
from prefs_recs.runtime.filesystem import acquire_read_lease


@contextmanager
def open_model(path: Path, runtime: RuntimeOptions, is_bulk: bool) -> Iterator["pr.Recommender"]:
    """Yield the model, memory-mapped if a lease protects its file from writers, else copied.

    Args:
        is_bulk: Whether the query may outlast a lease, in which case the file is always copied.
    """
    if is_bulk:
        yield pr.load_model(path, **runtime.to_kwargs())
        return
    # Most of a short query's time is imports, which create many objects and little garbage.
    gc.disable()
    try:
        with acquire_read_lease(path) as is_leased:
            yield pr.load_model(path, memory_map=is_leased, **runtime.to_kwargs())
    finally:
        gc.freeze()  # With `unfreeze`, this keeps the next collection from scanning those objects.
        gc.unfreeze()
        gc.enable()
