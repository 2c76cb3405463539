"""Training on either engine, with caching, fine-tuning and restarts after divergence."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding import exact_engine, gensim_engine
from prefs_recs.embedding.network import (
    DivergenceError,
    EpochCallback,
    NetworkWeights,
    TrainingConfig,
)
from prefs_recs.embedding.warm_start import (
    FineTuningSchedule,
    create_annealing_config,
    split_around_holdout,
)
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import logger
from prefs_recs.runtime.progress import name_phase

ENGINES = {"gensim": gensim_engine.train, "exact": exact_engine.train}
MAX_RESTARTS = 4
MIN_FINE_TUNING_FRACTION = 1 / 2000  # a smaller holdout is not worth another run over the data

BYTES_PER_EMBEDDING_ELEMENT = 20
BYTES_PER_LOGIT = 8
BYTES_PER_INTERACTION = 30


class EmbeddingCache:
    """Shares trained networks between models. `seconds_saved` sums the training time of hits."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[NetworkWeights, float]] = {}
        self.seconds_saved = 0.0

    def get_or_train(self, key: Hashable, train: Callable[[], NetworkWeights]) -> NetworkWeights:
        if key in self._entries:
            network, training_seconds = self._entries[key]
            self.seconds_saved += training_seconds
            return network
        start_time = time.perf_counter()
        network = train()
        self._entries[key] = (network, time.perf_counter() - start_time)
        return network


@dataclass(frozen=True)
class EmbeddingTrainer:
    """Trains user embeddings on the items' profiles, or item embeddings on the users' profiles.

    Attributes:
        side: The entities to embed, "user" or "item".
        restart_on_divergence: Whether a diverged run restarts at half the learning rate. It is
            false if the user set `learning_rate`.
        feature_weights: Shape (items, feature terms), appended to the items' profiles.
    """

    side: str
    config: TrainingConfig
    device: Device
    restart_on_divergence: bool
    feature_weights: sparse.csr_array | None = field(default=None, compare=False)

    def build_profiles(self, data: Interactions) -> sparse.csr_array:
        """Return the training matrix, shape (profiles, entities + feature terms)."""
        profiles = data.weights.T.tocsr() if self.side == "user" else data.weights
        if self.feature_weights is None:
            return profiles
        return sparse.hstack([profiles, self.feature_weights], format="csr")

    def train(self, data: Interactions, cache: EmbeddingCache | None = None) -> NetworkWeights:
        """Train a network from random weights, or return it from `cache`."""
        return self._train_cached(data, None, cache)

    def train_until_stopped(self, data: Interactions, on_epoch: EpochCallback) -> NetworkWeights:
        """Train from random weights. The result depends on `on_epoch`, so it is never cached."""
        return self._train_with_restarts(self.build_profiles(data), None, on_epoch)

    def anneal_network(
        self, network: NetworkWeights, best_epoch: int, data: Interactions
    ) -> NetworkWeights:
        """Continue from the best epoch of a stopped run, until the learning rate is 0."""
        original_config = replace(self.config, learning_rate=network.learning_rate)
        trainer = replace(self, config=create_annealing_config(original_config, best_epoch))
        with name_phase("Annealing"):
            annealed = trainer._train_with_restarts(self.build_profiles(data), network)
        return annealed._replace(losses=network.losses, learning_rate=network.learning_rate)

    def train_without_holdout(
        self, train: Interactions, data: Interactions, cache: EmbeddingCache | None
    ) -> NetworkWeights:
        """Run the epochs that precede `fine_tune` on `train`, which is `data` minus a holdout."""
        holdout_fraction = _compute_holdout_fraction(train, data)
        if holdout_fraction < MIN_FINE_TUNING_FRACTION:
            return self.train(train, cache)
        config, _ = split_around_holdout(self.config, holdout_fraction)
        return replace(self, config=config).train(train, cache)

    def fine_tune(
        self,
        network: NetworkWeights,
        train: Interactions,
        data: Interactions,
        cache: EmbeddingCache | None,
    ) -> NetworkWeights:
        """Run the remaining epochs on all of `data`, after `train_without_holdout`."""
        holdout_fraction = _compute_holdout_fraction(train, data)
        if holdout_fraction < MIN_FINE_TUNING_FRACTION:
            return network
        original_config = replace(self.config, learning_rate=network.learning_rate)
        _, config = split_around_holdout(original_config, holdout_fraction)
        with name_phase("Fine-tuning"):
            fine_tuned = replace(self, config=config)._train_cached(data, network, cache)
        return fine_tuned._replace(
            losses=network.losses + fine_tuned.losses, learning_rate=network.learning_rate
        )

    def warm_start(
        self,
        initial_weights: NetworkWeights,
        profiles: sparse.csr_array,
        schedule: FineTuningSchedule,
        seed_offset: int,
    ) -> NetworkWeights:
        """Continue training from `initial_weights`, after an incremental update of the data."""
        trainer = replace(self, config=schedule.apply_to(self.config, seed_offset))
        return trainer._train_with_restarts(profiles, initial_weights)

    def estimate_memory(self, data: Interactions) -> float:
        """Return the approximate peak memory of training, in bytes."""
        entity_count = data.n_users if self.side == "user" else data.n_items
        profile_count = data.n_items if self.side == "user" else data.n_users
        batch_size = min(self.config.batch_size, profile_count)
        softmax_width = min(self.config.negatives or entity_count, entity_count)
        return (
            BYTES_PER_EMBEDDING_ELEMENT * self.config.dim * (entity_count + profile_count)
            + BYTES_PER_LOGIT * batch_size * softmax_width
            + BYTES_PER_INTERACTION * len(data)
        )

    def _train_cached(
        self,
        data: Interactions,
        initial_weights: NetworkWeights | None,
        cache: EmbeddingCache | None,
    ) -> NetworkWeights:
        def train() -> NetworkWeights:
            return self._train_with_restarts(self.build_profiles(data), initial_weights)

        if cache is None:
            return train()
        return cache.get_or_train((data.compute_fingerprint(), data.weighting, self), train)

    def _train_with_restarts(
        self,
        profiles: sparse.csr_array,
        initial_weights: NetworkWeights | None,
        on_epoch: EpochCallback | None = None,
    ) -> NetworkWeights:
        if np.diff(profiles.indptr).max() < 2:
            cause = "no item has two users" if self.side == "user" else "no user has two items"
            logger.warning("There are no training examples: %s with positive ratings.", cause)
        config, train = self.config, ENGINES[self.config.engine]
        remaining_restarts = MAX_RESTARTS if self.restart_on_divergence else 0
        while True:
            try:
                network = train(profiles, config, self.device, initial_weights, on_epoch)
                return network._replace(learning_rate=config.learning_rate)
            except DivergenceError:
                if not remaining_restarts:
                    raise
            remaining_restarts -= 1
            config = replace(config, learning_rate=config.learning_rate / 2)
            logger.info("Training diverged. Restarting at learning_rate=%g.", config.learning_rate)


def _compute_holdout_fraction(train: Interactions, data: Interactions) -> float:
    """Return the mean fraction of a user's pairs that `train` lacks. Metrics average over users."""
    train_counts, counts = np.diff(train.matrix.indptr), np.diff(data.matrix.indptr)
    return float(np.mean((counts - train_counts) / counts.clip(1)))
