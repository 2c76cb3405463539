from tests.io.helpers import load_content, to_triples

GROCERIES = "whole milk,rye bread\nwhole milk\n"


def test_lists_format_reads_the_first_token_as_the_user():
    data = load_content(GROCERIES, format="lists", sep=",")
    assert to_triples(data) == [("whole milk", "rye bread", 1)]


def test_baskets_format_uses_the_line_index_as_the_user():
    data = load_content(GROCERIES + '"tea, green",,\n', format="baskets", sep=",")
    assert [(user, item) for user, item, _ in to_triples(data)] == [
        ("0", "rye bread"),
        ("0", "whole milk"),
        ("1", "whole milk"),
        ("2", "tea, green"),
    ]


def test_leading_item_count_is_not_read_as_the_user():
    data = load_content("2 10 11\n2 12 13\n3 10 12 14\n")
    assert (data.users.ids.tolist(), len(data)) == (["0", "1", "2"], 7)


def test_sequences_format_uses_the_item_position_as_the_time():
    assert load_content("7 c a b\n8 a\n", format="sequences").to_frame()["time"].tolist() == [
        1,
        2,
        0,
        0,
    ]
