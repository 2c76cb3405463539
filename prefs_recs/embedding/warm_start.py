"""Warm starts: initial weights and a shortened schedule for training after a data update."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.network import (
    EPSILON,
    NetworkWeights,
    TrainingConfig,
    normalise_context_weights,
)

MIN_EPOCH_FRACTION = 0.03
EPOCHS_PER_NEW_EVENT_FRACTION = 2
# Fractions of the original learning rate, by engine. On the exact engine, a lower rate leaves new
# entities undertrained over weeks of updates.
MIN_RATE_FRACTIONS = {"gensim": 0.2, "exact": 0.7}
ANNEALING_RATE_FRACTIONS = {"gensim": 0.2, "exact": 0.4}
# Annealing takes as many epochs as the best epoch did, and half as many beyond this number.
MAX_FULL_ANNEALING_EPOCHS = 10
EPOCHS_PER_HOLDOUT_FRACTION = 20
FINE_TUNING_RANGE = (0.1, 0.6)  # the fraction of the epochs that follows calibration
EXTRA_FINE_TUNING_RATE = 0.15
MIN_GROWTH_RATIO = 1.5
MIN_FOLD_IN_USERS = 20
NEW_EMBEDDING_NORM_RATIO = 0.7  # relative to the median distance from the mean embedding


class FineTuningSchedule(NamedTuple):
    """The epochs and the learning rate of a fine-tuning run, as fractions of the original run's."""

    epoch_fraction: float
    learning_rate_fraction: float

    @classmethod
    def from_update(
        cls, data: Interactions, previous_data: Interactions, min_rate_fraction: float = 1
    ) -> Self:
        """Return a schedule that grows with the fraction of the events in `data` that are new."""
        previous_fraction = len(previous_data.get_events().users) / len(data.get_events().users)
        new_fraction = max(0, 1 - previous_fraction)
        return cls(
            epoch_fraction=min(
                1, MIN_EPOCH_FRACTION + EPOCHS_PER_NEW_EVENT_FRACTION * new_fraction
            ),
            learning_rate_fraction=min(1, min_rate_fraction + new_fraction),
        )

    def scale_epochs(self, epochs: int) -> int:
        return max(1, round(self.epoch_fraction * epochs))

    def apply_to(self, config: TrainingConfig, seed_offset: int) -> TrainingConfig:
        """Return the fine-tuning config. `seed_offset` gives it a different random stream."""
        return replace(
            config,
            epochs=self.scale_epochs(config.epochs),
            learning_rate=self.learning_rate_fraction * config.learning_rate,
            seed=(config.seed + seed_offset) % 2**31,
        )


def split_around_holdout(
    config: TrainingConfig, holdout_fraction: float
) -> tuple[TrainingConfig, TrainingConfig]:
    """Divide the epochs between a run without the holdout and a fine-tuning run on all data.

    The larger the holdout, the more of the training has to include it.
    """
    fraction = float(np.clip(EPOCHS_PER_HOLDOUT_FRACTION * holdout_fraction, *FINE_TUNING_RANGE))
    schedule = FineTuningSchedule(fraction, fraction + EXTRA_FINE_TUNING_RATE)
    fine_tuning = schedule.apply_to(config, seed_offset=1)
    return replace(config, epochs=max(1, config.epochs - fine_tuning.epochs)), fine_tuning


def create_annealing_config(config: TrainingConfig, best_epoch: int) -> TrainingConfig:
    """Return the config of the run that follows early stopping.

    The stopped run has not decayed its learning rate, and has not seen the holdout.
    """
    epochs = min(best_epoch, (best_epoch + MAX_FULL_ANNEALING_EPOCHS) // 2)
    schedule = FineTuningSchedule(1, ANNEALING_RATE_FRACTIONS[config.engine])
    return schedule.apply_to(replace(config, epochs=epochs), seed_offset=2)


def extend_network(
    network: NetworkWeights, profiles: sparse.csr_array, previous_term_indices: np.ndarray
) -> NetworkWeights:
    """Add initial embeddings for new entities and new feature terms.

    Args:
        profiles: The updated profiles, without feature columns.
        previous_term_indices: Each current feature term's index in `network`, or -1 if it is new.
    """
    entity_inputs, term_inputs = np.split(network.inputs, [len(network.outputs)])
    # Index -1 selects the appended row, so a new term starts at the mean entity embedding.
    term_inputs = np.vstack([term_inputs, entity_inputs.mean(axis=0)])[previous_term_indices]
    return network._replace(
        inputs=np.vstack([extend_embeddings(entity_inputs, profiles), term_inputs]),
        outputs=extend_embeddings(network.outputs, profiles),
    )


def select_fold_in_users(data: Interactions, previous_data: Interactions) -> np.ndarray:
    """Return the users who are new, or whose profiles grew by more than `MIN_GROWTH_RATIO`.

    Each fold-in scores all items, so the number of users is capped to bound the cost.
    """
    previous_counts = np.zeros(data.n_users)
    previous_counts[: previous_data.n_users] = np.diff(previous_data.matrix.indptr)
    user_indices = np.flatnonzero(np.diff(data.matrix.indptr) > MIN_GROWTH_RATIO * previous_counts)
    return user_indices[: max(MIN_FOLD_IN_USERS, len(data) // data.n_items)]


def extend_embeddings(embeddings: np.ndarray, profiles: sparse.csr_array) -> np.ndarray:
    """Return a copy of `embeddings` with one row for each column of `profiles`.

    A new entity is offset from the mean towards the known entities that share its profiles.
    """
    known_count = len(embeddings)
    if known_count == profiles.shape[1]:
        return embeddings.copy()
    mean = embeddings.mean(axis=0)
    centred = embeddings - mean
    contexts = normalise_context_weights(profiles[:, :known_count], np.ones(1, np.float32))
    directions = profiles[:, known_count:].T @ (contexts @ centred)
    norms = np.linalg.norm(directions, axis=1, keepdims=True) + np.float32(EPSILON)
    target_norm = np.float32(NEW_EMBEDDING_NORM_RATIO * np.median(np.linalg.norm(centred, axis=1)))
    return np.vstack([embeddings, mean + target_norm * directions / norms])
