import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import prefs_recs as pr
from prefs_recs.io.formats import database


def run_sqlite_script(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def list_pairs(data):
    return sorted(data.to_frame()[["user", "item"]].itertuples(index=False, name=None))


@pytest.fixture
def shop_database():
    run_sqlite_script(
        "shop.data",
        """
        CREATE TABLE "Order ""Lines" (user, item, date);
        INSERT INTO "Order ""Lines" VALUES
            (1, 'a', '2024-01-01'), ('1', 'b', '2024-01-02'), (1.0, 7, '2024-01-03'),
            (9007199254740993, 'a', '2024-01-04'), (NULL, 'a', '2024-01-05');
        CREATE TABLE recent (user, item, date);
        INSERT INTO recent VALUES (2, 'b', '2024-02-01');
        """,
    )
    return Path("shop.data")


@pytest.mark.parametrize("batch_row_count", [1, 2, 100])
@pytest.mark.parametrize("source", ["shop.data", "sqlite:///shop.data"])
def test_mixed_types_give_exact_ids(shop_database, source, batch_row_count, monkeypatch):
    monkeypatch.setattr(database, "_SQLITE_BATCH_ROW_COUNT", batch_row_count)
    data = pr.load(source, table='order "lines')
    assert list_pairs(data) == [("1", "7"), ("1", "a"), ("1", "b"), ("9007199254740993", "a")]
    assert data.schema.has_timestamps


def test_only_table_is_the_default_and_several_are_listed(shop_database):
    with pytest.raises(pr.PrefsError, match=r"--table.*Lines', 'recent'"):
        pr.load(shop_database)
    with pytest.raises(pr.PrefsError, match="has no table 'recent; --'"):
        pr.load(shop_database, table="recent; --")
    with pytest.raises(pr.PrefsError, match="cannot be combined"):
        pr.load(shop_database, table="recent", query="SELECT 1")
    run_sqlite_script(shop_database, 'DROP TABLE "Order ""Lines"')
    assert list_pairs(pr.load(shop_database)) == [("2", "b")]


@pytest.mark.parametrize(
    "query", ["DELETE FROM recent RETURNING *", "VACUUM INTO 'new.db'", "ATTACH 'new.db' AS new"]
)
def test_reading_changes_and_creates_nothing(shop_database, query):
    content = shop_database.read_bytes()
    with pytest.raises(pr.PrefsError, match=r"Cannot read shop\.data"):
        pr.load(shop_database, query=query)
    with pytest.raises(pr.PrefsError, match=r"There is no file new\.db"):
        pr.load("sqlite:///new.db")
    assert list(Path().iterdir()) == [shop_database]
    assert shop_database.read_bytes() == content


def test_update_inherits_the_query_only_for_a_database(shop_database, prefs):
    query = 'SELECT * FROM "Order ""Lines";'
    prefs("train", "sqlite:///shop.data", "--query", query, "-m", "popularity")
    Path("new.csv").write_text("user,item,date\n3,a,2024-03-01\n")
    assert prefs.json("update", "--data", "new.csv")["new_ratings"] == 1
    assert prefs.json("update", "--data", shop_database, "--table", "recent")["new_ratings"] == 1
    run_sqlite_script(shop_database, """INSERT INTO "Order ""Lines" VALUES (4,'a','2024-04-01')""")
    assert prefs.json("update", "--data", shop_database)["new_ratings"] == 1
    assert "no effect" in prefs.error("update", "--data", "new.csv", "--table", "recent")


def test_table_option_selects_the_item_table_if_the_events_are_a_file(shop_database):
    run_sqlite_script(shop_database, "CREATE TABLE products AS SELECT 'a' AS item, 'Lamp' AS title")
    Path("log.csv").write_text("user,item\n1,a\n")
    data = pr.load("log.csv", items="sqlite:///shop.data", table="products")
    assert data.titles == {"a": "Lamp"}
    assert "table" not in data.schema.read_options


def test_model_is_as_private_as_its_database(shop_database, prefs):
    shop_database.chmod(0o600)
    prefs("train", "sqlite:///shop.data", "--table", "recent", "-m", "popularity")
    assert Path("model.prefs").stat().st_mode & 0o777 == 0o600


def test_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(pr.PrefsError, match=r"pip install .*\[postgresql\]"):
        pr.load("postgresql:///shop")
