import inspect
import subprocess
import sys
from dataclasses import fields

import pytest

import prefs_recs as pr
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.options import EvaluationOptions

SPLIT_KEYWORDS = ["split", "test_size", "last", "ties", "folds", "cut", "core"]
EVALUATION_KEYWORDS = ["candidates", "relevant_from", "gain", "include_seen", "where", "max_per"]


@pytest.mark.parametrize(
    ("function_name", "keywords"),
    [
        ("split", SPLIT_KEYWORDS),
        ("folds", SPLIT_KEYWORDS),
        ("evaluate", EVALUATION_KEYWORDS),
        ("compare", SPLIT_KEYWORDS + EVALUATION_KEYWORDS),
        ("tune", SPLIT_KEYWORDS + EVALUATION_KEYWORDS),
    ],
)
def test_signature_and_docstring_list_every_option(function_name, keywords):
    function = getattr(pr, function_name)
    for keyword in [*keywords, "user_col"]:
        assert keyword in inspect.signature(function).parameters
        assert f"\n    {keyword}: " in inspect.getdoc(function)


def test_evaluation_options_match_config_fields():
    config_fields = [field.name for field in fields(EvaluationConfig)]
    assert list(EvaluationOptions.__annotations__) == config_fields


def test_options_module_imports_no_numeric_library():
    code = "import sys, prefs_recs.evaluation.options; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_split_accepts_positional_test_size(sample):
    assert len(pr.split(sample, 0.5)[1]) / len(sample) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("method", ["last", "kfold"])
def test_split_rejects_test_size_for_method_that_ignores_it(sample, method):
    with pytest.raises(pr.PrefsError, match="--test-size"):
        pr.split(sample, 0.2, split=method)
