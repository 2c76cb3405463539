"""Print RecTools' metrics as JSON. Usage: python rectools_metrics.py LISTS TEST K.

RecTools requires NumPy 1, so this script runs in a separate virtual environment.
"""

import json
import sys

import pandas as pd
from rectools.metrics import MAP, MRR, NDCG, HitRate, Precision, Recall, calc_metrics


def compute_metrics(lists_path, test_path, k):
    metrics = {
        "ndcg": NDCG(k, divide_by_achievable=True),
        "precision": Precision(k),
        "recall": Recall(k),
        "map": MAP(k),
        "mrr": MRR(k),
        "hit": HitRate(k),
    }
    lists, test = (
        pd.read_csv(path).rename(columns={"user": "user_id", "item": "item_id"})
        for path in (lists_path, test_path)
    )
    return calc_metrics({f"{name}@{k}": metric for name, metric in metrics.items()}, lists, test)


if __name__ == "__main__":
    print(json.dumps(compute_metrics(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
