import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.storage.database_writer import replace_table

OUTPUT = ("-o", "sqlite:///shop.db", "--output-table")


def execute_sql(query, path="shop.db"):
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture(autouse=True)
def model(isolate_directories):
    """Save a model whose training table has the columns of a result table."""
    execute_sql("CREATE TABLE log (user, item, rank, score)")
    execute_sql("INSERT INTO log VALUES (1,'a',1,5), (1,'b',1,4), (2,'b',1,5), (2,'=c',1,5)")
    model = pr.EASE().fit(pr.load("shop.db"))
    model.save("model.prefs")
    return model


@pytest.mark.parametrize(
    "command", [("recommend", "--all"), ("similar", "--all"), ("audience", "--item", "a")]
)
def test_table_has_the_printed_rows_after_each_write(command, prefs):
    expected = [tuple(record.values()) for record in prefs.json(*command)]
    name = 'x"; DROP TABLE log; --'
    for _ in range(2):
        result = prefs.json(*command, *OUTPUT, name)
        assert result == {"path": "sqlite:///shop.db", "rows": len(expected), "table": name}
        assert execute_sql('SELECT * FROM "x""; DROP TABLE log; --"') == expected
    assert len(execute_sql("SELECT * FROM log")) == 4


def test_predictions_create_a_database_but_never_replace_ratings(sample, prefs):
    pr.make_model("nnmf:epochs=1").fit(sample).save("model.prefs")
    Path("pairs.csv").write_text("user,item\n1,1\n")
    command = ("predict", "--pairs", "pairs.csv", "-o", "new.db", "--output-table")
    prefs(*command, "predictions")
    assert execute_sql("SELECT user, item, fallback FROM predictions", "new.db") == [("1", "1", 0)]
    execute_sql("CREATE TABLE ratings (user, item, rating)", "new.db")
    assert "not a table of these results" in prefs.error(*command, "ratings")


def test_other_tables_are_not_replaced(prefs):
    execute_sql("CREATE TABLE products (item, title)")
    execute_sql("CREATE VIEW recent AS SELECT * FROM log")
    content = Path("shop.db").read_bytes()
    assert "trained on it" in prefs.error("recommend", "--all", *OUTPUT, "LOG")
    assert "lacks the columns" in prefs.error("recommend", "--all", *OUTPUT, "products")
    assert "is a view" in prefs.error("recommend", "--all", *OUTPUT, "recent")
    prefs("train", "shop.db", "--query", 'SELECT user, item FROM main."log"', "-m", "popularity")
    assert "trained on it" in prefs.error("recommend", "--all", *OUTPUT, "log")
    assert Path("shop.db").read_bytes() == content


def test_conflicting_output_options_are_rejected(prefs):
    assert "requires --output-table" in prefs.error("recommend", "--all", *OUTPUT[:2])
    for output in ([], ["-o", "lists.csv"]):
        error = prefs.error("recommend", "--all", *output, "--output-table", "lists")
        assert "requires a database" in error
    error = prefs.error("recommend", "--all", "-o", "model.prefs", "--output-table", "lists")
    assert "not a database" in error


def test_failure_keeps_the_old_rows_and_columns(model):
    execute_sql("CREATE TABLE lists (user, item, rank CHECK (rank > 0), score)")
    execute_sql("INSERT INTO lists VALUES ('old', 'a', 1, 0.5)")
    frame = pd.DataFrame({"user": "new", "item": "a", "rank": [1, 0], "score": 1.0, "title": "A"})
    with pytest.raises(pr.PrefsError, match="CHECK constraint"):
        replace_table([frame], "shop.db", "lists", model.data)
    assert execute_sql("SELECT * FROM lists") == [("old", "a", 1, 0.5)]
