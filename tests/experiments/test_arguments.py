import inspect

import pytest

import prefs_recs as pr
from prefs_recs.io.options import LoadOptions, describe_options
from prefs_recs.testing import make_two_cluster_ratings


def list_own_parameters(function):
    parameters = inspect.signature(function).parameters
    return [name for name in parameters if name not in describe_options(LoadOptions)]


@pytest.fixture(scope="module")
def data():
    return pr.load(make_two_cluster_ratings())


@pytest.mark.parametrize(
    ("function", "model_parameter"), [(pr.compare, "models"), (pr.tune, "model")]
)
def test_wrong_argument_type_names_the_parameter(function, model_parameter, data):
    for name in list_own_parameters(function):
        arguments = {model_parameter: "popularity", "data": data, name: object()}
        with pytest.raises(pr.PrefsError, match=name.replace("_", "[-_]").removesuffix("s")):
            function(**arguments)


def test_wrong_argument_type_in_write_names_the_parameter(data):
    comparison = pr.compare("popularity", data)
    for name in ("path", "columns", "latex_labels"):
        with pytest.raises(pr.PrefsError, match=f"^{name} must be"):
            comparison.write(**{"path": "table.tex", name: 1})


def test_model_class_instead_of_instance_is_rejected():
    with pytest.raises(pr.PrefsError, match=r"models must be .* not the class EASE"):
        pr.compare([pr.EASE])
    with pytest.raises(pr.PrefsError, match="spec must be a string"):
        pr.make_model(pr.EASE)
