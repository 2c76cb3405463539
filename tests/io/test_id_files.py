from pathlib import Path

import pytest

from prefs_recs.io.id_files import read_item_list


@pytest.mark.parametrize(
    "content",
    ["007\nred hat\n", "\ufeffSKU\r\n007\r\n\r\nred hat", "stock,sku\n1,007\n2,red hat\n"],
)
def test_item_list_is_read_from_lines_or_from_an_item_column(content):
    Path("items.csv").write_text(content, encoding="utf-8")
    assert read_item_list("items.csv") == ["007", "red hat"]


@pytest.mark.parametrize(
    ("first_line", "is_header"),
    [("Book", False), ("Video", False), ("item", True), ("Book ID", True), ("id", True)],
)
def test_first_line_is_a_header_only_if_it_cannot_be_an_item(first_line, is_header):
    Path("items.txt").write_text(f"{first_line}\nLamp\n")
    assert read_item_list("items.txt") == (["Lamp"] if is_header else [first_line, "Lamp"])
