"""The generated reference pages list exactly the options that the code accepts."""

import inspect
import re
import runpy
from pathlib import Path

import pytest
import typer.main

import prefs_recs as pr
from prefs_recs.cli import app

GENERATOR_PATH = Path(__file__).parents[1] / "docs" / "write_reference.py"


@pytest.fixture(scope="module")
def sections():
    """The text under each heading of both pages."""
    renderers = runpy.run_path(GENERATOR_PATH)["PAGE_RENDERERS"].values()
    text = "".join(render_page() for render_page in renderers)
    return dict(section.split("\n", 1) for section in text.split("\n## ")[1:])


def test_each_command_lists_exactly_its_options(sections):
    for name, command in typer.main.get_command(app).commands.items():
        section = sections[f"prefs {name}"]
        listed = re.findall(r"^\| `(-[\w-]+)", section, re.MULTILINE)
        for line in re.findall(r"^\[.* options: .*", section, re.MULTILINE):
            listed += re.findall(r"`(.*?)`", line)
        accepted = [param.opts[0] for param in command.params if param.param_type_name == "option"]
        assert sorted(listed) == sorted(accepted), name


def test_each_model_lists_exactly_the_hyperparameters_that_it_accepts(sections):
    shared_params = {"seed": 1, "threads": 1, "device": "cuda", "half_life": "7d"}
    for name in pr.__all__:
        model_class = getattr(pr, name)
        if not (inspect.isclass(model_class) and pr.Recommender in model_class.__mro__[1:]):
            continue
        accepted = set(inspect.signature(model_class).parameters)
        for param, value in shared_params.items():
            try:
                model_class(**{param: value})
            except pr.PrefsError:
                accepted.remove(param)
        signature = sections[name].strip().partition("\n")[0]
        assert set(re.findall(r"(\w+)=", signature)) == accepted, name
        assert set(re.findall(r"^- `(\w+)`:", sections[name], re.MULTILINE)) == accepted, name


def test_function_without_an_item_table_names_the_load_options_that_it_rejects(sections):
    assert "of `pr.load`, except `items`" in sections["evaluate"]
    assert "of `pr.load`, except" not in sections["compare"]
