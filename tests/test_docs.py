"""The examples, links and generated pages of the README and docs/."""

import re
import runpy
from pathlib import Path

import pytest

from tests.doc_examples import find_examples, run_examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if find_examples(page.read_text())]
RELATIVE_LINK = re.compile(r"\]\((?!https?:)(?P<path>[^)#]*)#?(?P<anchor>[^)]*)\)")


def get_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run_in_an_empty_directory(page, prefs):
    examples = find_examples(page.read_text())
    assert examples
    run_examples(examples, prefs)


def test_generated_reference_pages_are_up_to_date():
    renderers = runpy.run_path(ROOT / "docs" / "write_reference.py")["PAGE_RENDERERS"]
    for file_name, render_page in renderers.items():
        assert (ROOT / "docs" / file_name).read_text() == render_page(), "Run make docs."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in RELATIVE_LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in get_heading_anchors(target)
