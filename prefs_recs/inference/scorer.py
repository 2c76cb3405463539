"""The view of a fitted model that inference and evaluation use."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from prefs_recs.data.events import Events
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.cold_start import ColdStartScorer
from prefs_recs.inference.history import HistoryStage, compute_repurchase_fraction
from prefs_recs.inference.order_index import OrderIndex
from prefs_recs.inference.trend import Trend
from prefs_recs.retrieval.knn import CosineIndex
from prefs_recs.retrieval.tiled_topk import TiledTopK
from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError

type Side = Literal["user", "item"]

COMMON_REPURCHASE_FRACTION = 0.1  # of the target events


class Terms(NamedTuple):
    """The additive terms of one score, each attributed to one user or one item.

    Attributes:
        kind: "user" or "item": what `indices` refers to.
        indices: The index of the user or item that contributes each term.
        values: The terms, which sum to the score.
    """

    kind: Side
    indices: np.ndarray
    values: np.ndarray


class FactorModel(Protocol):
    """A model whose scores are the product of user factors and item factors."""

    user_factors: np.ndarray

    @property
    def tiled_top_k(self) -> TiledTopK: ...
    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray: ...


class ScoringModel(Protocol):
    """The part of `Recommender` that inference calls. `ModelInterface` documents each member."""

    collaborative: ClassVar[bool]
    sums_evidence: ClassVar[bool]

    @property
    def spec(self) -> str: ...
    @property
    def data(self) -> Interactions: ...
    @property
    def resolved(self) -> dict[str, Any]: ...
    def supports(self, method: str) -> bool: ...
    def score(self, users: np.ndarray) -> Array: ...
    def score_profiles(self, ratings: sparse.csr_array) -> Array: ...
    def score_session(self, user: int | None, items: np.ndarray) -> Array: ...
    def score_sequences(self, events: Events, row_count: int) -> Array: ...
    def get_factor_model(self) -> FactorModel | None: ...
    def predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray: ...
    def vectors(self, side: str) -> Array: ...
    def learning_curve(self) -> dict[str, list[float]]: ...
    def score_terms(
        self, user: int | None, ratings: sparse.csr_array, items: np.ndarray
    ) -> list[Terms] | None: ...


class InferenceCache:
    """State that requests to one fitted model share. A pickled or copied cache starts empty."""

    def __init__(self) -> None:
        self.indexes: dict[Side, CosineIndex] = {}
        self.repurchase_fraction: float | None = None
        self.order_index: OrderIndex | None = None
        self.scoring_lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return InferenceCache, ()


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """A fitted model with its trend, its history stage and its cold-start scorer.

    Attributes:
        is_thread_safe: Whether the model may score on several threads at once.
        skip_score_validation: Whether the model is known to return new, finite float32 arrays.
        is_trend_requested: Whether the user asked for the trend, rather than got it by default.
    """

    model: ScoringModel
    device: Device
    cache: InferenceCache
    is_thread_safe: bool
    skip_score_validation: bool
    trend: Trend | None = None
    is_trend_requested: bool = False
    cold_start: ColdStartScorer | None = None
    history: HistoryStage | None = None

    @property
    def data(self) -> Interactions:
        return self.model.data

    @property
    def items(self) -> IdMap:
        """The items that can be recommended: the training items, then any cold-start items."""
        return self.data.candidate_items if self.cold_start else self.data.items

    @property
    def max_cold_start_exposure(self) -> float | None:
        """The largest fraction of the slots in top-10 lists that cold-start items may fill.

        It is None without such items, and for a model file that does not store the limit.
        """
        limit = self.model.resolved["features"].get("max_exposure") if self.cold_start else None
        return None if limit is None else min(limit, 1 - self.data.n_items / len(self.items))

    @property
    def popularity(self) -> np.ndarray:
        """The fallback score of each of `items`."""
        if self.trend:
            return self._pad_with_zeros(self.trend.recent_popularity)
        return self._pad_with_zeros(self.data.item_popularity)

    @property
    def zero_evidence_scores(self) -> np.ndarray:
        """The final score of each of `items` where a `sums_evidence` model scores it 0."""
        return self._pad_with_zeros(self.trend.baseline if self.trend else np.empty(0, np.float32))

    @property
    def repurchases_are_common(self) -> bool:
        """Whether the training data shows that users have target events with an item again."""
        if self.cache.repurchase_fraction is None:
            self.cache.repurchase_fraction = compute_repurchase_fraction(self.data)
        return self.cache.repurchase_fraction >= COMMON_REPURCHASE_FRACTION

    @property
    def fallback_user_mask(self) -> np.ndarray:
        """For each training user, whether the model cannot personalise their recommendations."""
        if self.model.collaborative:
            return self.data.is_isolated
        return np.zeros(self.data.n_users, dtype=bool)

    @property
    def factor_model(self) -> FactorModel | None:
        """The model's factors. A plugin may override `score`, so only built-in models have any."""
        return self.model.get_factor_model() if self.skip_score_validation else None

    @property
    def ranking_device(self) -> Device:
        """The device that holds the final scores. Only factor models score on a GPU."""
        return self.device if self.factor_model and not self.cold_start else self.device.host

    def can_represent_item(self, index: int) -> bool:
        """Whether `index` is a training item, or a cold-start item with content neighbours."""
        if self.cold_start and index >= self.data.n_items:
            return bool(self.cold_start.has_neighbours[index - self.data.n_items])
        return index >= 0

    def score_users(self, users: np.ndarray) -> Array:
        """Return the model's own scores for user indices, as a writable float32 array."""
        return self._call_model(lambda: self.model.score(users), len(users))

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        """Return the model's own scores for rows of ratings, as a writable float32 array."""
        return self._call_model(lambda: self.model.score_profiles(ratings), ratings.shape[0])

    def score_sequence(self, user: int | None, items: np.ndarray) -> Array:
        """Return a sequential model's own scores for the item that follows `items`."""
        return self._call_model(lambda: self.model.score_session(user, items), 1)

    def score_sequences(self, events: Events, row_count: int) -> Array:
        """Return a sequential model's own scores for the item that follows each row's events."""
        return self._call_model(lambda: self.model.score_sequences(events, row_count), row_count)

    def get_index(self, side: Side) -> CosineIndex:
        """Return the nearest-neighbour index of the users or the items, built on first use."""
        if side not in self.cache.indexes:
            vectors = self.model.vectors(side)
            if side == "item" and self.cold_start:
                vectors = self.cold_start.append_vectors(vectors)
            self.cache.indexes[side] = CosineIndex(vectors, self.device)
        return self.cache.indexes[side]

    def _call_model(self, score: Callable[[], Array], row_count: int) -> Array:
        if self.skip_score_validation:
            return score()
        with nullcontext() if self.is_thread_safe else self.cache.scoring_lock:
            scores = score()
            scores = scores.toarray() if sparse.issparse(scores) else scores
            # A plugin may return a view of its own state, and later stages write to the scores.
            scores = np.array(to_host(scores), dtype=np.float32, order="C")
        expected_shape = (row_count, self.data.n_items)
        if scores.shape != expected_shape:
            raise PrefsError(
                f"The model {self.model.spec} returned scores of shape {scores.shape}, "
                f"but the expected shape is {expected_shape} (users, items)."
            )
        if np.isnan(scores).any():
            raise PrefsError(f"The model {self.model.spec} returned a NaN score.")
        return scores

    def _pad_with_zeros(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, np.zeros(len(self.items) - len(values), np.float32))
