"""Generated data and utilities for the tests of models, inference and calibration."""

import numpy as np
import pandas as pd

import prefs_recs as pr
from prefs_recs.testing import make_two_cluster_ratings
from tests.helpers import SHOP_CUT_DATE

# Items 0 to 39 have interactions. Items 40 to 45 occur only in the item table.
KNOWN_ITEM_COUNT = 40
COLD_ITEMS = range(KNOWN_ITEM_COUNT, KNOWN_ITEM_COUNT + 6)
ODD_COLD_ITEM = 41

FAST_PRIN_SPEC = "prin:engine=exact,epochs=6,dim=16"


def make_item_table():
    """Return item metadata in which `kind`, `tags` and `text` identify the item's cluster."""
    items = np.arange(COLD_ITEMS.stop)
    return pd.DataFrame(
        {
            "sku": items,
            "name": [f"Thing {item}" for item in items],
            "kind": np.where(items % 2, "Odd", "Even"),
            "tags": [f"size{item % 3}|{'red' if item % 2 else 'blue'}" for item in items],
            "text": [f"A {'dark' if item % 2 else 'light'} roast, no. {item}" for item in items],
            "noise": np.random.default_rng(0).integers(4, size=len(items)),
        }
    )


def make_implicit_feedback():
    """Return (user, item) pairs in which the user id and the item id have the same parity."""
    return make_two_cluster_ratings().query("rating == 5")[["user", "item"]]


def make_continuous_ratings():
    """Return interactions of 30 users and 24 items, with ratings that make ties unlikely."""
    ratings = make_two_cluster_ratings(30, 24)
    return pr.load(ratings.assign(rating=np.random.default_rng(0).uniform(1, 5, len(ratings))))


def get_integer_ids(frame, column="item"):
    return frame[column].astype(int)


def sum_explanation_terms(recommendations):
    return [sum(reason["term"] for reason in reasons) for reasons in recommendations["because"]]


def compute_time_split_ndcg(models, shop_log, **options):
    """Return each model's nDCG@10 on the events from `SHOP_CUT_DATE` onwards."""
    comparison = pr.compare(models, shop_log, metrics=["ndcg@10"], cut=SHOP_CUT_DATE, **options)
    return comparison.table["ndcg@10"].tolist()
