from pathlib import Path

import pytest

import prefs_recs as pr
from tests.io.helpers import load_content

UNMATCHED_QUOTES_CSV = (
    'user,item,rating,review\n1,1,5,"great\n2,1,4,ok\n3,2,3,ok\n4,2,5,12" single\n5,3,1,ok\n'
)


def make_reviews_csv(row_count, reviews_by_row):
    """Return a CSV whose review is "ok" except at the 0-based rows in `reviews_by_row`."""
    rows = (f"{index},1,{reviews_by_row.get(index, 'ok')}\n" for index in range(row_count))
    return "user,item,review\n" + "".join(rows)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_unmatched_quote_raises_with_line_number_and_loads_without_quoting(separator):
    content = UNMATCHED_QUOTES_CSV.replace(",", separator)
    with pytest.raises(pr.PrefsError, match=r"line 2: .*--no-quotes"):
        load_content(content)
    assert len(load_content(content, quotes=False)) == 5


def test_errors_after_multi_line_cells_have_correct_line_numbers():
    with pytest.raises(pr.PrefsError, match="line 30003: a quoted cell"):
        load_content(make_reviews_csv(100_000, {5: '"two\nlines"', 30_000: '"great'}))
    with pytest.raises(pr.PrefsError, match="line 8: expected 3 columns, but found 2"):
        load_content(make_reviews_csv(9, {1: '"a\nb"', 2: "ok\n\n  \n1,2"}))
    first_rows = 'user,item,rating,note\n1,1,1,"a\nb"\n\n'
    with pytest.raises(pr.PrefsError, match="line 50005: the rating 'x'"):
        load_content(first_rows + "1,1,1,\n" * 50_000 + "1,1,x,\n")


def test_long_cell_and_quoted_cell_beyond_the_sample_are_parsed():
    content = make_reviews_csv(50_000, {1: "x" * 140_000, 40_000: '"a\n\n""b"",\nc"'})
    assert len(load_content(content)) == 50_000


@pytest.mark.parametrize(
    ("content", "line_numbers"),
    [
        (UNMATCHED_QUOTES_CSV.replace(" single", ""), (2, 5)),
        ('user\titem\nu\ta\nv\t"b\n\nw\tc"\nx\td\ny\te\n', (3, 5)),
        ('item,user\n"a,1\nb,2\nc",3\nd,4\ne,5\n', (2, 4)),
        ('user,item,"note\n1,a,x\n2,a,12"\n3,a,x\n4,a,x\n5,a,x\n', (1, 3)),
    ],
)
def test_two_stray_quotes_that_merge_rows_are_rejected(content, line_numbers):
    expected_message = "line {} and line {} .*--no-quotes.*--quotes".format(*line_numbers)
    with pytest.raises(pr.PrefsError, match=expected_message):
        load_content(content)
    assert len(load_content(content, quotes=False)) == 5
    assert len(load_content(content, quotes=True)) < 5


@pytest.mark.parametrize("review", ["Good, cheap,\nfast", "Ann\nHigh St,York,UK", "Hi\n1, 2, go"])
def test_multi_line_prose_with_separators_is_one_cell(review):
    assert len(load_content(make_reviews_csv(3, {1: f'"{review}"'}))) == 3


@pytest.mark.parametrize(
    ("content", "suggests_lists"),
    [
        ("1,5,6\n2,5,7\n3,5\n", True),
        ("1,5,2024-01-31\n2,5,2024-01-31\n3,5\n", False),
        ("user,item,rating\n1,5,4\n2,5,4\n3,5\n", False),
    ],
)
def test_list_format_is_suggested_only_if_every_cell_can_be_an_id(content, suggests_lists):
    with pytest.raises(pr.PrefsError, match="expected 3 columns") as error:
        load_content(content)
    assert ("--format lists" in str(error.value)) == suggests_lists


@pytest.mark.parametrize(
    ("file_name", "preamble"),
    [("log.csv", ""), ("log.csv", "Sales\n"), ("log.csv", "\nSales\n\n"), ("log[1].csv", "")],
)
def test_direct_read_of_lf_file_matches_copied_crlf_file(file_name, preamble):
    rows = [f"u{index % 7},i{index}\n" for index in range(40)]
    rows.insert(4, "\n")
    content = preamble + "user,item\n" + "".join(rows)
    Path(file_name).write_bytes(content.encode())
    Path("log1.csv").write_bytes(b"user,item\nsomeone,else\n")  # matches the glob log[1].csv
    Path("crlf.csv").write_bytes(content.replace("\n", "\r\n").encode())
    lf_frame, crlf_frame = (
        pr.load(Path(name).absolute()).to_frame() for name in (file_name, "crlf.csv")
    )
    assert len(lf_frame) == 40
    assert lf_frame.equals(crlf_frame)
