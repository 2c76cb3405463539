"""How often each item is listed. A large model is sampled, so that the time is bounded."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from prefs_recs.inference.query import Query
from prefs_recs.inference.recommend import generate_recommendations
from prefs_recs.inference.result_batch import ResultBatch
from prefs_recs.inference.scorer import Scorer
from prefs_recs.inference.together import find_together

# The lists of at most MAX_COUNTED_SCORES / items users are counted, within these bounds.
MAX_COUNTED_SCORES = 100_000_000
MIN_COUNTED_USERS, MAX_COUNTED_USERS = 1000, 10_000
MAX_COUNTED_ITEMS = 300


@dataclass
class Exposure:
    """Counts over `list_count` lists.

    Attributes:
        item_counts: The number of lists that contain each item, by id.
        fallback_count: The number of list entries that are a fallback.
        full_list_count: The number of lists that have the requested length.
    """

    list_count: int
    item_counts: Counter[str]
    fallback_count: int = 0
    full_list_count: int = 0

    @classmethod
    def from_batches(cls, batches: Iterable[ResultBatch], list_count: int, n: int) -> Self:
        exposure = cls(list_count, Counter())
        for frame in map(ResultBatch.to_frame, batches):
            exposure.item_counts.update(frame["item"].tolist())
            exposure.fallback_count += int(np.sum(frame.get("fallback", 0)))
            exposure.full_list_count += int((frame["rank"] == n).sum())
        return exposure


def measure_user_exposure(scorer: Scorer, query: Query, rng: np.random.Generator) -> Exposure:
    """Count the items in the recommendations of all users, or of a random sample."""
    limit = np.clip(MAX_COUNTED_SCORES // len(scorer.items), MIN_COUNTED_USERS, MAX_COUNTED_USERS)
    user_ids = _sample_ids(scorer.data.users.ids, limit, rng)
    batches = generate_recommendations(scorer, replace(query, users=user_ids))
    return Exposure.from_batches(batches, len(user_ids), query.n)


def measure_item_exposure(scorer: Scorer, query: Query, rng: np.random.Generator) -> Exposure:
    """Count the items in the `together` lists of all training items, or of a random sample."""
    item_ids = _sample_ids(scorer.data.items.ids, MAX_COUNTED_ITEMS, rng)
    batches = (find_together(scorer, item_id, query) for item_id in item_ids)
    return Exposure.from_batches(batches, len(item_ids), query.n)


def _sample_ids(ids: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    return ids[np.sort(rng.choice(len(ids), min(len(ids), limit), replace=False))]
