import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import UNIX_TIME_RATINGS, to_triples


def test_equal_ids_of_different_types_are_merged():
    data = pr.load(pd.DataFrame({"user": [7, "7", 7.0], "item": [1.0, 2.0, 3.0]}))
    assert data.describe_size() == "3 ratings, 1 users, 3 items"


def test_named_index_is_read_as_a_column():
    assert len(pr.load(UNIX_TIME_RATINGS.astype({"item": "category"}).set_index("user"))) == 6


def test_categorical_object_and_sparse_columns_are_converted():
    item_id = uuid.UUID(int=7)
    frame = pd.DataFrame(
        {
            "user": pd.Categorical([1, "b"]),
            "item": [item_id, Decimal("1.0")],
            "rating": pd.arrays.SparseArray([0, 2]),
        }
    )
    assert to_triples(pr.load(frame)) == [("1", str(item_id), 0), ("b", "1", 2)]


def test_nan_rating_is_rejected():
    with pytest.raises(pr.PrefsError, match="row 2: the rating nan"):
        pr.load(pd.DataFrame({"user": [1, 2], "item": 1, "rating": [1, np.nan]}))


def test_float_id_beyond_integer_precision_is_rejected():
    with pytest.raises(pr.PrefsError, match="lost digits"):
        pr.load(pd.DataFrame({"user": [1e19], "item": 1}))
