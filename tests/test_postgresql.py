"""Tests against a real server. They share a file, so that only one pytest worker starts it."""

import os
import sys
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pandas as pd
import pytest
from adbc_driver_postgresql import dbapi

import prefs_recs as pr
from prefs_recs.io.dispatch import open_table_source
from prefs_recs.storage.database_writer import replace_table
from tests.postgresql_server import ROLE

SETUP_STATEMENTS = [
    "CREATE TYPE colour AS ENUM ('red', 'blue')",
    'CREATE SCHEMA "Sales"',
    """CREATE TABLE "Sales"."Order Lines" AS SELECT
        CASE WHEN n > 1 THEN md5((n % 30)::text)::uuid END AS customer_id,
        (n * n % 13)::numeric(20, 2) AS product_id,
        timestamptz '2024-01-01 12:00+02' + n * interval '1 hour' AS ordered_at,
        'infinity'::date AS expiry
        FROM generate_series(1, 200) AS n""",
    "CREATE TABLE products AS SELECT n AS product_id, 'Product ' || n AS title "
    "FROM generate_series(0, 12) AS n",
    "CREATE SEQUENCE counter",
    "CREATE ROLE storefront",
]
ORDERS = "Sales.Order Lines"


def execute_sql(url, *statements):
    """Run the statements, and return the rows of the last one."""
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall()


def make_results(user, ranks):
    return pd.DataFrame({"user": user, "item": "7", "rank": ranks, "score": 0.5})


@pytest.fixture(scope="module")
def url(postgresql_server):
    execute_sql(postgresql_server.get_url(), *SETUP_STATEMENTS)
    return postgresql_server.get_url()


@pytest.fixture(scope="module")
def orders(url):
    return pr.load(url, table=ORDERS)


def test_table_gives_exact_ids_and_times(url, orders):
    assert str(uuid.UUID("c81e728d9d4c2f636f067f89cc14862c")) in orders.users.ids  # md5("2")
    assert sorted(map(int, orders.items.ids)) == [0, 1, 3, 4, 9, 10, 12]
    assert orders.summary()["incomplete_rows"] == 1
    query = """SELECT customer_id, product_id::int, extract(epoch FROM ordered_at) AS time
        FROM "Sales"."Order Lines" WHERE '%' <> '?' -- a comment"""
    pd.testing.assert_frame_equal(pr.load(url, query=query).to_frame(), orders.to_frame())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("12345678901234567890.00", "12345678901234567890"),
        ("2.5::money", "2.5"),
        ("'red'::colour", "red"),
        ("ARRAY['red', 'blue']::colour[]", "red|blue"),
        ("date '2024-01-31'", "2024-01-31"),
        ("time '12:30'", "12:30:00"),
        ("'-infinity'::timestamp", ""),
        ("NULL", ""),
    ],
)
def test_column_types_keep_their_values(url, expression, expected):
    with open_table_source(url, {"query": f"SELECT {expression} AS a, 1 AS a;"}) as table:
        assert (table.names, table.sample) == (["a", "a"], [[expected, "1"]])


def test_table_names_are_resolved_and_listed(url, orders):
    for name in ('"Sales"."Order Lines"', ORDERS.lower()):
        assert len(pr.load(url, table=name)) == len(orders)
    with pytest.raises(pr.PrefsError, match=f"several tables.*'{ORDERS}'.*'products'"):
        pr.load(url)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT nextval('counter')",
        "DELETE FROM products RETURNING *",
        "SELECT 1) AS a; COMMIT; DELETE FROM products; SELECT * FROM (SELECT 1",
    ],
)
def test_query_cannot_change_the_database(url, query):
    with pytest.raises(pr.PrefsError, match="Cannot read"):
        pr.load(url, query=query)
    state = execute_sql(url, "SELECT is_called, (SELECT count(*) FROM products) FROM counter")
    assert state == [(False, 13)]


