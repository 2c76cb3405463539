"""Fit and evaluate one model, and print JSON. It uses only the API that every release has.

Usage: python release_job.py SPEC SEED METRICS DATA [TEST]
"""

import json
import logging
import sys

import pandas as pd

import prefs_recs as pr


def evaluate_spec(spec, seed, metrics, data_path, test_path=None):
    import gensim  # noqa: F401  (keeps the import time out of the fit time)

    data = pr.load(data_path)
    options = {"test": pr.load(test_path)} if test_path else {"split": "random"}
    test = options["test"] if test_path else pr.split(data, seed=seed, **options)[1]
    pair_hashes = pd.util.hash_pandas_object(test.to_frame()[["user", "item"]], index=False)
    comparison = pr.compare([spec], data, metrics=metrics, seed=seed, resume=False, **options)
    for failure in comparison.failures:
        sys.exit(f"{spec} failed: {failure.error}")
    values = comparison.table.loc[0, [*metrics, "fit_seconds"]].astype(float).to_dict()
    return {"values": values, "test_checksum": int(pair_hashes.sum())}


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    spec, seed, metrics, *paths = sys.argv[1:]
    print(json.dumps(evaluate_spec(spec, int(seed), metrics.split(","), *paths)))
