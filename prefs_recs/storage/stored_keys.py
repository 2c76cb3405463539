"""The mapping from the keys in a model file to the attributes that hold their values.

The keys are the file format and must not change. To rename an attribute, change only its value
here. `model_file.py` spells out every other key as a literal, so none derives from an identifier.
"""

from collections.abc import Mapping
from typing import Any

# Stored key -> attribute name.
type KeyMapping = Mapping[str, str]

# `Schema`, in description["schema"]. Its "time" holds the keys of `TimeFormat`, and its
# "id_formats" holds those of `IdFormat` for each role.
SCHEMA_KEYS = {
    "feedback": "feedback",
    "merge_rule": "merge_rule",
    "columns": "columns",
    "ignored_columns": "ignored_columns",
    "imputed_rating": "imputed_rating",
    "event_types": "event_types",
    "encoding": "encoding",
    "read_options": "read_options",
}
# `EventRule`, in the schema's "event_rules" for each type.
EVENT_RULE_KEYS = {
    "weight": "weight",
    "is_target": "is_target",
    "cancels": "cancels",
    "is_recognised": "is_recognised",
}
ID_FORMAT_KEYS = {
    "is_integer": "is_integer",
    "keeps_float_suffix": "keeps_float_suffix",
    "padded_width": "padded_width",
    "missing_markers": "missing_markers",
    "literal_markers": "literal_markers",
}
TIME_FORMAT_KEYS = {
    "kind": "kind",
    "unit": "unit",
    "date_orders": "date_orders",
    "ambiguity_message": "ambiguity_message",
}
# `LoadReport`, in description["load_report"].
LOAD_REPORT_KEYS = {
    "source": "source",
    "dataset_name": "dataset_name",
    "format": "format",
    "details": "details",
    "row_counts": "row_counts",
}
# `Weighting`, in description["weighting"].
WEIGHTING_KEYS = {"unit": "unit", "knee": "knee", "liked": "liked", "power": "power"}
# `ModelSnapshot`, at the top level of the description.
SNAPSHOT_KEYS = {"model": "name", "settings": "settings", "resolved": "resolved"}
# The arrays of `Events`, after the prefix "history.", "log." or "guests.", if they are present.
EVENTS_KEYS = {
    "users": "users",
    "items": "items",
    "values": "values",
    "times": "times",
    "event_types": "event_types",
    "orders": "orders",
    "quantities": "quantities",
    "prices": "prices",
    "candidate_times": "candidate_times",
}
# The cached properties of `Interactions` that one user's list needs, and that take a pass over all
# ratings. One that the file lacks is computed on first use.
STATISTICS_KEYS = {"item_counts": "item_counts", "is_isolated": "is_isolated"}
# The arrays of `ItemFeatures`.
ITEM_FEATURES_KEYS = {"features": "matrix", "features.columns": "term_columns"}


def to_stored(instance: object, keys: KeyMapping, prefix: str = "") -> dict[str, Any]:
    """Return the attributes of `instance` by stored key."""
    return {prefix + key: getattr(instance, attribute) for key, attribute in keys.items()}


def from_stored(stored: Mapping[str, Any], keys: KeyMapping, prefix: str = "") -> dict[str, Any]:
    """Return the values in `stored` by attribute name, for use as constructor arguments.

    A missing key is skipped, so that the attribute gets its default. JSON arrays become tuples.
    """
    values = {name: stored[prefix + key] for key, name in keys.items() if prefix + key in stored}
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in values.items()
    }
