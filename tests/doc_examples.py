"""Extraction and execution of the code examples in Markdown pages."""

import re
import shlex
from typing import NamedTuple

_FENCED_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    language: str
    code: str


def find_examples(markdown, languages=("python", "console")):
    """Return the fenced code blocks of the given languages, in page order."""
    examples = map(Example._make, _FENCED_BLOCK.findall(markdown))
    return [example for example in examples if example.language in languages]


def run_examples(examples, prefs):
    """Run `python` blocks in one shared namespace, and the `$ prefs` lines of `console` blocks."""
    namespace = {}
    for language, code in examples:
        if language == "python":
            exec(code, namespace)
        else:
            for command in re.findall(r"^\$ prefs (.*)", code, re.MULTILINE):
                prefs(*shlex.split(command, comments=True))