def test_replacement_keeps_views_and_grants(url, orders, prefs):
    pr.EASE().fit(orders).save("model.prefs")
    command = ("recommend", "--all", "-o", url, "--output-table")
    prefs(*command, "Sales.Top Lists")
    execute_sql(
        url,
        'CREATE VIEW first_items AS SELECT * FROM "Sales"."Top Lists" WHERE rank = 1',
        'GRANT SELECT ON "Sales"."Top Lists" TO storefront',
    )
    prefs(*command, "Sales.Top Lists", "--include-seen", "--explain")
    expected = prefs.json("recommend", "--all", "--include-seen", "-n", 1)
    assert sorted(execute_sql(url, "SELECT * FROM first_items")) == sorted(
        tuple(record.values()) for record in expected
    )
    query = """SELECT has_table_privilege('storefront', '"Sales"."Top Lists"', 'SELECT')"""
    assert execute_sql(url, query) == [(True,)]
    assert "trained on it" in prefs.error(*command, ORDERS)
    assert "lacks the columns" in prefs.error(*command, "products")


def test_failure_keeps_the_old_rows(url, orders):
    execute_sql(url, 'CREATE TABLE typed ("user" varchar(3), item int, rank int, score numeric)')
    replace_table([make_results("old", [1])], url, "typed", orders)
    with pytest.raises(pr.PrefsError, match="value too long"):
        replace_table([make_results("new", [1]), make_results("long", [1])], url, "typed", orders)
    assert execute_sql(url, 'SELECT "user", item FROM typed') == [("old", 7)]


def test_concurrent_readers_and_writers_see_complete_tables(url, orders):
    replace_table([make_results("old", range(2000))], url, "busy", orders)
    barrier = Barrier(3, timeout=60)

    def generate_frames(user):
        yield make_results(user, range(1000))
        barrier.wait()
        yield make_results(user, range(1000))

    query = 'SELECT count(*), count(DISTINCT "user") FROM busy'
    with ThreadPoolExecutor(3) as pool:
        writes = [
            pool.submit(replace_table, generate_frames(user), url, "busy", orders) for user in "abc"
        ]
        while not all(write.done() for write in writes):
            assert execute_sql(url, query) == [(2000, 1)]
    assert [write.result() for write in writes] == [2000] * 3
    assert execute_sql(url, query) == [(2000, 1)]


@pytest.mark.parametrize(
    "template",
    [
        "postgres://{role}:{password}@{address}",
        "postgresql://{address}?password={password}&user={role}",
    ],
)
def test_password_is_never_shown_or_stored(url, postgresql_server, template, prefs, monkeypatch):
    password, address = postgresql_server.password, f"127.0.0.1:{postgresql_server.port}/postgres"
    source = template.format(role=ROLE, password=password, address=address)
    data = (source, "--table", ORDERS, "-m", "popularity")
    valid_commands = [
        ("train", *data, "--items", source, "--items-table", "products"),
        ("update", "--data", source),
        ("info", "--json"),
        ("recommend", "--all", "-o", source, "--output-table", "lists", "--json"),
        ("compare", *data, "-o", "table.json"),
    ]
    invalid_commands = [
        ("info", source.replace("/postgres", "/absent")),
        ("info", source.replace("127.0.0.1", "[127.0.0.1")),
        ("info", f"x{source}"),
        ("info", "sample", source),
        ("evaluate", "sample", "--test", source),
        ("recommend", source, "--all"),
        ("train", "-o", source),
    ]
    texts = []
    for command in valid_commands + invalid_commands:
        monkeypatch.setattr(sys, "argv", ["prefs", *command])
        texts.append(prefs(*command, status=0 if command in valid_commands else 2).output)
    with pytest.raises(pr.PrefsError, match="authentication failed") as raised:
        pr.load(source.replace(password, f"{password}x"))
    texts += traceback.format_exception(raised.value)
    for directory in (Path(), Path(os.environ["PREFS_CACHE_DIR"])):
        texts += [str(path.read_bytes()) for path in directory.rglob("*") if path.is_file()]
    assert [text for text in texts if password[:6] in text or password[-6:] in text] == []
    assert pr.load_model("model.prefs").data.titles["1"] == "Product 1"
