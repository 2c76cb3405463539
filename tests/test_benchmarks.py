"""The benchmarks' result files, and the page blocks that are generated from them."""

import json
from copy import deepcopy

import numpy as np
import pytest

from benchmarks import runner
from benchmarks.measurement import CHECKOUT
from benchmarks.report import SkipBenchmarkError
from benchmarks.results import read_results, write_result
from docs.write_results import fill_blocks


def benchmark_example(report):
    table = report.add_table("speed", {"Model": "text", "nDCG": "metric", "Time": "seconds"})
    table.add_row("`ease`", np.float32(0.3125), 0.0123)
    table.check("nDCG", at_least=0.3, at_most=0.31)
    table.add_row("Published", 0.25, np.nan)
    table.check("Time", at_most=1)


def benchmark_without_gpu(_report):
    raise SkipBenchmarkError("there is no GPU")


@pytest.fixture(scope="module")
def result():
    return runner.measure_benchmark(benchmark_example)


def render_block(marker, results):
    start, end = f"Prose.\n\n<!-- results: {marker} -->\n", "<!-- end -->\n\nMore prose.\n"
    text = fill_blocks(f"{start}stale\n{end}", results)
    assert fill_blocks(text, results) == text
    assert text.startswith(start)
    assert text.endswith(end)
    return text.removeprefix(start).removesuffix(end).strip()


def test_result_file_has_numbers_targets_and_environment(result, tmp_path):
    write_result("peers", result, tmp_path)
    stored = read_results(tmp_path)["peers"]
    assert stored["tables"]["speed"]["rows"] == [
        {"Model": "`ease`", "nDCG": 0.3125, "Time": 0.0123},
        {"Model": "Published", "nDCG": 0.25, "Time": None},
    ]
    assert [target["status"] for target in stored["targets"]] == ["met", "missed", "missed"]
    assert "missed `ease`, nDCG: 0.3125, target <= 0.31" in runner.format_summary(stored)
    assert stored["environment"]["libraries"]["numpy"] == np.__version__
    assert str(CHECKOUT) not in json.dumps(stored)


def test_skipped_run_keeps_earlier_measurements(result, tmp_path):
    skipped_result = runner.measure_benchmark(benchmark_without_gpu)
    write_result("gpu", skipped_result, tmp_path)
    assert "skipped, because there is no GPU" in render_block("gpu/speed", read_results(tmp_path))
    write_result("gpu", result, tmp_path)
    write_result("gpu", skipped_result, tmp_path)
    assert read_results(tmp_path) == {"gpu": result}


def test_block_has_the_table_without_targets(result):
    assert render_block("peers/speed bold-maximum", {"peers": result}).splitlines() == [
        "| Model | nDCG | Time |",
        "| --- | --- | --- |",
        "| `ease` | **0.3125** | 12.3 ms |",
        "| Published | 0.250 |  |",
    ]


def test_block_names_a_benchmark_that_has_no_result():
    assert render_block("peers/speed", {}) == "The benchmark `peers` has not been run."
    with pytest.raises(ValueError, match="Unknown benchmark 'pears'"):
        render_block("pears/speed", {})


def test_environment_block_names_the_benchmarks_that_differ(result):
    results = {"gpu": deepcopy(result), "nnmf": result, "peers": result}
    assert render_block("environment", results).startswith("All results come from one machine")
    results["gpu"]["environment"]["python"] = "3.0.0"
    text = render_block("environment", results)
    assert text.startswith("The results do not all come from one machine")
    assert f"| Python | {result['environment']['python']}; 3.0.0 for `gpu` |" in text


def test_failed_benchmark_does_not_stop_the_next(capfd):
    assert runner.run_benchmarks(["unknown-1", "unknown-2"]) == ["unknown-1", "unknown-2"]
    assert "unknown-2 failed with exit code 1" in capfd.readouterr().out
