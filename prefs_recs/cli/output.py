"""Printing of results on stdout, as text, tables or JSON."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from prefs_recs.runtime.errors import escape_control_characters

REDIRECTED_CONSOLE_WIDTH = 1000  # Wide enough that rows do not wrap in a pipe or a file.
MAX_EXPLANATION_TERMS = 3


def print_text(text: str) -> None:
    """Print a line that may contain untrusted paths or ids."""
    print(escape_control_characters(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def print_json_records(frames: Iterable[Any]) -> None:
    """Print the rows of all DataFrames as one JSON array, with one frame in memory at a time."""
    print("[", end="")
    separator = ""
    for frame in frames:
        if len(frame):
            records = json.dumps(frame.to_dict("records"))[1:-1]  # Strip the array's brackets.
            print(separator + records, end="")
            separator = ", "
    print("]")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], notes: Iterable[str] = ()
) -> None:
    """Print a table, followed by `notes`. A header of empty strings is omitted."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        show_header=any(header),
    )
    # Text objects prevent Rich from parsing the data as markup.
    for column_name in header:
        table.add_column(Text(column_name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else REDIRECTED_CONSOLE_WIDTH)
    console.print(table)
    for note in notes:
        console.print(Text(escape_control_characters(note), style="dim"))


def _format_cell(cell: Any) -> str:
    return f"{cell:.4f}" if isinstance(cell, float) else escape_control_characters(str(cell))


def format_explanation(terms: list[dict[str, Any]], titles: dict[str, str]) -> str:
    """Format one cell of the `because` column as a line of text.

    Terms of a neighbouring user or item come first, and those beyond `MAX_EXPLANATION_TERMS` are
    summed. Terms with a `source`, such as the trend, are always shown.
    """
    neighbour_terms = [term for term in terms if "source" not in term]
    phrases = [
        _format_neighbour_term(term, titles) for term in neighbour_terms[:MAX_EXPLANATION_TERMS]
    ]
    if remaining_terms := neighbour_terms[MAX_EXPLANATION_TERMS:]:
        remaining_sum = sum(term["term"] for term in remaining_terms)
        phrases.append(f"{len(remaining_terms)} more ({remaining_sum:+.2g})")
    phrases += [_format_source_term(term) for term in terms if "source" in term]
    return "; ".join(phrases)


def _format_neighbour_term(term: dict[str, Any], titles: dict[str, str]) -> str:
    label = f"user {term['user']}" if "user" in term else titles.get(term["item"], term["item"])
    if "term" in term:
        return f"{label} ({term['term']:+.2g})"
    return f"like {label} (similarity {term['similarity']:.2f})"


def _format_source_term(term: dict[str, Any]) -> str:
    text = str(term.get("description", term["source"]))
    if "lift" in term:
        text += f" × {term['lift']:.2f}"
    if "term" in term:
        text += f" ({term['term']:+.2g})"
    return text
