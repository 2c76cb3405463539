"""Synthetic ratings, for the bundled sample and for speed and memory benchmarks."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.runtime.arrays import make_slices

# Genre -> (title prefixes, title suffixes), each separated by "|".
_TITLE_WORDS = {
    "Space": (
        "Starship|Orbit of|Galactic|Signal from|Moons of",
        "Vega|Andara|Kepler|Tycho|Zenith|Orion|Halcyon|Nadir",
    ),
    "Mystery": (
        "Murder at|The Riddle of|A Clue in|Inspector of|Alibi at",
        "Foxhall|Greywater|Ashcombe|Larkmoor|Dunwich Lane|Pell Street|Thornby|Marlow Pier",
    ),
    "Romance": (
        "Love in|Letters from|A Kiss in|Summer in|Wedding in",
        "Lisbon|Verona|Kyoto|Havana|Bergen|Seville|Tangier|Quebec",
    ),
    "Western": (
        "Riders of|Showdown at|Sheriff of|Outlaws of|Dust over",
        "Red Mesa|Dry Gulch|Coyote Pass|Tin Creek|Fort Sorrow|Salt Flat|Mule Ridge|Bitter Wells",
    ),
    "Cooking": (
        "Baking with|A Feast of|Simply|Chefs and|The Art of",
        "Saffron|Lemons|Rye|Basil|Plums|Ginger|Olives|Cocoa",
    ),
    "Horror": (
        "Night of the|Curse of the|Beware the|Tomb of the|Whispering",
        "Scarecrow|Hollow Man|Pale Moth|Bog Witch|Grey Twins|Bone Choir|Cellar Door|Wax Bride",
    ),
}
_START_TIME = 1_600_000_000
_TIME_SPAN_SECONDS = 100_000_000
_BLOCK_ELEMENTS = 2**21


class SyntheticRatings(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray
    times: np.ndarray  # Unix seconds


def generate_ratings(
    n_users: int, n_items: int, n_ratings: int, *, n_clusters: int = 30, seed: int = 0
) -> SyntheticRatings:
    """Generate exactly `n_ratings` distinct pairs with ratings from 1 to 5, sorted by user.

    User activity and item popularity are log-normal. Item i belongs to cluster i mod `n_clusters`.
    Each user has two preferred clusters, whose items they choose more often and rate higher.
    """
    rng = np.random.default_rng(seed)
    profile_lengths = _sample_profile_lengths(n_users, n_items // 2, n_ratings, rng)
    log_popularity = rng.standard_normal(n_items).clip(max=2.4)
    # The popularity skew increases with the number of items.
    popularity = np.exp(log_popularity * np.log(n_items) ** 2 / 42).astype(np.float32)
    item_biases = 0.15 * log_popularity + 0.35 * rng.standard_normal(n_items)
    item_clusters = np.arange(n_items) % n_clusters
    columns = [np.empty(n_ratings, dtype=dtype) for dtype in ("i4", "i4", "f4", "f8")]
    offset = 0
    for block in make_slices(n_users, max(1, _BLOCK_ELEMENTS // n_items)):
        block_size = block.stop - block.start
        affinity = np.zeros((block_size, n_clusters), dtype=np.float32)
        for strength in (0.6, 1):
            affinity[np.arange(block_size), rng.integers(n_clusters, size=block_size)] = strength
        sampling_weights = popularity * np.exp(3 * affinity)[:, item_clusters]
        users, items = _sample_without_replacement(sampling_weights, profile_lengths[block], rng)
        user_biases = rng.normal(0, 0.3, block_size)
        user_affinity = affinity[users, item_clusters[items]]
        mean_ratings = 2.7 + 1.5 * user_affinity + item_biases[items] + user_biases[users]
        ratings = np.rint(mean_ratings + rng.normal(0, 0.6, len(users))).clip(1, 5)
        times = _START_TIME + rng.integers(_TIME_SPAN_SECONDS, size=len(users))
        block_columns = (users + block.start, items, ratings, times)
        for column, values in zip(columns, block_columns, strict=True):
            column[offset : offset + len(users)] = values
        offset += len(users)
    return SyntheticRatings(*columns)


def generate_sample_tables() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generate the rating table and the item table of the bundled sample."""
    titles_by_genre = [
        [
            f"{prefix} {suffix} ({genre})"
            for prefix, suffix in product(prefixes.split("|"), suffixes.split("|"))
        ]
        for genre, (prefixes, suffixes) in _TITLE_WORDS.items()
    ]
    # Interleave the genres, so that each item's genre is its cluster.
    titles = [title for row in zip(*titles_by_genre, strict=True) for title in row]
    users, items, ratings, times = generate_ratings(
        800, len(titles), 16_000, n_clusters=len(_TITLE_WORDS)
    )
    rating_table = pd.DataFrame(
        {"user": users + 1, "item": items + 1, "rating": ratings, "timestamp": times}
    )
    item_table = pd.DataFrame({"item": np.arange(len(titles)) + 1, "title": titles})
    return rating_table.astype(int), item_table


def _sample_profile_lengths(
    n_users: int, max_length: int, n_ratings: int, rng: np.random.Generator
) -> np.ndarray:
    """Distribute `n_ratings` over the users. Each gets at least a seventh of the mean."""
    activity = np.exp(1.1 * rng.standard_normal(n_users))
    lengths = np.full(n_users, max(1, n_ratings // n_users // 7))
    while unassigned_count := n_ratings - lengths.sum():
        activity[lengths >= max_length] = 0
        lengths += rng.multinomial(unassigned_count, activity / activity.sum())
        lengths = np.minimum(lengths, max_length)
    return lengths


def _sample_without_replacement(
    weights: np.ndarray, sample_counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample `sample_counts[row]` columns from each row of `weights`. Return (rows, columns)."""
    # Efraimidis-Spirakis sampling: select the smallest values of Exp(1) / weight.
    keys = rng.standard_exponential(weights.shape, np.float32)
    keys /= weights
    thresholds = np.sort(keys, axis=1)[np.arange(len(keys)), sample_counts - 1]
    rows, columns = np.divmod(np.flatnonzero(keys <= thresholds[:, None]), weights.shape[1])
    # Drop the surplus that ties at a threshold produce.
    is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < sample_counts[rows]
    return rows[is_kept], columns[is_kept]
