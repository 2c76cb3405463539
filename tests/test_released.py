"""Compatibility with the examples and model files of earlier releases.

The files in `released/` are pinned. Add new ones, but never edit or regenerate one.
"""

import json
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import typer.main
from fastapi.testclient import TestClient

import prefs_recs as pr
from prefs_recs.cli import app
from prefs_recs.server import create_app
from prefs_recs.testing import ModelContract
from tests.doc_examples import find_examples, run_examples
from tests.released.answers import answers
from tests.released.pin_format_3 import get_format_3_results
from tests.released.prefs_closest import Closest

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests" / "released"
TINY_MODEL_PATHS = sorted(RELEASED.glob("format_1/tiny/*.model"))
MODEL_PATHS = sorted(set(RELEASED.glob("*/*/*.model")) - set(TINY_MODEL_PATHS))


def collect_examples(languages):
    """Return the examples of all releases by page, oldest first and without duplicates."""
    examples_by_page = defaultdict(list)
    for path in sorted(RELEASED.glob("examples*.md")):
        for section in path.read_text().split("\n## ")[1:]:
            page = section.split()[0]
            for example in find_examples(section, languages):
                if example not in examples_by_page[page]:
                    examples_by_page[page].append(example)
    return dict(examples_by_page)


def collect_shell_commands(prefix):
    """Return the distinct commands in `sh` examples that start with `prefix`, as argv lists."""
    lines = {
        line
        for examples in collect_examples(["sh"]).values()
        for example in examples
        for line in example.code.replace("\\\n", "").splitlines()
    }
    commands = [
        shlex.split(line, comments=True) for line in sorted(lines) if line.startswith(prefix)
    ]
    assert commands
    return commands


def is_run_by_docs_test(page, examples):
    """Return whether the current version of `page`, which test_docs.py runs, has all `examples`."""
    path = ROOT / page if page == "README.md" else ROOT / "docs" / page
    return path.exists() and set(examples) <= set(find_examples(path.read_text()))


EXAMPLES_BY_PAGE = {
    page: examples
    for page, examples in collect_examples(["python", "console"]).items()
    if not is_run_by_docs_test(page, examples)
}


@pytest.mark.parametrize("page", EXAMPLES_BY_PAGE)
def test_released_examples_run(page, prefs):
    assert EXAMPLES_BY_PAGE[page]
    run_examples(EXAMPLES_BY_PAGE[page], prefs)


def test_released_shell_commands_have_valid_options():
    """These are only parsed, because most need a network, a cluster or an installation."""
    subcommands = typer.main.get_command(app).commands
    for _, name, *args in collect_shell_commands("prefs "):
        subcommands[name].make_context(name, args)


def test_released_netflix_commands_run_on_generated_data(prefs):
    blocks = [
        f"{movie}:\n"
        + "".join(f"{user},{(user + movie) % 5 + 1},2005-09-06\n" for user in range(9))
        for movie in range(1, 7)
    ]
    Path("netflix").mkdir()
    Path("netflix/combined_data_1.txt").write_text("".join(blocks))
    Path("netflix/probe.txt").write_text("1:\n4\n2:\n3\n")
    for _, *args in collect_shell_commands("prefs evaluate netflix/"):
        assert "rmse" in prefs(*args).stdout


def test_released_curl_requests_succeed(sample):
    client = TestClient(create_app(pr.EASE().fit(sample)))
    for _, url, *options in collect_shell_commands("curl "):
        path = url.removeprefix("127.0.0.1:8000")
        match options:
            case ["--json", body]:
                response = client.post(path, json=json.loads(body))
            case _:
                response = client.get(path)
        assert response.status_code == 200
        assert response.json()["items"]


class TestReleasedPlugin(ModelContract):
    def make(self):
        return Closest()


def assert_json_close(actual, expected):
    """Compare JSON values recursively, with a tolerance for floats and in key order."""
    match expected:
        case dict():
            assert list(actual) == list(expected)
            for key in expected:
                assert_json_close(actual[key], expected[key])
        case list():
            for actual_element, expected_element in zip(actual, expected, strict=True):
                assert_json_close(actual_element, expected_element)
        case float():
            assert actual == pytest.approx(expected, rel=2e-3, abs=1e-4)
        case _:
            assert actual == expected


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: "/".join(path.parts[-3:]))
def test_pinned_model_gives_pinned_results_before_and_after_saving(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    get_results = get_format_3_results if "format_3" in path.parts else answers
    model = pr.load_model(path)
    assert_json_close(get_results(model), expected)

    model.save("resaved.prefs")
    reloaded = pr.load_model("resaved.prefs")
    assert_json_close(get_results(reloaded), expected)
    assert (reloaded.spec, reloaded.resolved) == (model.spec, model.resolved)


@pytest.mark.parametrize("path", TINY_MODEL_PATHS, ids=lambda path: path.stem)
def test_tiny_format_1_model_gives_pinned_scores(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    model = pr.load_model(path)
    user_scores = model.score(np.array([0]))[0]
    np.testing.assert_allclose(user_scores, expected["user"], rtol=1e-4, atol=1e-5)
    profile_scores = model.recommend_for({1: 5, 3: 5}, n=3, explain=True)["score"]
    np.testing.assert_allclose(profile_scores, expected["newcomer"], rtol=0.02, atol=0.02)
