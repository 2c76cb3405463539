"""The keys in a model file are the file format: a rename in the code must not change them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import prefs_recs as pr
from prefs_recs.data.times import TICKS_PER_UNIT

RELEASED_MODELS = sorted((Path(__file__).parents[1] / "released").glob("format_2/*/*.model"))


def read_stored_entries(path):
    arrays = load_file(path)
    return arrays, json.loads(arrays.pop("description").tobytes())


@pytest.fixture
def stored_entries():
    """The arrays and the description of a model file that has every optional entry."""
    orders = pd.DataFrame(
        {
            "user": list("aaabbbcc"),
            "item": list("xxyxyzzz"),
            "time": range(8),
            "quantity": [1, 1, 1, 1, 1, 1, 1, -1],
        }
    )
    items = pd.DataFrame({"item": list("xyzw"), "colour": ["red", "red", "blue", "blue"]})
    pr.EASE(half_life="none").fit(orders, items=items, feature_cols=["colour"]).save("model.prefs")
    return read_stored_entries("model.prefs")


def test_array_names_are_stable(stored_entries):
    arrays, _ = stored_entries
    assert set(arrays) == {
        *("ratings.data", "ratings.indices", "ratings.indptr", "times"),
        *("item_counts", "is_isolated"),
        *("history.users", "history.items", "history.values", "history.times"),
        *("history.quantities", "log.quantities"),
        *("log.users", "log.items", "log.values", "log.times"),
        *("features.data", "features.indices", "features.indptr", "features.columns"),
        *("lookalikes.data", "lookalikes.indices", "lookalikes.indptr"),
        *("state.item_weights", "state.history_stage.user_logits"),
    }


def test_description_keys_are_stable(stored_entries):
    _, description = stored_entries
    assert list(description) == [
        *("model", "settings", "resolved", "weighting", "users", "items"),
        *("log", "guests", "schema", "load_report", "blocklist", "batches", "item_table"),
        "sparse_shapes",
    ]
    assert list(description["weighting"]) == ["unit", "knee", "liked", "power"]
    assert description["resolved"]["weighting"] == description["weighting"]
    assert list(description["log"]) == ["users", "items"]
    assert set(description["schema"]) >= {
        *("feedback", "merge_rule", "columns", "event_types", "encoding", "read_options", "time"),
        "event_rules",
    }
    assert set(description["schema"]["time"]) >= {"kind", "date_orders", "ambiguity_message"}
    assert list(description["load_report"]) == [
        "source",
        "dataset_name",
        "format",
        "details",
        "row_counts",
    ]
    assert list(description["item_table"]) == ["items", "columns", "title_col", "features"]
    assert list(description["item_table"]["features"]) == ["columns", "words"]


def assert_repeat_term_is_converted(old_resolved, resolved):
    """Check the entries that replace the repeat term, and remove them from both arguments."""
    old_trend, stage = old_resolved["trend"], resolved.pop("history_stage", None)
    names = ("weight", "half_life", "lift", "rate", "floor")
    weight, half_life, lift, rate, floor = (old_trend.pop(f"repeat_{name}") for name in names)
    assert resolved["trend"].pop("activity_half_life") == half_life
    if not weight:
        assert stage is None
        return
    assert (stage["half_life"], stage["floor"]) == (half_life, floor)
    assert stage["weights"] == pytest.approx(
        {"bias": np.log(weight), "decayed_count": 1, "item_lift": lift, "item_repeat_rate": rate}
    )


@pytest.mark.parametrize("path", RELEASED_MODELS, ids=lambda path: "/".join(path.parts[-2:]))
def test_migration_from_format_2_preserves_every_entry(path):
    model = pr.load_model(path)
    model.save("model.prefs")
    old_arrays, old_description = read_stored_entries(path)
    arrays, description = read_stored_entries("model.prefs")
    if "log.values" in old_arrays:  # Format 2 marks a return with NaN.
        arrays["log.values"] = np.where(arrays["log.quantities"] < 0, np.nan, arrays["log.values"])
    for name, old_array in old_arrays.items():
        scale = TICKS_PER_UNIT if name.endswith("times") else 1
        np.testing.assert_array_equal(arrays[name], old_array * scale)
    old_data = old_description.pop("data")
    if "trend" in old_description["resolved"]:
        assert_repeat_term_is_converted(old_description["resolved"], description["resolved"])
    if "input_speed" in old_description["resolved"] and "engine" in old_description["resolved"]:
        old_description["resolved"]["initialisation"] = "random"  # Format 2 had no other.
    if old_description["model"] == "nnmf":
        old_description["resolved"]["min_improvement"] = 0
    if "sharpness" in old_description["resolved"]:
        old_description["resolved"] |= {"popularity_power": 0, "density_power": 0}
    assert old_description == {key: description[key] for key in old_description}
    schema, summary = model.data.schema, pr.load_model("model.prefs").data.summary()
    assert old_data.pop("reading").items() <= summary.items()
    assert old_data == {
        "is_sequential": schema.is_sequential,
        "has_ratings": schema.has_values,
        "sums_repeats": schema.sums_duplicates,
    }
