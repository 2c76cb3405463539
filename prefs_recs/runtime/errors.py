"""The user-facing exception, helpers for its messages, and the package logger."""

import difflib
import importlib
import logging
import re
from collections.abc import Iterable
from types import ModuleType

# Control characters, line separators, bidirectional overrides, surrogates and noncharacters.
_UNPRINTABLE_PATTERN = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_MAX_DISPLAYED_STRING_LENGTH = 80

logger = logging.getLogger("prefs_recs")


class PrefsError(ValueError):
    """Invalid input or configuration. The message states the cause and the remedy."""


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> PrefsError:
    """Return an error that lists `choices` and suggests the closest match to `name`."""
    choices = list(choices)
    matches = difflib.get_close_matches(str(name).lower(), choices, n=1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return PrefsError(f"Unknown {kind} {name!r}.{suggestion} Choose from: {', '.join(choices)}.")


def require_choice(kind: str, name: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(name, str) or name not in choices:
        raise make_unknown_name_error(kind, name, choices)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PrefsError(
            f"This feature requires {module}, which cannot be imported ({error}). "
            f'In the prefs-recs checkout, run: pip install ".[{extra}]"'
        ) from error


def import_dependency(module: str) -> ModuleType:
    """Import a required package, which can still fail if a system library is missing."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise PrefsError(
            f"This model requires {package}, which cannot be imported ({error}). Install any "
            f"system library that the message names, or reinstall {package}."
        ) from error


def format_truncated_list(values: Iterable[object], max_count: int = 5) -> str:
    """Format the first `max_count` values for a message, such as "'a', 'b' and 3 more"."""
    formatted = [
        repr(value[:_MAX_DISPLAYED_STRING_LENGTH] if isinstance(value, str) else value)
        for value in values
    ]
    omitted_count = len(formatted) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(formatted[:max_count]) + suffix


def escape_control_characters(text: str) -> str:
    """Backslash-escape characters that could control a terminal or make a document invalid."""
    return re.sub(_UNPRINTABLE_PATTERN, lambda match: ascii(match[0])[1:-1], text)
