"""A wrong argument type anywhere in the public API raises a `PrefsError` that names it."""

import inspect
import json
import re
import uuid
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.models.discovery import BUILT_IN_MODELS
from prefs_recs.models.inference_mixin import InferenceMixin
from prefs_recs.testing import make_two_cluster_ratings

VALUES = {
    "bool": True,
    "int": 3,
    "float": 2.5,
    "str": "yes",
    "list": ["a", "b"],
    "nested": [[object()]],
    "dict": {"a": object()},
    "array": np.array([1, 2]),
    "matrix": np.ones((3, 3)),
    "frame": pd.DataFrame({"a": [1, 2]}),
    "none": None,
    "model": pr.EASE(),
    "class": pr.EASE,
    "table_class": pd.DataFrame,
}
# The keys of `VALUES` that have the right type, and a pattern for the parameters that they fit.
# A parameter whose default is None also accepts None, and one whose default is a bool any bool.
VALID_TYPES = {
    "int": "n|sample_size|seeds?|threads|trials|last|folds?|min_.*_count|core|.*_col|half_life",
    "int float": "test_size|unrated|relevant_from|alpha|cut|half_life",
    "bool": "(items_)?quotes|skip_incomplete|replace_items|include_seen",
    "str": ".*_col|(items_)?(table|query|sheet|sep|encoding)|format|decimal|date_order|duplicates"
    "|split|ties|cut|core|gain|scheduler|preset|engine|device|half_life|path|side|spec|method"
    "|metric",
    "str frame": "source|data|test|train|validation|items|model|candidates|(exclude_)?pairs",
    "str model": "models?",
    "str list": "metrics|models|columns|event_weights|cancel_events|where|max_per",
    "str int list array": "target_events|feature_cols",
    "str int float list array": "users?|items?|only|exclude|profile|blocklist",
    "dict": "items|profile",
    "none": "include_seen|half_life",
}


@pytest.fixture(scope="module")
def data():
    return pr.load(make_two_cluster_ratings())


@pytest.fixture(scope="module")
def calls(data):
    """Each public callable, with valid values for its required arguments."""
    model = pr.Popularity().fit(data)
    return [
        (pr.load, {"source": data}),
        (pr.split, {"data": data, "test_size": 0.2}),
        (pr.folds, {"data": data}),
        (pr.filter_k_core, {"data": data, "min_user_count": 1}),
        (pr.evaluate, {"model": model, "test": data}),
        (pr.compare, {"models": ["popularity"], "data": data}),
        (pr.tune, {"model": "ease", "data": data}),
        (pr.export_embeddings, {"model": model, "path": "vectors.txt"}),
        (pr.compare("popularity", data, resume=False).write, {"path": "table.tex"}),
        (pr.write_preview, {"model": model, "path": "preview.html"}),
        (pr.make_model, {"spec": "ease"}),
        (pr.load_model, {"path": "model.prefs"}),
        (pr.Query, {}),
        (pr.EASE().fit, {"data": data}),
        (model.update, {"data": data}),
        (model.save, {"path": "model.prefs"}),
        (model.supports, {"method": "state"}),
        (model.recommend, {"users": "1", "n": 5}),
        (model.recommend_for, {"profile": ["1"], "n": 5}),
        (model.recommend_popular, {}),
        (model.recommend_together, {"items": "1", "n": 5}),
        (model.score_pairs, {"pairs": [("1", "1")]}),
        (model.answer, {"query": pr.Query()}),
        (model.similar_items, {"item": "1", "n": 5}),
        (model.similar_users, {"user": "1", "n": 5}),
        (model.audience, {"item": "1", "n": 5}),
        (model.predict, {"users": ["1"], "items": ["1"]}),
        (data.to_frame, {}),
        (data.weigh, {"ratings": data.matrix}),
    ]


def list_wrong_types(function, parameter):
    name = parameter.name
    valid_types = [kinds for kinds, pattern in VALID_TYPES.items() if re.fullmatch(pattern, name)]
    if name == "items" and "title_col" in inspect.signature(function).parameters:
        valid_types = ["str frame dict"]
    valid_types += ["none"] * (parameter.default is None)
    valid_types += ["bool"] * isinstance(parameter.default, bool)
    return [kind for kind in VALUES if kind not in " ".join(valid_types).split()]


