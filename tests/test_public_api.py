"""Signatures, help text and representations of the top-level API."""

import inspect
import pydoc

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.models.discovery import BUILT_IN_MODELS

PUBLIC_FUNCTIONS = [
    getattr(pr, name) for name in pr.__all__ if inspect.isfunction(getattr(pr, name))
]
PUBLIC_METHODS = [
    method
    for name, method in inspect.getmembers(pr.Recommender, inspect.isfunction)
    if not name.startswith("_")
]


@pytest.mark.parametrize(
    "function", PUBLIC_FUNCTIONS + PUBLIC_METHODS, ids=lambda function: function.__name__
)
def test_public_function_has_explicit_keywords_and_docstring(function):
    kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
    assert inspect.Parameter.VAR_KEYWORD not in kinds or function is pr.make_model
    assert inspect.getdoc(function)


@pytest.mark.parametrize("class_name", BUILT_IN_MODELS.values())
def test_help_documents_every_hyperparameter(class_name):
    model_class = getattr(pr, class_name)
    help_text = pydoc.render_doc(model_class)
    for parameter_name in inspect.signature(model_class).parameters:
        assert f"    {parameter_name}: " in help_text


def test_misspelt_option_raises_error_with_suggestion():
    def compare_no_models(source, **options):
        return pr.compare([], **options)

    for function in (pr.load, pr.split, pr.EASE().fit, compare_no_models):
        with pytest.raises(pr.PrefsError, match="Did you mean 'rating_col'"):
            function("sample", rating_column="x")


def test_results_have_short_repr_and_escaped_html_table(sample):
    train, test = pr.split(sample)
    results = [
        pr.load(pd.DataFrame({"user": ["<b>"], "item": [1]})),
        pr.evaluate(pr.EASE().fit(train), test),
        pr.compare(["popularity", "ease"], sample),
        pr.tune("ease", sample, trials=1),
    ]
    for result in results:
        assert len(repr(result)) < 500
        assert "<table" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
