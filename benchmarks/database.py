"""Reading from and writing to a local PostgreSQL server, compared with pandas."""

from functools import partial

import pandas as pd
from sqlalchemy import create_engine

import prefs_recs as pr
from benchmarks.datasets import get_cache_path, load_dataset
from benchmarks.environment import get_versions
from benchmarks.loading import PANDAS_COLUMNS, add_pandas_comparison
from benchmarks.measurement import measure_cli, run_interleaved
from benchmarks.report import SkipBenchmarkError
from tests.postgresql_server import find_server_directory, run_postgresql_server

LIST_LENGTH = 30
_CREATE_ORDERS_SQL = """
    CREATE TABLE orders AS SELECT
        (random() * 100000)::int AS customer_id,
        'SKU-' || (random() * 20000)::int AS product_id,
        1 + (random() * 4)::int AS quantity,
        (random() * 100)::numeric(8, 2) AS price,
        timestamptz '2024-01-01' + n * interval '30 seconds' AS ordered_at
    FROM generate_series(1, 1000000) AS n"""


def _create_engine(url):
    return create_engine(url.replace("://", "+psycopg://", 1), isolation_level="AUTOCOMMIT")


def _read_sql_with_pandas(url):
    return pd.read_sql("SELECT * FROM orders", _create_engine(url))


def benchmark_postgresql(report):
    if find_server_directory() is None:
        raise SkipBenchmarkError("PostgreSQL is not installed")
    report.peer_versions = get_versions("adbc-driver-postgresql", "psycopg", "sqlalchemy")
    with run_postgresql_server() as server:
        _compare_reading(report, server.get_url())
        _compare_outputs(report, server.get_url())


def _compare_reading(report, url):
    """Compare a complete load with `pandas.read_sql` alone, through SQLAlchemy and psycopg."""
    with _create_engine(url).connect() as connection:
        connection.exec_driver_sql(_CREATE_ORDERS_SQL)
        connection.exec_driver_sql("VACUUM orders")  # otherwise, the first read sets hint bits
        version = connection.exec_driver_sql("SHOW server_version").scalar()
    report.peer_versions["PostgreSQL"] = version.split()[0]
    table = report.add_table("reading", PANDAS_COLUMNS)
    add_pandas_comparison(table, "A million order lines", url, _read_sql_with_pandas)
    table.check("Ratio", at_most=0.5)


def _compare_outputs(report, url):
    """Time `recommend --all` for each kind of output, with a model that ranks in little time."""
    data, model_path = load_dataset("Gowalla"), get_cache_path("popularity.prefs")
    pr.make_model("popularity").fit(data).save(model_path)
    outputs = {
        "CSV": [get_cache_path("lists.csv")],
        "Parquet": [get_cache_path("lists.parquet")],
        "SQLite": [get_cache_path("lists.sqlite"), "--output-table", "lists"],
        "PostgreSQL": [url, "--output-table", "lists"],
    }
    command = partial(measure_cli, "recommend", model_path, "--all", "-n", LIST_LENGTH, "-o")
    runs = run_interleaved(*(partial(command, *output) for output in outputs.values()), repeats=3)
    columns = {"Output": "text", "Rows": "count", "Time": "seconds", "Peak memory": "gigabytes"}
    table = report.add_table("writing", columns)
    for name, run in zip(outputs, runs, strict=True):
        table.add_row(name, LIST_LENGTH * data.n_users, run.seconds, run.peak_gb)
