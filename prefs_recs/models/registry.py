"""Creates models from SPECs, such as `prin:engine=exact,dim=256`, and from model files."""

import re
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefs_recs.models.base import Recommender
from prefs_recs.models.discovery import PluginLoadError, load_registered_class
from prefs_recs.runtime.errors import PrefsError, make_unknown_name_error
from prefs_recs.runtime.filesystem import PathLike
from prefs_recs.runtime.type_checks import check_types
from prefs_recs.storage.model_file import ModelSnapshot, read_model, translate_load_errors

_FILE_SPEC_PATTERN = re.compile(r"\s*(?P<name>[^=]+?\.py:\w+)(?:[:,](?P<assignments>.*))?")


@check_types
def make_model(spec: str, **keys: Any) -> Recommender:
    """Create an unfitted model from a SPEC, such as "prin:engine=exact,dim=256".

    Args:
        spec: The name of a built-in model or of a plugin, or FILE.py:Class, optionally followed
            by hyperparameters.
        keys: Values for the hyperparameters that the SPEC does not set, such as `seed`.
    """
    name, params = parse_spec(spec)
    model_class = _load_class_from_file(name) if is_file_spec(name) else get_model_class(name)
    return model_class.from_settings(keys | params, name)


@check_types
def load_model(
    path: PathLike, *, threads: int | None = None, device: str = "cpu", memory_map: bool = False
) -> Recommender:
    """Load a model that `save` or `prefs train` wrote. Loading runs no code from the file.

    Args:
        path: The model file.
        threads: The number of threads. The default is one for each core.
        device: "cpu" or "cuda".
        memory_map: Map the file instead of copying it, which is faster and lets processes share
            the memory. While the model is in use, overwriting the file in place, as `cp` does,
            can crash the process. `save` and `mv` are safe, but on Windows they fail.
    """
    return restore_model(read_model(path, memory_map), path, threads, device)


def restore_model(
    snapshot: ModelSnapshot, path: PathLike, threads: int | None = None, device: str = "cpu"
) -> Recommender:
    """Create the model in `snapshot`, which was read from `path`."""
    with translate_load_errors(path):
        return get_model_class(snapshot.name).from_snapshot(snapshot, threads, device)


def get_model_class(name: str) -> type[Recommender]:
    """Return a built-in or installed model class. A model file can only name one of these."""
    model_class = load_registered_class(name)
    if not _is_model_class(model_class):
        raise PluginLoadError(
            f"The plugin {name!r} ({model_class!r}) is not a Recommender subclass."
        )
    return model_class


def is_file_spec(spec: str) -> bool:
    return ".py:" in spec


def parse_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Split a SPEC into the model's name and its hyperparameters."""
    if match := _FILE_SPEC_PATTERN.fullmatch(spec):
        name, assignments = match["name"], match["assignments"] or ""
    else:
        name, _, assignments = spec.partition(":")
        if name.endswith(".py"):
            raise PrefsError(f"The SPEC must name the class too, as in {name}:MyModel.")
        name = name.strip().lower()
    params: dict[str, Any] = {}
    for assignment in filter(str.strip, assignments.split(",")):
        param, _, value = map(str.strip, assignment.partition("="))
        if not value:
            raise PrefsError(
                f"{assignment!r} in {spec!r} is not of the form key=value, as in prin:dim=128."
            )
        if param in params:
            raise PrefsError(f"{param!r} is given twice in {spec!r}.")
        params[param] = _parse_value(value)
    return name, params


def _parse_value(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _load_class_from_file(name: str) -> type[Recommender]:
    """Run the file in FILE.py:Class and return the class. Like a script, it can import siblings."""
    file_name, _, class_name = name.rpartition(":")
    path = Path(file_name).expanduser().resolve()
    if not path.is_file():
        raise PrefsError(f"There is no file {file_name}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        namespace = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise PrefsError(f"Running {file_name} failed: {error!r}") from error
    classes = {
        attribute: value
        for attribute, value in namespace.items()
        if _is_model_class(value) and value is not Recommender
    }
    if not classes:
        raise PrefsError(f"{file_name} has no subclass of prefs_recs.Recommender.")
    if class_name not in classes:
        raise make_unknown_name_error(f"model class in {file_name}:", class_name, classes)
    return classes[class_name]


def _is_model_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Recommender)
