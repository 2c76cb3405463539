"""TF-IDF weighting of item features, and the binning of numeric columns."""

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.item_metadata import ItemMetadata
from prefs_recs.data.tfidf import build_item_features
from tests.model_helpers import COLD_ITEMS, get_integer_ids, make_implicit_feedback, make_item_table

PRICES = np.geomspace(0.5, 20_000, 40).round(2)


def test_feature_weights_equal_l2_normalised_tfidf():
    data = pr.load(make_implicit_feedback(), items=make_item_table(), feature_cols=["tags"])
    features = data.item_metadata.features
    first_item_weights = dict(zip(features.terms.ids, features.matrix.toarray()[0], strict=True))
    # Of the 46 items, 16 have the tag "size0" and 23 have the tag "blue".
    idf_by_tag = {"size0": np.log(46 / 16), "blue": np.log(46 / 23)}
    norm = np.hypot(*idf_by_tag.values())
    for tag, idf in idf_by_tag.items():
        assert first_item_weights[f"tags={tag}"] == pytest.approx(idf / norm)


def compute_features(cells):
    metadata = ItemMetadata(IdMap(range(len(cells))), {"price": np.array(cells, dtype=object)})
    return build_item_features(metadata, ["price"]).matrix.toarray()


def format_with_decimal_comma(price):
    return f"{price:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "format_price",
    [
        "${:,.2f}".format,
        "USD {:.2f}".format,
        "{:.4e}".format,
        format_with_decimal_comma,
        lambda price: f"R$ {format_with_decimal_comma(price)}",
        lambda price: format_with_decimal_comma(price).replace(".", "\N{NO-BREAK SPACE}") + " €",
    ],
)
def test_quantile_bins_do_not_depend_on_number_format(format_price):
    expected = compute_features([*map(str, PRICES), "", "n/a"])
    actual = compute_features([*map(format_price, PRICES), "", "n/a"])
    # A currency code or an exponent is also a word, which adds a little to every cosine.
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=0.01)
    assert actual[0] @ actual[1] > 0.99 > actual[0] @ actual[9] > 0.01 > actual[0] @ actual[39]
    assert not actual[40:].any()


def test_category_codes_are_not_binned():
    codes = np.arange(60) % 20
    features = compute_features(codes.astype(str))
    np.testing.assert_allclose(features @ features.T, codes[:, None] == codes, atol=1e-6)


def test_many_category_codes_remain_distinct():
    features = compute_features((np.arange(300) % 60).astype(str))
    assert features[0] @ features[60] > 0.99 > 0.6 > features[0] @ features[1]


def test_price_column_predicts_preferences():
    items = np.arange(COLD_ITEMS.stop)
    prices = np.random.default_rng(0).uniform(1, 50, len(items)) + 50 * (items % 2)
    item_table = pd.DataFrame({"item": items, "price": prices})
    model = pr.EASE().fit(make_implicit_feedback(), items=item_table, feature_cols=["price"])
    assert model.resolved["features"]["telling"] == ["price"]
    top_items = model.recommend(n=1, only=COLD_ITEMS)
    assert (get_integer_ids(top_items) % 2 == get_integer_ids(top_items, "user") % 2).mean() > 0.95
