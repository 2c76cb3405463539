from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from prefs_recs.io.database_url import parse_database_location, redact_passwords

ODD_VALUES = ["one", "one@two", "one/two", "1/two", "one?a=two", "one#two", "one:two", "one &t%"]


@pytest.mark.parametrize("value", ODD_VALUES)
def test_password_is_redacted_and_encoded_wherever_it_is(value):
    url = "postgres://me@corp:{}@db:5432/shop?user=me@corp"
    assert redact_passwords(url.format(value)) == url.format("***")
    assert unquote(urlsplit(parse_database_location(url.format(value))).password) == value

    url = "postgresql://db:5432/shop?password={}&sslmode=require"
    assert redact_passwords(url.format(value)) == url.format("***")
    query = urlsplit(parse_database_location(url.format(value))).query
    assert parse_qs(query) == {"password": [value], "sslmode": ["require"]}


@pytest.mark.parametrize(
    "template",
    ["--test=postgresql://a:{}@db/x", "postgresql:/a:{}@db/x", "host=db password={}"],
)
def test_redaction_covers_arguments_and_mangled_urls(template):
    assert redact_passwords(template.format("one")) == template.format("***")


def test_redaction_covers_each_url_of_a_command_line():
    command = "prefs compare postgres://a:{0}@db/x --test 'postgres://db/y?password={0}' -m ease"
    assert "one" not in redact_passwords(command.format("one"))


@pytest.mark.parametrize("text", ["postgresql://me@db:5432/shop", "sqlite:///a:b@c.db", "a@b.csv"])
def test_text_without_a_password_is_unchanged(text):
    assert redact_passwords(text) == text


def test_sqlite_urls_give_relative_and_absolute_paths(tmp_path):
    for url in ("sqlite://shop.db", "sqlite:///shop.db", "sqlite+pysqlite:///shop.db"):
        assert parse_database_location(url) == Path("shop.db")
    for url in (f"sqlite://{tmp_path}/shop.db", f"sqlite:///{tmp_path}/shop.db"):
        assert parse_database_location(url).resolve() == tmp_path / "shop.db"