def describe_failure(call, name_pattern):
    """Return None if `call` raises a `PrefsError` that matches, and otherwise what it does."""
    try:
        call()
    except Exception as error:
        is_expected = isinstance(error, pr.PrefsError) and re.search(name_pattern, str(error))
        return None if is_expected else repr(error)
    return "no error"


def test_wrong_type_names_the_parameter(calls):
    failures = []
    for function, arguments in calls:
        for name, parameter in inspect.signature(function).parameters.items():
            # A query's list of pairs is checked when it is read, as in `recommend`.
            is_deferred = function is pr.Query and name in ("candidates", "exclude_pairs")
            if parameter.kind is parameter.VAR_KEYWORD or is_deferred:
                continue
            for kind in list_wrong_types(function, parameter):
                call = partial(function, **arguments | {name: VALUES[kind]})
                if failure := describe_failure(call, rf"\b{name}\b"):
                    failures.append(f"{function.__name__}({name}={kind}): {failure}")
    assert not failures, "\n".join(failures)


def test_every_public_function_and_query_method_is_covered(calls):
    members = [*map(partial(getattr, pr), pr.__all__), *vars(InferenceMixin).values()]
    names = {member.__name__ for member in members if inspect.isfunction(member)}
    assert names - {function.__name__ for function, _ in calls} <= {"create_scorer", "__annotate__"}


@pytest.mark.parametrize("class_name", BUILT_IN_MODELS.values())
def test_wrong_hyperparameter_type_names_the_hyperparameter(class_name):
    model_class, failures = getattr(pr, class_name), []
    for name, parameter in inspect.signature(model_class).parameters.items():
        types = get_args(parameter.annotation) or [parameter.annotation]
        for kind, value in VALUES.items():
            if type(value) in types or (kind == "int" and float in types):
                continue
            if failure := describe_failure(partial(model_class, **{name: value}), name):
                failures.append(f"{name}={kind}: {failure}")
    assert not failures, "\n".join(failures)


def test_swapped_positional_arguments_name_a_parameter(calls):
    for function, arguments in calls:
        for first, second in combinations(arguments, 2):
            if first == "users" and second == "items":  # which have the same type
                continue
            swapped = arguments | {first: arguments[second], second: arguments[first]}
            with pytest.raises(pr.PrefsError, match=f"^({first}|{second}) must be"):
                function(*swapped.values())


def test_error_does_not_quote_a_string():
    with pytest.raises(
        pr.PrefsError, match=r"^test_size must be a number, not a value of type str"
    ):
        pr.split("sample", "postgresql://ann:example@localhost/shop")


def test_numpy_scalars_paths_and_other_collections_are_accepted(data):
    frame = data.to_frame()
    frame.to_csv("ratings.csv", index=False)
    items = pd.DataFrame({"item": data.items.ids, "title": "a title", "kind": "a"})
    options = {"test_size": 0.25, "seed": 1, "core": (2, 3), "include_seen": True}
    options |= {"metrics": ["hit@5"], "items": items, "feature_cols": ["kind"], "blocklist": ["1"]}
    expected = pr.compare(["popularity"], "ratings.csv", **options)
    options |= {
        "test_size": np.float32(0.25),
        "seed": np.int64(1),
        "core": [2, 3],
        "include_seen": np.True_,
        "metrics": iter(["hit@5"]),
        "feature_cols": items.columns[2:],
        "blocklist": pd.Series([1]),
    }
    actual = pr.compare((spec for spec in ["popularity"]), Path("ratings.csv"), **options)
    assert actual.results[0].metrics == expected.results[0].metrics
    assert json.dumps(actual.setup) == json.dumps(expected.setup)

    item_id = uuid.UUID(int=1)
    assert pr.load(frame, blocklist={item_id}).blocklist == (str(item_id),)
    log = frame.assign(time=pd.date_range("2024-01-01", periods=len(frame), freq="h"))
    cuts = ["2024-01-03", np.datetime64("2024-01-03"), pd.Timestamp("2024-01-03")]
    assert {len(pr.split(log, cut=cut)[0]) for cut in cuts} == {48}
