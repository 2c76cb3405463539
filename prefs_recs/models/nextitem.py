"""A sequential CBOW model that predicts the next item."""

from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from prefs_recs.calibration.early_stopping import Weights
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator
from prefs_recs.data.events import Events
from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.exact_engine import train_on_dataset
from prefs_recs.embedding.network import NetworkWeights, TrainingConfig
from prefs_recs.embedding.sequences import NextBasketDataset, Sequences
from prefs_recs.embedding.spectral import compute_spectral_embedding
from prefs_recs.embedding.warm_start import (
    FineTuningSchedule,
    create_annealing_config,
    extend_embeddings,
)
from prefs_recs.models.base import Recommender
from prefs_recs.models.common.factors import FactorMixin, Factors
from prefs_recs.models.epochs import EarlyStoppingParams
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.validation import (
    validate_boolean,
    validate_fraction,
    validate_non_negative,
    validate_non_negative_int,
    validate_positive,
    validate_positive_int,
)

# Defaults by the number of events per item. All constants were tuned on validation splits.
SPARSE_REGIME = {"dim": 128, "dropout": 0.3, "hidden_dropout": 0.6, "negatives": 2048, "tied": True}
DENSE_REGIME = {"dim": 128, "dropout": 0.1, "hidden_dropout": 0.1, "negatives": 512, "tied": False}
LARGE_DIM_REGIME = DENSE_REGIME | {"dim": 256, "hidden_dropout": 0.3, "learning_rate": 0.007}
# Sparse data with short sequences. Weight decay then applies only to L.
SESSION_REGIME = SPARSE_REGIME | {
    "hidden_dropout": 0.2,
    "learning_rate": 0.012,
    "weight_decay": 1.0,
}
MAX_SESSION_EPOCHS = 10
MAX_SESSION_EVENTS_PER_USER = 6
LOGIT_SCALE_PER_LOG_ITEM, MIN_LOGIT_SCALE = 1.1, 6
MIN_DENSE_EVENTS_PER_ITEM = 100
MAX_LARGE_DIM_EVENTS = 5_000_000
MIN_TOTAL_DECAY = 270  # weight_decay × the number of steps
INITIAL_NOISE_STD = 1e-4

# An update trains on the new time steps, the most recent ones, and a random sample of the rest.
RECENT_STEP_FRACTION = 0.1
MIN_REPLAY_FRACTION = 0.3

PEAK_BYTES_PER_WEIGHT = 12
PEAK_BYTES_PER_LOGIT = 8
PEAK_BYTES_PER_INTERACTION = 120


