"""Loading speed and memory: compared with pandas, per file format, and for oversized inputs."""

import csv
import gzip
import resource
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
from scipy import io, sparse

import prefs_recs as pr
from benchmarks.datasets import ensure_cached_file, ensure_synthetic_csv
from benchmarks.measurement import (
    measure_call,
    measure_in_subprocess,
    run_in_subprocess,
    run_interleaved,
)

ADDRESS_SPACE_LIMIT_BYTES = 2 * 10**9
MAX_GROWTH = 13  # of the time and the memory, for ten times the rows
PANDAS_COLUMNS = {
    "Input": "text",
    "Our time": "seconds",
    "pandas' time": "seconds",
    "Ratio": "ratio",
    "Our peak memory": "gigabytes",
    "pandas' peak memory": "gigabytes",
}


def _load_with_pandas(path):
    frame = pd.read_csv(path)
    users, items = (pd.factorize(frame[name])[0] for name in ("userId", "movieId"))
    return sparse.csr_array((frame["rating"].to_numpy(np.float32), (users, items)))


def add_pandas_comparison(table, name, source, load_with_pandas):
    loaders = pr.load, load_with_pandas
    ours, peer = run_interleaved(
        *(partial(measure_in_subprocess, load, source) for load in loaders)
    )
    ratio = ours.seconds / peer.seconds
    table.add_row(name, ours.seconds, peer.seconds, ratio, ours.peak_gb, peer.peak_gb)


def benchmark_csv_against_pandas(report):
    table = report.add_table("csv", PANDAS_COLUMNS)
    for name, text_ids in (("Integer ids", False), ("Text ids", True)):
        add_pandas_comparison(table, name, ensure_synthetic_csv("20m", text_ids), _load_with_pandas)
        table.check("Ratio", at_most=1.5)
        table.check("Our peak memory", at_most=2)


def _write_quoted_csv(frame, path):
    frame.assign(note="a\nb").to_csv(path, index=False, quoting=csv.QUOTE_ALL)


def _write_csv_with_dates(date_format, frame, path):
    dates = pd.to_datetime(frame["time"], unit="s").dt.strftime(date_format)
    frame.assign(time=dates).to_csv(path, index=False)


def _write_adjacency_list(frame, path):
    lines = frame.groupby("user")["item"].agg(lambda items: " ".join(map(str, items)))
    path.write_text("".join(f"{user} {items}\n" for user, items in lines.items()))


def _to_csr(frame):
    return sparse.csr_array((frame["rating"], (frame["user"], frame["item"])))


FORMATS = {  # file name: (row count of the smaller file, writer)
    "plain.csv": (400_000, lambda frame, path: frame.to_csv(path, index=False)),
    "quoted.csv.gz": (200_000, _write_quoted_csv),
    "spaces.txt": (200_000, lambda frame, path: frame.to_csv(path, index=False, sep=" ")),
    "iso-dates.csv": (200_000, partial(_write_csv_with_dates, "%Y-%m-%d %H:%M:%S")),
    "day-first.csv": (100_000, partial(_write_csv_with_dates, "%d/%m/%Y %H:%M:%S")),
    "month-names.csv": (100_000, partial(_write_csv_with_dates, "%d %B %Y %I:%M:%S %p")),
    "adjacency-list.txt": (400_000, _write_adjacency_list),
    "rows.jsonl": (200_000, lambda frame, path: frame.to_json(path, orient="records", lines=True)),
    "rows.json": (200_000, lambda frame, path: frame.to_json(path, orient="records")),
    "rows.parquet": (400_000, lambda frame, path: frame.to_parquet(path)),
    "rows.xlsx": (20_000, lambda frame, path: frame.to_excel(path, index=False)),
    "rows.mtx": (400_000, lambda frame, path: io.mmwrite(path, _to_csr(frame))),
    "rows.npz": (400_000, lambda frame, path: sparse.save_npz(path, _to_csr(frame))),
}


def _ensure_random_file(name, row_count, writer):
    def write_random_rows(path):
        rng = np.random.default_rng(0)
        max_values = {"user": row_count // 50, "item": 20_000, "rating": 5, "time": 10**8}
        frame = pd.DataFrame(
            {column: 1 + rng.integers(high, size=row_count) for column, high in max_values.items()}
        )
        writer(frame.assign(time=frame["time"] + 1_600_000_000), path)

    return ensure_cached_file(f"{row_count}-{name}", write_random_rows)


def benchmark_formats(report):
    _measure_growth(report)
    _measure_rejections(report)


def _measure_growth(report):
    """Check that time and memory grow about linearly with the row count, in each format."""
    ratio_columns = {"Time ratio": "number", "Memory ratio": "number"}
    columns = {"File": "text", "Rows": "count", "Time": "seconds"}
    table = report.add_table("growth", columns | ratio_columns)
    for name, (row_count, writer) in FORMATS.items():
        paths = [_ensure_random_file(name, count, writer) for count in (row_count, 10 * row_count)]
        small, large = (measure_in_subprocess(pr.load, path) for path in paths)
        ratios = large.seconds / small.seconds, large.peak_gb / small.peak_gb
        table.add_row(f"`{name}`", 10 * row_count, large.seconds, *ratios)
        for title in ratio_columns:
            table.check(title, at_most=MAX_GROWTH)


def _write_sparse_workbook(path):
    """Write a sheet with two cells, whose used range covers 100 million cells."""
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["CQ1048576"] = "user", "x"
    workbook.save(path)


OVERSIZED_FILE_WRITERS = {
    "area.xlsx": _write_sparse_workbook,
    "bomb.csv.gz": lambda path: path.write_bytes(gzip.compress(b"1,1\n" * 2**26)),
    "deep.json": lambda path: path.write_text("[" * 10**6 + "]" * 10**6),
    "cell.csv": lambda path: path.write_text("user,item\n1,1\n1," + "x" * 10**8),
    "size.mtx": lambda path: path.write_text(
        "%%MatrixMarket matrix coordinate real general\n9 9 2000000000\n"
    ),
}


def _measure_rejection(path):
    """Load `path` under a memory limit. The result is whether the loader rejects it."""

    def is_rejected():
        try:
            pr.load(path)
        except pr.PrefsError as error:
            print(error)
            return True
        return False

    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_LIMIT_BYTES, ADDRESS_SPACE_LIMIT_BYTES))
    return measure_call(is_rejected)


def _measure_rejections(report):
    columns = {"File": "text", "Result": "text", "Time": "seconds", "Peak memory": "gigabytes"}
    table = report.add_table("limits", columns)
    for name, writer in OVERSIZED_FILE_WRITERS.items():
        run = run_in_subprocess(_measure_rejection, ensure_cached_file(name, writer))
        table.add_row(f"`{name}`", "rejected" if run.result else "loaded", run.seconds, run.peak_gb)
        report.check(f"`{name}`, rejections", int(run.result), at_least=1)
        table.check("Time", at_most=5)
