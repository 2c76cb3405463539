"""The exported tables and the HTML report."""

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.experiments import report

LABEL_WITH_MARKUP = r"@<script>x</script> $a_b$ \input{x} 5% | y"
TOP_10_RUN = "user,item,rank\n" + "".join(f"1,{rank + 4},{rank}\n" for rank in range(1, 11))
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
)

requires_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex")


@pytest.fixture
def output_files(prefs):
    """Write a comparison in every text format, with markup in the label of its third row."""
    Path("run.csv").write_text(TOP_10_RUN)
    args = ["-m", "nnmf:dim=2", "-m", "ease", "--run", f"{LABEL_WITH_MARKUP}=run.csv"]
    for suffix in ("md", "tex", "csv", "json"):
        args += ["-o", f"table.{suffix}"]
    prefs("compare", "sample", *args, "--report", "report.html")


def compile_latex(name):
    subprocess.run(["pdflatex", "-halt-on-error", name], check=True, capture_output=True)


def test_markup_in_label_is_escaped_in_every_format(output_files):
    page = Path("report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/svg') == page.count("src=") == 4
    latex = Path("table.tex").read_text()
    assert "-{}-tune" in latex
    assert r"\$a\_b\$ \textbackslash{}input\{x\} 5\% \textbar{} y" in latex
    assert r"\<script\>" in Path("table.md").read_text()
    assert pd.read_csv("table.csv")["model"][2] == "'" + LABEL_WITH_MARKUP
    assert json.loads(Path("table.json").read_text())["results"][2]["model"] == LABEL_WITH_MARKUP


def test_control_characters_in_label_are_escaped(prefs):
    Path("run.csv").write_text(TOP_10_RUN)
    output_args = ["-o", "table.md", "-o", "table.tex", "--report", "report.html"]
    run_args = ["--run", "a\x1b[2J\x07b=run.csv"]
    result = prefs("compare", "sample", "-m", "popularity", *run_args, *output_args)
    page = Path("report.html").read_text()
    images = [base64.b64decode(image).decode() for image in re.findall(r'base64,([^"]+)', page)]
    tables = [Path(name).read_text() for name in ("table.md", "table.tex")]
    for text in (result.output, page, *images, *tables):
        assert not {"\x1b", "\x07"} & set(text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="requires chromium")
def test_report_renders_in_browser(output_files, tmp_path):
    command = ["chromium", *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path}/profile"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--dump-dom", (tmp_path / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert page.count("<img") == 4
    assert "<script" not in page


@requires_pdflatex
def test_latex_table_compiles_standalone_and_inside_document(sample):
    pr.compare({"a_b & 100% {x}": "popularity"}, sample, seeds=2).write("table.tex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(preamble + r"\input{table}See \ref{tab:table}.\end{document}")
    for name in ("table", "paper"):
        compile_latex(name)
        assert r"\newlabel{tab:table}" in Path(f"{name}.aux").read_text()


@requires_pdflatex
def test_wide_latex_table_shrinks_to_line_width_with_graphicx(sample):
    metrics = ["ndcg@10", "ndcg@100", "recall@10", "recall@100"]
    pr.compare(["popularity"], sample, metrics=metrics, seeds=2).write("table.tex")
    for packages, is_too_wide in {"booktabs": True, "booktabs,graphicx": False}.items():
        preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
        Path("paper.tex").write_text(preamble + r"\input{table}\end{document}")
        compile_latex("paper")
        assert ("Overfull" in Path("paper.log").read_text()) == is_too_wide


def test_recorded_command_has_no_database_password(prefs, monkeypatch):
    urls = ["postgresql://shop:top secret@127.0.0.1/shop", "postgresql:///shop?password=secret"]
    monkeypatch.setattr("sys.argv", ["prefs", "compare", urls[0], f"--test={urls[1]}", "--fresh"])
    command = prefs.json("compare", "sample", "-m", "popularity")["setup"]["command"]
    assert command == (
        "prefs compare 'postgresql://shop:***@127.0.0.1/shop' "
        "'--test=postgresql:///shop?password=***' --fresh"
    )
    assert "secret" not in prefs.error("compare", "sample", "--run", urls[0])


def test_selected_columns_and_latex_label_apply_to_the_written_tables(prefs):
    args = ["compare", "sample", "-m", "a_b=popularity", "-m", "ease:l2=9", "-o", "table.tex"]
    args += ["-o", "table.md", "-o", "table.csv", "--column", "recall@10,ndcg@10"]
    latex_label = r"EASE$^R$ ($\lambda=9$)"
    assert "gini" not in prefs(*args, "--latex-label", f"ease:l2=9={latex_label}").stdout
    latex, markdown = Path("table.tex").read_text(), Path("table.md").read_text()
    assert r" & Model & recall@10 & ndcg@10 \\" in latex
    assert f"b & {latex_label} & " in latex
    assert r"a & a\_b & " in latex
    assert markdown.startswith("|  | Model | recall@10 | ndcg@10 |\n")
    assert "lambda" not in markdown
    headers = pd.read_csv("table.csv").columns
    assert [name for name in headers if " " not in name][:4] == [
        "model",
        "recall@10",
        "ndcg@10",
        "letter",
    ]
    assert "Choose from" in prefs.error(*args, "--column", "ndcg@100")


def test_validation_curve_has_its_own_axis():
    curves = {"training loss": [9.0, 8.0], "validation ndcg@10": [0.1, 0.2]}
    result = pr.Evaluation("model", {}, pd.DataFrame(), learning_curve=curves)
    figure = report._plot_learning_curves({0: result})
    labels = [[line.get_label() for line in axes.lines] for axes in figure.axes]
    assert labels == [["training loss"], ["validation ndcg@10"]]
