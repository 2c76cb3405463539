import gzip
import io
import zipfile

import pytest

import prefs_recs as pr
from tests.io.helpers import load_content, write_workbook


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no rows"),
        ("user,item,rating\n", "no rows with a user and an item"),
        ("user,item,rating\n1,2,3\n\n1,3,good\n", r"line 4: the rating 'good'"),
        ("1,2,3\n1,3,NaN\n1,4,5\n", r"line 2: the rating 'NaN'"),
        ("u,a,n/a\nu,b,4\nv,b,5\n", r"line 1: the rating 'n/a'"),
        ("u,,5\nv,,4\n", "line 1: the item is empty"),
        ("user,item,rating\n1,2,inf\n", r"line 2: the rating 'inf'"),
        ("user,item,rating\n1,2,1e99\n", r"line 2: the rating '1e99'"),
        ("user,item,rating\n1,2,\n", r"line 2: the rating ''"),
        ("user,item,rating\n1,2,3\n1,3,4\n1,4\n", "line 4: expected 3 columns, but found 2"),
        ("user,item,rating\n1,2,3,5\n1,3,4,5\n", "line 2: expected 3 columns, but found 4"),
        ('user,item,note\n1,2,"open\n1,3,x\n2,3,y\n', "line 2: a quoted cell"),
        ("1,2,1700000000\n1,3,1700000001\n", "rating or a time.*--rating-col 3 or --time-col 3"),
        ("0,1,2,5\n1,1,3,4\n", "no header.*--user-col"),
        ("1 2 3\n4 5 1\n", "--format table or --format lists"),
        ("who,what,much\n1,2,3\n", "cannot infer the user column.*--user-col"),
        ("user,sku,product_id\n1,2,3\n", "could be 'sku' .* or 'product_id'.*--item-col"),
        ('user,item,plays\n1,2,"1,234"\n1,3,7\n', "--decimal"),
        ("user;item;plays\n1;2;1.234\n1;3;7\n", "--decimal"),
        ("user,item,date\n1,2,2024-01-05\n1,3,soon\n", "line 3: the time 'soon'"),
        ("user,item,date\n1,2,13/01/2024\n1,3,01/13/2024\n", "month first"),
        ("user,item,rating,date\n1,2,5,01/02/2024\n1,2,1,02/01/2024\n", "--date-order"),
        ('{"user": 1, "item": 2}\n{"user": 1,\n', "Malformed JSON.* line 3?2?"),
        (bytes(range(256)) * 4, "ratings.csv"),
    ],
)
def test_malformed_or_ambiguous_input_raises_specific_error(content, expected_message):
    with pytest.raises(pr.PrefsError, match=expected_message):
        load_content(content)


def test_data_row_above_header_is_rejected():
    with pytest.raises(pr.PrefsError, match="above its header"):
        load_content("1,2,3\nuser,item,rating\n1,3,4\n")


def make_ods_with_distant_cell():
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    empty_cells = '<table:table-cell table:number-columns-repeated="90"/>'
    rows = (
        f"<table:table-row>{cell}</table:table-row>"
        f'<table:table-row table:number-rows-repeated="1000000">{empty_cells}</table:table-row>'
        f"<table:table-row>{empty_cells}{cell}</table:table-row>"
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("content.xml", f"<table:table >{rows}</table:table>")
    return buffer.getvalue()


OVERSIZED_CONTENT_FACTORIES = {
    "area.xlsx": lambda: write_workbook({"CQ1048576": "x"}).read_bytes(),
    "area.ods": make_ods_with_distant_cell,
    "bomb.csv.gz": lambda: gzip.compress(b"1,1\n" * 20_000_000),
    "deep.jsonl": lambda: '{"user": 1, "item": 1, "x": ' + "[" * 5000 + "]" * 5000 + "}",
    "deep.json": lambda: "[" * 5000 + "]" * 5000,
    "cell.csv": lambda: "user,item,note\n1,1,a\n1,2," + "x" * 11_000_000 + "\n",
    "cell.txt": lambda: "1 2 3 4 5\n2 " + "x" * 11_000_000 + "\n",
    "last.csv": lambda: "user,item\n1,1\n1," + "x" * 45_000_000,
    "wide.csv": lambda: "1," * 20_000,
}


@pytest.mark.parametrize("file_name", OVERSIZED_CONTENT_FACTORIES)
def test_input_that_exceeds_a_size_limit_is_rejected(file_name):
    with pytest.raises(pr.PrefsError, match="limit"):
        load_content(OVERSIZED_CONTENT_FACTORIES[file_name](), file_name)
