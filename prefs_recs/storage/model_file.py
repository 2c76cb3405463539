"""Serialisation of a fitted model. docs/model-file.md describes the layout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.event_types import EventRule
from prefs_recs.data.events import EventLog, Events
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.item_metadata import ItemFeatures, ItemMetadata
from prefs_recs.data.schema import IdFormat, LoadReport, Schema, TimeFormat
from prefs_recs.data.weights import Weighting
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import PathLike, get_permission_mask, require_writable
from prefs_recs.storage.migrations import migrate_format_1, migrate_format_2
from prefs_recs.storage.safetensors_io import (
    has_model_header,
    make_corrupt_file_error,
    read_arrays,
    write_arrays,
)
from prefs_recs.storage.stored_keys import (
    EVENT_RULE_KEYS,
    EVENTS_KEYS,
    ID_FORMAT_KEYS,
    ITEM_FEATURES_KEYS,
    LOAD_REPORT_KEYS,
    SCHEMA_KEYS,
    SNAPSHOT_KEYS,
    STATISTICS_KEYS,
    TIME_FORMAT_KEYS,
    WEIGHTING_KEYS,
    from_stored,
    to_stored,
)

FORMAT_VERSION = 3
_CSR_COMPONENTS = ("data", "indices", "indptr")
_STATE_PREFIX = "state."


class ModelSnapshot(NamedTuple):
    """The contents of a model file.

    Attributes:
        name: The name under which the model class is registered.
        settings: The hyperparameters that the user passed.
        resolved: The hyperparameters that the fit used.
        data: The training data.
        state: The learned arrays.
        content_neighbours: The nearest known items of each cold-start item.
        version: The format version of the file that the snapshot was read from.
        checksum: The checksum of that file.
    """

    name: str
    settings: dict[str, Any]
    resolved: dict[str, Any]
    data: Interactions
    state: dict[str, Array]
    content_neighbours: sparse.csr_array | None
    version: int = FORMAT_VERSION
    checksum: str = ""


def is_model_file(path: PathLike) -> bool:
    """Return whether `path` is a file with a model header or the suffix .prefs."""
    return Path(path).is_file() and (has_model_header(path) or Path(path).suffix == ".prefs")


def require_model_destination(path: PathLike) -> None:
    """Raise unless `path` is writable and is absent, empty or a model file."""
    require_writable(path)
    if Path(path).exists() and Path(path).stat().st_size and not is_model_file(path):
        raise PrefsError(f"{path} exists and is not a model file. Choose another output path.")


def write_model(snapshot: ModelSnapshot, path: PathLike) -> None:
    require_model_destination(path)
    arrays, sparse_shapes = _flatten_sparse_arrays(_collect_arrays(snapshot))
    description = _build_description(snapshot) | {"sparse_shapes": sparse_shapes}
    description_json = json.dumps(description, default=_convert_numpy_scalar)
    arrays["description"] = np.frombuffer(description_json.encode(), dtype=np.uint8)
    write_arrays(arrays, path, FORMAT_VERSION, snapshot.data.permission_mask)


def read_model(path: PathLike, memory_map: bool = False) -> ModelSnapshot:
    """Read or map a model file, and migrate it if it has an older format."""
    if not Path(path).is_file():
        raise PrefsError(f"There is no model file at {path}. Create one with: prefs train DATA")
    arrays, version, checksum = read_arrays(path, FORMAT_VERSION, memory_map)
    with translate_load_errors(path):
        description = json.loads(arrays.pop("description").tobytes())
        for key, shape in description["sparse_shapes"].items():
            components = tuple(arrays.pop(f"{key}.{name}") for name in _CSR_COMPONENTS)
            matrix = sparse.csr_array(components, tuple(shape))
            matrix.check_format(full_check=True)  # SciPy's kernels do not check index bounds.
            arrays[key] = matrix
        if version == 1:
            description = migrate_format_1(description, arrays["ratings"])
        if version <= 2:
            description, arrays = migrate_format_2(description, arrays)
        state = {
            key.removeprefix(_STATE_PREFIX): array
            for key, array in arrays.items()
            if key.startswith(_STATE_PREFIX)
        }
        return ModelSnapshot(
            **from_stored(description, SNAPSHOT_KEYS),
            data=_restore_interactions(description, arrays, get_permission_mask([path])),
            state=state,
            content_neighbours=arrays.get("lookalikes"),
            version=version,
            checksum=checksum,
        )


@contextmanager
def translate_load_errors(path: PathLike) -> Iterator[None]:
    """Report a missing or invalid entry as a corrupt file. A valid checksum rules out neither."""
    try:
        yield
    except PrefsError:
        raise
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        raise make_corrupt_file_error(path, repr(error)) from error


def _collect_arrays(snapshot: ModelSnapshot) -> dict[str, Array]:
    """Return the dense and sparse arrays of `snapshot` by stored key."""
    data = snapshot.data
    arrays = {
        "ratings": data.matrix,
        "times": data.times,
        "lookalikes": snapshot.content_neighbours,
        **to_stored(data, STATISTICS_KEYS),
    }
    if data.history is not None:
        arrays |= to_stored(data.history, EVENTS_KEYS, "history.")
    if data.log_with_returns is not None:
        arrays |= to_stored(data.log_with_returns.events, EVENTS_KEYS, "log.")
    if data.guest_log is not None:
        arrays |= to_stored(data.guest_log.events, EVENTS_KEYS, "guests.")
    if data.item_metadata.features is not None:
        arrays |= to_stored(data.item_metadata.features, ITEM_FEATURES_KEYS)
    arrays |= {_STATE_PREFIX + key: array for key, array in snapshot.state.items()}
    return {key: array for key, array in arrays.items() if array is not None}


def _flatten_sparse_arrays(
    arrays: dict[str, Array],
) -> tuple[dict[str, np.ndarray], dict[str, tuple[int, int]]]:
    """Replace each sparse matrix with its CSR components, and also return their shapes."""
    dense_arrays: dict[str, np.ndarray] = {}
    sparse_shapes = {}
    for key, array in arrays.items():
        if sparse.issparse(array):
            matrix = sparse.csr_array(array)
            sparse_shapes[key] = matrix.shape
            dense_arrays |= {f"{key}.{name}": getattr(matrix, name) for name in _CSR_COMPONENTS}
        else:
            dense_arrays[key] = array
    return dense_arrays, sparse_shapes


def _build_description(snapshot: ModelSnapshot) -> dict[str, Any]:
    """Return the contents of `snapshot` that are stored as JSON."""
    data = snapshot.data
    return to_stored(snapshot, SNAPSHOT_KEYS) | {
        "weighting": to_stored(data.weighting, WEIGHTING_KEYS),
        **_describe_ids(data),
        "log": data.log_with_returns and _describe_ids(data.log_with_returns),
        "guests": data.guest_log and _describe_ids(data.guest_log),
        "schema": _describe_schema(data.schema),
        "load_report": to_stored(data.load_report, LOAD_REPORT_KEYS),
        "blocklist": data.blocklist,
        "batches": data.source_fingerprints,
        "item_table": _describe_item_metadata(data.item_metadata),
    }


def _describe_schema(schema: Schema) -> dict[str, Any]:
    return to_stored(schema, SCHEMA_KEYS) | {
        "time": to_stored(schema.time, TIME_FORMAT_KEYS),
        "event_rules": {
            name: to_stored(rule, EVENT_RULE_KEYS) for name, rule in schema.event_rules.items()
        },
        "id_formats": {
            role: to_stored(id_format, ID_FORMAT_KEYS)
            for role, id_format in schema.id_formats.items()
        },
    }


def _restore_schema(stored: dict[str, Any]) -> Schema:
    time_format = TimeFormat(**from_stored(stored["time"], TIME_FORMAT_KEYS))
    id_formats = {
        role: IdFormat(**from_stored(entry, ID_FORMAT_KEYS))
        for role, entry in dict(stored.get("id_formats", {})).items()
    }
    event_rules = {
        name: EventRule(**from_stored(entry, EVENT_RULE_KEYS))
        for name, entry in dict(stored.get("event_rules", {})).items()
    }
    return Schema(
        **from_stored(stored, SCHEMA_KEYS),
        time=time_format,
        id_formats=id_formats,
        event_rules=event_rules,
    )


def _describe_ids(data: Interactions | EventLog) -> dict[str, list[str]]:
    return {"users": data.users.ids.tolist(), "items": data.items.ids.tolist()}


def _describe_item_metadata(metadata: ItemMetadata) -> dict[str, Any]:
    stored_features = None
    if (features := metadata.features) is not None:
        stored_features = {"columns": features.columns, "words": features.terms.ids.tolist()}
    optional_entries = {"is_complete": metadata.is_complete, "encoding": metadata.encoding}
    return {
        "items": metadata.items.ids.tolist(),
        "columns": {name: cells.tolist() for name, cells in metadata.columns.items()},
        "title_col": metadata.title_col,
        "features": stored_features,
    } | {key: value for key, value in optional_entries.items() if value}


def _convert_numpy_scalar(value: Any) -> Any:
    if not isinstance(value, np.generic):
        raise PrefsError(
            f"A hyperparameter of type {type(value).__name__} cannot be saved. Use a JSON type."
        )
    return value.item()


def _restore_interactions(
    description: dict[str, Any], arrays: dict[str, Array], permission_mask: int
) -> Interactions:
    users, items = IdMap(description["users"]), IdMap(description["items"])
    if arrays["ratings"].shape != (len(users), len(items)):
        raise ValueError("the shape of the rating matrix does not match the number of ids")
    history = None
    if "history.users" in arrays:
        history = Events(**from_stored(arrays, EVENTS_KEYS, "history."))

    def restore_log(key: str) -> EventLog | None:
        if not (ids := description.get(key)):
            return None
        events = Events(**from_stored(arrays, EVENTS_KEYS, f"{key}."))
        return EventLog(IdMap(ids["users"]), IdMap(ids["items"]), events)

    data = Interactions(
        users,
        items,
        arrays["ratings"],
        times=arrays.get("times"),
        history=history,
        log_with_returns=restore_log("log"),
        guest_log=restore_log("guests"),
        permission_mask=permission_mask,
        fixed_weighting=Weighting(**from_stored(description["weighting"], WEIGHTING_KEYS)),
        item_metadata=_restore_item_metadata(description["item_table"], arrays),
        blocklist=tuple(description.get("blocklist", ())),
        source_fingerprints=tuple(description["batches"]),
        schema=_restore_schema(description["schema"]),
        load_report=LoadReport(**from_stored(description["load_report"], LOAD_REPORT_KEYS)),
    )
    vars(data).update(from_stored(arrays, STATISTICS_KEYS))
    return data


def _restore_item_metadata(table: dict[str, Any], arrays: dict[str, Array]) -> ItemMetadata:
    columns = {name: np.array(cells, dtype=object) for name, cells in table["columns"].items()}
    if any(len(cells) != len(table["items"]) for cells in columns.values()):
        raise ValueError("a column of the item table does not match the number of item ids")
    features = None
    if stored_features := table["features"]:
        features = ItemFeatures(
            columns=stored_features["columns"],
            terms=IdMap(stored_features["words"]),
            **from_stored(arrays, ITEM_FEATURES_KEYS),
        )
    return ItemMetadata(
        IdMap(table["items"]),
        columns,
        table["title_col"],
        features,
        is_complete=table.get("is_complete", False),
        encoding=table.get("encoding"),
    )
