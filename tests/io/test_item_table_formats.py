"""Loading of the item table from each supported format."""

import prefs_recs as pr
from tests.model_helpers import make_implicit_feedback, make_item_table


def test_item_metadata_is_independent_of_format_and_row_order():
    interactions, table = make_implicit_feedback(), make_item_table()
    table.to_csv("items.csv", sep=";", index=False)
    table_with_lists = table.assign(tags=table["tags"].str.split("|"))
    table_with_lists.to_parquet("items.parquet")
    table_with_lists.to_json("items.jsonl", orient="records", lines=True)
    expected = pr.load(interactions, items=table, feature_cols=["tags"], title_col="text")
    assert expected.titles["1"] == "A dark roast, no. 1"
    for source in ("items.csv", "items.parquet", "items.jsonl", table_with_lists, table[::-1]):
        actual = pr.load(interactions, items=source, feature_cols="Tags", title_col="text")
        assert actual.compute_fingerprint() == expected.compute_fingerprint()
        assert actual.titles == expected.titles
