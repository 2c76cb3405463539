"""Format a comparison table as a DataFrame, Markdown or LaTeX."""

import re
from collections.abc import Mapping

import pandas as pd

from prefs_recs.experiments.results import ComparisonResults
from prefs_recs.experiments.tables import TIMING_HEADERS, Cell, build_cells, build_table_notes
from prefs_recs.runtime.errors import require_choice

_LATEX_ESCAPES = str.maketrans(
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)
# LaTeX sets \@nodocument to \relax at \begin{document}, which shows whether a preamble is needed.
_LATEX_PREAMBLE = r"""% Compile this file as it is, or \input it in a document that uses booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax\def\prefsend{}\else
\documentclass{article}\usepackage[landscape,margin=15mm]{geometry}\usepackage{booktabs,graphicx}
\def\prefsend{\end{document}}\begin{document}\fi"""
_LATEX_SHRINK_TO_FIT = r"""% With graphicx, a table that is wider than the text shrinks to fit.
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0"""


def select_frame_columns(comparison: ComparisonResults, columns: list[str] | None) -> pd.DataFrame:
    """Return `comparison.table` with only `columns`, their intervals and the rows' identifiers."""
    table = comparison.table
    if columns is None:
        return table
    prefixes = ["model", *columns, "letter", "label", "error"]
    return table[[name for key in prefixes for name in table if f"{name} ".startswith(f"{key} ")]]


def format_markdown(comparison: ComparisonResults, columns: list[str] | None) -> str:
    header, rows = build_cells(comparison, columns)
    text_rows = [header, ["---"] * len(header)]
    text_rows += [[_format_markdown_cell(cell) for cell in row] for row in rows]
    table_lines = [f"| {' | '.join(row)} |" for row in text_rows]
    note_lines = [_escape_markdown(note) for note in build_table_notes(comparison)]
    return "\n".join([*table_lines, "", *note_lines]) + "\n"


def _format_markdown_cell(cell: Cell) -> str:
    text = _escape_markdown(cell.text)
    if cell.is_best:
        text = f"**{text}**"
    if cell.significance_letters:
        text += f"<sup>{cell.significance_letters}</sup>"
    return text + cell.annotation


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(text.split()))


def validate_latex_labels(
    latex_labels: Mapping[str, str] | None, comparison: ComparisonResults
) -> None:
    row_labels = [result.model for result in comparison.results]
    for label in latex_labels or ():
        require_choice("row in latex_labels (--latex-label)", label, row_labels)


def format_latex(
    comparison: ComparisonResults,
    columns: list[str] | None,
    latex_labels: Mapping[str, str] | None,
    label: str,
) -> str:
    """Return a table, labelled `tab:<label>`, that compiles alone or inside a document."""
    header, rows = build_cells(comparison, columns)
    text_rows = [[_format_latex_cell(cell) for cell in row] for row in rows]
    for text_row, result in zip(text_rows, comparison.results, strict=True):
        if latex_labels and result.model in latex_labels:
            text_row[1] = latex_labels[result.model] + result.label.removeprefix(result.model)
    label = re.sub(r"[^A-Za-z0-9]+", "-", label)
    metric_names = [name for name in header if name in map(str, comparison.metrics)]
    caption = f"Models by {', '.join(metric_names)}. The best value of each is bold."
    notes = _escape_latex(" ".join(build_table_notes(comparison)))
    alignments = "".join("r" if name in TIMING_HEADERS.values() else "l" for name in header)
    lines = [
        _LATEX_PREAMBLE,
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_escape_latex(caption) if metric_names else 'Timings.'}}}",
        rf"\label{{tab:{label}}}\smallskip",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        " & ".join(map(_escape_latex, header)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in text_rows),
        r"\bottomrule",
        r"\end{tabular}}",
        _LATEX_SHRINK_TO_FIT,
        rf"\par\smallskip\raggedright {notes}",
        r"\end{table}",
        r"\prefsend",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_cell(cell: Cell) -> str:
    text = _escape_latex(cell.text)
    if cell.is_best:
        text = rf"\textbf{{{text}}}"
    if cell.significance_letters:
        text += rf"\textsuperscript{{{cell.significance_letters}}}"
    return text + _escape_latex(cell.annotation)


def _escape_latex(text: str) -> str:
    # LaTeX would typeset the "--" of a CLI option as a dash.
    return text.translate(_LATEX_ESCAPES).replace("--", "-{}-")
