"""Real and synthetic input data for the benchmarks."""

import os
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import prefs_recs as pr
from prefs_recs.data.synthetic import generate_ratings
from prefs_recs.runtime.filesystem import get_cache_directory, write_atomically

SPLIT_SEEDS = (1, 2, 3)  # no hyperparameter was tuned on these seeds
DAY = pd.Timedelta(days=1)
DATASET_FILES = {
    "MovieLens 100K": "ml-100k/u.data",
    "MovieLens 1M": "ml-1m/ratings.dat.gz",
    "MovieTweetings": "movietweetings/ratings.dat",
    "Last.fm": "lastfm/user_artists.dat.gz",
    "citeulike-a": "citeulike-a/users.dat.gz",
    "Gowalla": "gowalla/train.txt",
    "Beauty": "beauty/sequences.txt.gz",
    "Online Retail": "online-retail/online_retail.csv.gz",
    "Tmall": "tmall-events/train.csv.gz",
    "Taobao": "taobao-events/events.csv.gz",
}
TEST_FILES = {"Gowalla": "gowalla/test.txt", "Tmall": "tmall-events/test_buy.csv.gz"}
SYNTHETIC_SHAPES = {  # the numbers of users, items and ratings
    "2m-few-items": (13_849, 2_674, 2_000_026),
    "2m": (13_849, 26_744, 2_000_026),
    "20m": (138_493, 26_744, 20_000_263),
    "100m": (480_189, 17_770, 100_480_507),
}


def get_dataset_path(name):
    """Return the path for a key of DATASET_FILES, or for a path relative to PREFS_DATA_DIR."""
    if "PREFS_DATA_DIR" not in os.environ:
        sys.exit("Set PREFS_DATA_DIR to the directory of the data sets; see docs/benchmarks.md.")
    return Path(os.environ["PREFS_DATA_DIR"], DATASET_FILES.get(name, name)).resolve()


@cache
def load_dataset(name):
    return pr.load(get_dataset_path(name))


def load_published_split(name):
    return load_dataset(name), load_dataset(TEST_FILES[name])


def split_sequences(directory):
    """Hold out the last item of each user's sequence."""
    path = get_dataset_path(f"{directory}/sequences.txt.gz")
    return pr.split(path, format="sequences", split="last")


def split_last_days(data, day_count):
    return pr.split(data, cut=pd.Timestamp(data.end_time, unit="us") - day_count * DAY)


def get_rating_arrays(data):
    pairs = data.get_pairs()
    return pairs.users, pairs.items, pairs.values


def read_retail_lines():
    """Return the order lines of Online Retail as a DataFrame, including those of guests."""
    text_columns = dict.fromkeys(["InvoiceNo", "StockCode", "CustomerID"], str)
    path = get_dataset_path("Online Retail")
    return pd.read_csv(path, dtype=text_columns, parse_dates=["InvoiceDate"])


def get_cache_path(name):
    """Return a path for a generated input or an output. Its directory persists between runs."""
    directory = get_cache_directory() / "benchmarks"
    directory.mkdir(parents=True, exist_ok=True)
    return directory / name


def ensure_cached_file(name, write):
    """Return the path of a generated input. If it is not cached, call `write(path)` first."""
    path = get_cache_path(name)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            write(temporary_path)
    return path


def load_synthetic_arrays(shape_name, array_count=4):
    """Return the first `array_count` of: users, items, ratings and timestamps.

    Synthetic data is only suitable for measuring speed and memory, not accuracy.
    """

    def write_arrays(path):
        np.savez(path, *generate_ratings(*SYNTHETIC_SHAPES[shape_name]))

    with np.load(ensure_cached_file(f"{shape_name}.npz", write_arrays)) as archive:
        return [archive[name] for name in archive.files[:array_count]]


def ensure_synthetic_csv(shape_name, text_ids=False):
    name = f"{shape_name}-text.csv" if text_ids else f"{shape_name}.csv"
    return ensure_cached_file(name, partial(_write_synthetic_csv, shape_name, text_ids))


def _write_synthetic_csv(shape_name, text_ids, path):
    users, items, ratings, timestamps = load_synthetic_arrays(shape_name)
    # Sorted by time, like a real log. In a file sorted by user, the loader could skip its sort.
    table = pa.table(
        {"userId": users, "movieId": items, "rating": ratings, "timestamp": timestamps.astype(int)}
    ).sort_by("timestamp")
    if text_ids:
        for index, prefix in enumerate(("customer-", "SKU")):
            ids = pc.binary_join_element_wise(prefix, table[index].cast(pa.string()), "")
            table = table.set_column(index, table.column_names[index], ids)
    with path.open("wb") as stream:
        stream.write(",".join(table.column_names).encode() + b"\n")
        csv.write_csv(table, stream, csv.WriteOptions(include_header=False, quoting_style="none"))