@model_params
class NextItem(FactorMixin, EarlyStoppingParams, Recommender, built_in=True):
    """A CBOW network that predicts a user's next item from the preceding ones.

    h = Σ E[the item k steps back] / k, with the weights scaled to unit length, + L[the last item],
    and score(j) = h · O[j] + ½ log count(j). A hyperparameter that is None is derived from the
    data.
    """

    dim: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The embedding dimension."
    )
    epochs: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of passes over the data."
    )
    window: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of events in a context."
    )
    dropout: float | None = define_param(
        default=None,
        validator=validate_fraction,
        doc="The dropout rate of the context's events, except the last.",
    )
    hidden_dropout: float | None = define_param(
        default=None, validator=validate_fraction, doc="The dropout rate of the hidden layer h."
    )
    negatives: int | None = define_param(
        default=None,
        validator=validate_non_negative_int,
        doc="The number of negative samples for each example. 0 selects the full softmax.",
    )
    learning_rate: float | None = define_param(
        default=None,
        validator=validate_positive,
        doc="The initial learning rate, which decays linearly to 0.",
    )
    weight_decay: float | None = define_param(
        default=None, validator=validate_non_negative, doc="The weight decay of all embeddings."
    )
    batch_size: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of examples in each step."
    )
    tied: bool | None = define_param(
        default=None, validator=validate_boolean, doc="Whether E and O are the same matrix."
    )
    logit_scale: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="If positive, E and O are normalised, so that E[i] · O[j] is their cosine times this "
        "value. 0 leaves them unconstrained.",
    )

    name = "nextitem"
    collaborative = True
    fixed_trend_params: ClassVar[dict[str, Any]] = {"link": "log"}
    memory_advice = "Use a lower value for dim or batch_size."

    def learn(self, data: Interactions) -> None:
        if data.times is None:
            cause = data.schema.time.ambiguity_message or (
                "the data has no times. Use --time-col or --format sequences."
            )
            raise PrefsError(f"nextitem needs the order of each user's events, but {cause}")
        sequences = Sequences.from_interactions(data)
        dataset = self._create_dataset(sequences)
        config, device = self._create_config(), self.get_compute_device()
        stopping = self._create_early_stopping(self._create_validation_scorer)
        train = stopping.holdout.train if stopping else data
        train_dataset = (
            self._create_dataset(Sequences.from_interactions(train)) if stopping else dataset
        )
        initial_network = _initialise_network(train, config) if config.logit_scale else None
        on_epoch = stopping.record_epoch if stopping else None
        network = train_on_dataset(train_dataset, config, device, initial_network, on_epoch)
        self.losses = np.array(network.losses)
        if stopping:
            network = NetworkWeights(**self._finish_early_stopping(stopping))
            config = create_annealing_config(config, stopping.best_epoch)
            with name_phase("Annealing"):
                network = train_on_dataset(dataset, config, device, network)
        self._set_network(network, sequences)

    def learn_more(self, data: Interactions, before: Interactions) -> None:
        sequences = Sequences.from_interactions(data)
        schedule = FineTuningSchedule.from_update(data, before)
        config = schedule.apply_to(self._create_config(), len(data))
        config = replace(config, epochs=max(2, config.epochs))

        is_selected = sequences.mark_new_steps(Sequences.from_interactions(before))
        replay_fraction = max(MIN_REPLAY_FRACTION, schedule.epoch_fraction)
        is_selected |= np.random.default_rng(config.seed).random(len(is_selected)) < replay_fraction
        if data.has_global_time_order:
            is_selected |= sequences.times >= np.quantile(sequences.times, 1 - RECENT_STEP_FRACTION)
        dataset = self._create_dataset(sequences)
        dataset.example_indices = dataset.example_indices[is_selected[dataset.example_indices]]

        baskets = sequences.build_baskets()
        inputs = [extend_embeddings(matrix, baskets) for matrix in np.split(self.inputs, 2)]  # E, L
        outputs = extend_embeddings(self.factors.item_columns[:-1].T, baskets)
        initial_network = NetworkWeights(np.vstack(inputs), outputs, dataset.biases)
        network = train_on_dataset(dataset, config, self.get_compute_device(), initial_network)
        self._set_network(network, sequences)

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        """A profile has no order, so its items form one basket."""
        liked = (ratings > 0).tocoo()
        return self._score_events(liked.row, liked.col, np.zeros(liked.nnz), ratings.shape[0])

    def score_session(self, user: int | None, items: np.ndarray) -> Array:
        history_items, history_times = np.empty(0, items.dtype), np.empty(0, np.int64)
        if user is not None:
            history = self.data.get_user_events(user)
            assert history.times is not None
            is_liked = history.values > 0
            history_items, history_times = history.items[is_liked], history.times[is_liked]
        session_times = history_times.max(initial=0) + 1 + np.arange(len(items))
        items, times = np.append(history_items, items), np.append(history_times, session_times)
        return self._score_events(np.zeros(len(items), dtype=int), items, times, row_count=1)

    def score_sequences(self, events: Events, row_count: int) -> Array:
        assert events.times is not None
        is_liked = events.values * self.data.schema.get_event_weights(events) > 0
        return self._score_events(
            events.users[is_liked], events.items[is_liked], events.times[is_liked], row_count
        )

    def vectors(self, side: str) -> Array:
        vectors = super().vectors(side)[:, :-1]  # the last factor is the item bias
        return vectors - vectors.mean(axis=0)

    def state(self) -> dict[str, Array]:
        return super().state() | {"inputs": self.inputs, "losses": self.losses}

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self.inputs, self.losses = state["inputs"], state["losses"]

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        event_count = step_count = len(data.get_events().users)
        if data.times is not None:
            step_count = max(1, len(Sequences.from_interactions(data).times))
        min_dense_count = MIN_DENSE_EVENTS_PER_ITEM * data.n_items
        if step_count >= min_dense_count and event_count < MAX_LARGE_DIM_EVENTS:
            regime, event_budget = LARGE_DIM_REGIME, 1.2e7
        else:
            regime = DENSE_REGIME if event_count >= min_dense_count else SPARSE_REGIME
            event_budget = 6e6
        epochs = round(np.clip(event_budget / event_count, 3, 25))
        batch_size = int(np.clip(event_count // 50, 32, 2048))
        # Large baskets mean few optimiser steps, so each step needs more decay.
        weight_decay = np.clip(MIN_TOTAL_DECAY * batch_size / (epochs * step_count), 0.1, 2)
        settings = {
            "epochs": epochs,
            "window": round(50 * min(3, event_count / step_count)),
            "learning_rate": 0.01,
            "weight_decay": float(weight_decay),
            "batch_size": batch_size,
            "logit_scale": 0.0,
        } | regime
        is_short = (
            data.schema.has_sessions or event_count < MAX_SESSION_EVENTS_PER_USER * data.n_users
        )
        is_session_regime = is_short and regime is SPARSE_REGIME
        if self.logit_scale or (self.logit_scale is None and is_session_regime):
            logit_scale = max(MIN_LOGIT_SCALE, LOGIT_SCALE_PER_LOG_ITEM * np.log(data.n_items))
            settings |= SESSION_REGIME | {
                "epochs": min(epochs, MAX_SESSION_EPOCHS),
                "logit_scale": round(float(logit_scale), 1),
            }
        return settings

    def probe_settings(self) -> dict[str, Any]:
        # The proxy's shorter sequences must not select another regime.
        logit_scale = self._create_config().logit_scale
        return {"epochs": max(1, self._get_epoch_count() // 3), "logit_scale": logit_scale}

    def learning_curve(self) -> dict[str, list[float]]:
        return {"training loss": self.losses.tolist()} | super().learning_curve()

    def search_space(self) -> dict[str, Any]:
        return {
            "dim": Range(64, 256, log=True),
            "hidden_dropout": Range(0.0, 0.6),
            "learning_rate": Range(0.004, 0.03, log=True),
            "weight_decay": Range(0.02, 0.6, log=True),
            "tied": [False, True],
        }

    def memory_needed(self, data: Interactions) -> float:
        params = self.resolved
        # Each item has three embeddings and a copy of its output embedding among the factors.
        weight_count = params["dim"] * (data.n_users + 4 * data.n_items)
        logit_count = params["batch_size"] * (params["negatives"] or data.n_items)
        return (
            PEAK_BYTES_PER_WEIGHT * weight_count
            + PEAK_BYTES_PER_LOGIT * logit_count
            + PEAK_BYTES_PER_INTERACTION * len(data)
        )

    def _create_config(self) -> TrainingConfig:
        resolved = self.resolved
        names = resolved.keys() & {field.name for field in fields(TrainingConfig)}
        params = {name: resolved[name] for name in names}
        params["epochs"] = self._get_epoch_count()
        return TrainingConfig("exact", seed=self.seed, **params)

    def _create_dataset(self, sequences: Sequences) -> NextBasketDataset:
        config = self._create_config()
        create_dataset = partial(
            NextBasketDataset, sequences, config.window, config.dropout, self.get_compute_device()
        )
        # Without repeats, inference excludes seen items. With a logit_scale, they rank high without
        # training, because an item's cosine with itself is 1.
        dataset = create_dataset(self.data.has_timed_repeats and not config.logit_scale)
        if not len(dataset.example_indices):  # every event after a first time step is a repeat
            dataset = create_dataset(predicts_repeats=True)
        if not len(dataset.example_indices):
            raise PrefsError(
                "nextitem has no training examples: no user has events at two different times."
            )
        return dataset

    def _create_validation_scorer(
        self, holdout: ValidationEvaluator, weights: Weights
    ) -> ScoreRows:
        sequences = Sequences.from_interactions(holdout.train)
        contexts = sequences.build_latest_contexts(self.resolved["window"])[holdout.users]
        hidden = contexts @ weights["inputs"]
        return lambda rows: hidden[rows] @ weights["outputs"].T + weights["biases"]

    def _set_network(self, network: NetworkWeights, sequences: Sequences) -> None:
        self.inputs = network.inputs
        item_columns = np.vstack([network.outputs.T, network.biases])
        user_factors = self._encode_sequences(sequences)
        self.factors = Factors(user_factors, item_columns, self.get_compute_device())

    def _score_events(
        self, rows: np.ndarray, items: np.ndarray, times: np.ndarray, row_count: int
    ) -> Array:
        """Score the item that follows the events of each row."""
        sequences = Sequences.from_events(rows, items, times, (row_count, self.data.n_items))
        return self.factors.score(self._encode_sequences(sequences))

    def _encode_sequences(self, sequences: Sequences) -> np.ndarray:
        """Return each sequence's hidden layer, followed by the 1 that multiplies the item bias."""
        hidden = sequences.build_latest_contexts(self.resolved["window"]) @ self.inputs
        return np.column_stack([hidden, np.ones(len(hidden), np.float32)])


def _initialise_network(data: Interactions, config: TrainingConfig) -> NetworkWeights:
    """Return E and O from the spectral embedding of the items, and L as 0."""
    rng = np.random.default_rng(config.seed)
    # The noise fills the dimensions beyond the data's rank.
    outputs = INITIAL_NOISE_STD * rng.standard_normal((data.n_items, config.dim), np.float32)
    vectors, singular_values = compute_spectral_embedding(data.weights, config.dim, config.seed)
    outputs[:, : len(singular_values)] += vectors
    inputs = np.vstack([outputs, np.zeros_like(outputs)])
    return NetworkWeights(inputs, outputs, biases=np.zeros(data.n_items, np.float32))
