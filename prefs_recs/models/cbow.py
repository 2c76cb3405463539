"""The base class of prefs2vec and PRIN: the CBOW network's hyperparameters and its training."""

from collections.abc import Callable
from dataclasses import asdict, field, fields
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from prefs_recs.calibration.coordinate_search import ParamGrids, Params
from prefs_recs.calibration.early_stopping import Weights
from prefs_recs.calibration.feature_selection import FeatureSettings, FeatureUsage
from prefs_recs.calibration.holdout import ScoreRows, ValidationEvaluator, compute_holdout_size
from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.defaults import get_default_config
from prefs_recs.embedding.fold_in import FoldInSolver
from prefs_recs.embedding.log_partition import compute_log_partition
from prefs_recs.embedding.network import (
    NetworkWeights,
    TrainingConfig,
    compute_hidden_layer,
    drop_feature_columns,
    normalise_context_weights,
)
from prefs_recs.embedding.trainer import EmbeddingCache, EmbeddingTrainer
from prefs_recs.embedding.warm_start import (
    MIN_RATE_FRACTIONS,
    FineTuningSchedule,
    extend_network,
    select_fold_in_users,
)
from prefs_recs.models.base import Recommender
from prefs_recs.models.epochs import EarlyStoppingParams
from prefs_recs.models.hyperparameters import Range, define_param, model_params
from prefs_recs.retrieval.ivf import get_candidate_count
from prefs_recs.retrieval.knn import MAX_EXACT_SEARCH_SIZE
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.validation import (
    make_choice_validator,
    validate_boolean,
    validate_fraction,
    validate_non_negative,
    validate_non_negative_int,
    validate_positive,
    validate_positive_int,
)

FEATURE_WEIGHT = 5  # an item's feature terms together weigh as much as this many users
HOLDOUT_FRACTION = 0.025  # the network trains on these pairs only in its last epochs
MIN_COARSE_SAMPLE_SIZE = 1000

_TRAINING_PARAMS = [
    config_field.name
    for config_field in fields(TrainingConfig)
    if config_field.name not in ("seed", "hidden_dropout", "tied", "logit_scale", "n_feature_terms")
]
_ENGINE_SPECIFIC_PARAMS = {
    "noise_power": "gensim",
    "window": "gensim",
    "batch_size": "exact",
    "kept_weight": "exact",
}


@model_params
class CBOW(EarlyStoppingParams, Recommender):
    """A network that predicts each entity in a profile from the weighted mean of the others.

    On the user side, a profile is the set of users who rated one item. On the item side, it is the
    set of items that one user rated.
    """

    engine: str = define_param(
        default="gensim",
        validator=make_choice_validator("gensim", "exact"),
        doc="gensim trains with negative sampling, and exact trains with a softmax.",
    )
    dim: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The embedding dimension."
    )
    epochs: int | None = define_param(
        default=None, validator=validate_positive_int, doc="The number of passes over the data."
    )
    initialisation: str | None = define_param(
        default=None,
        validator=make_choice_validator("spectral", "random"),
        doc="The initial embeddings: a truncated SVD of the ratings (spectral), or random.",
    )
    dropout: float | None = define_param(
        default=None,
        validator=validate_fraction,
        doc="The fraction of a profile that is omitted from each context.",
    )
    window: int | None = define_param(
        default=None,
        validator=validate_positive_int,
        doc="The maximum context length before dropout. Only for engine=gensim.",
    )
    activity_power: float | None = define_param(
        default=None,
        validator=validate_fraction,
        doc="In a context, an entity's weight is divided by its number of ratings to this power.",
    )
    negatives: int | None = define_param(
        default=None,
        validator=validate_non_negative_int,
        doc="The number of negative samples: for each target with gensim, and for each profile "
        "with exact, where 0 selects the full softmax.",
    )
    learning_rate: float | None = define_param(
        default=None,
        validator=validate_positive,
        doc="The initial learning rate, which decays linearly to 0.",
    )
    input_speed: float | None = define_param(
        default=None,
        validator=validate_positive,
        doc="The input layer's learning rate, relative to the output layer's.",
    )
    weight_decay: float | None = define_param(
        default=None, validator=validate_non_negative, doc="The weight decay of both layers."
    )
    noise_power: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="Negatives are sampled in proportion to their total weight to this power. Only for "
        "engine=gensim.",
    )
    batch_size: int | None = define_param(
        default=None,
        validator=validate_positive_int,
        doc="The number of profiles in each step, which bounds the memory. Only for engine=exact.",
    )
    kept_weight: float | None = define_param(
        default=None,
        validator=validate_non_negative,
        doc="The relative target weight of the entities that are in the context. Only for "
        "engine=exact.",
    )
    size_power: float | None = define_param(
        default=None,
        validator=validate_fraction,
        doc="The hidden layer is multiplied by (profile weight / mean profile weight) to this "
        "power.",
    )
    temperature: float | None = define_param(
        default=None,
        validator=validate_positive,
        doc="The softmax temperature, which divides the hidden layer after training.",
    )
    biases: bool = define_param(
        default=True,
        validator=validate_boolean,
        doc="Whether each logit has a fixed bias for the activity of its entity.",
    )
    weighted_targets: bool = define_param(
        default=True,
        validator=validate_boolean,
        doc="Whether the loss weights each target by its rating. gensim always does.",
    )
    approximate: bool | None = define_param(
        default=None,
        validator=validate_boolean,
        doc="Whether to approximate the neighbour search and the log-partition function, whose "
        "exact costs are quadratic.",
    )

    _embedding_cache: EmbeddingCache | None = field(default=None, init=False)
    # Calibration needs a trained network, which `learn` then takes over.
    _calibration_network: NetworkWeights | None = field(default=None, init=False)

    collaborative = True
    memory_advice = "Use a lower value for dim or batch_size."

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.engine == "exact" and self.dropout == 0:
            raise PrefsError(
                "dropout must be above 0 with engine=exact, whose targets are the dropped entities."
            )
        if self.engine == "gensim" and self.negatives == 0:
            raise PrefsError("negatives=0, the full softmax, needs engine=exact.")
        if self.engine == "gensim" and not self.weighted_targets:
            raise PrefsError("weighted_targets=false needs engine=exact.")
        for name, engine in _ENGINE_SPECIFIC_PARAMS.items():
            if engine != self.engine and getattr(self, name) is not None:
                raise PrefsError(
                    f"{name} has no effect on {self.engine}. Use engine={engine}, or omit {name}."
                )

    @property
    def embedded_side(self) -> str:
        return "user"

    @property
    def feature_usage(self) -> FeatureUsage:  # type: ignore[override]
        return "training" if self.embedded_side == "user" else "cold_start"

    def use_cache(self, cache: EmbeddingCache) -> None:
        """Make `fit` share trained networks with other models through `cache`."""
        self._embedding_cache = cache

    def get_network_cache_key(self) -> tuple[Any, ...]:
        """Return a key that is equal for models that train the same network on the same data."""
        settings = self.settings()
        names = (*_TRAINING_PARAMS, "early_stopping_rounds")
        return (self.embedded_side, self.seed, *(settings.get(name) for name in names))

    def create_trainer(self) -> EmbeddingTrainer:
        """Return a trainer with the resolved hyperparameters."""
        feature_weights = self._get_feature_weights()
        resolved: Params = self.resolved | {"epochs": self._get_epoch_count()}
        config = TrainingConfig(
            seed=self.seed,
            n_feature_terms=0 if feature_weights is None else feature_weights.shape[1],
            **{name: resolved[name] for name in _TRAINING_PARAMS},
        )
        may_lower_rate = self.learning_rate is None
        device = self.get_compute_device()
        return EmbeddingTrainer(self.embedded_side, config, device, may_lower_rate, feature_weights)

    def derived_settings(self, data: Interactions) -> dict[str, Any]:
        config = get_default_config(self.engine, self.embedded_side, data, self.device == "cuda")
        entity_count = data.n_users if self.embedded_side == "user" else data.n_items
        return asdict(config) | {
            "temperature": 1.1 if self.engine == "gensim" else 1,
            "approximate": entity_count > MAX_EXACT_SEARCH_SIZE,
        }

    def learning_curve(self) -> dict[str, list[float]]:
        curves = {"training loss": self.losses.tolist()} if len(self.losses) else {}
        return curves | super().learning_curve()

    def probe_settings(self) -> dict[str, Any]:
        return {
            "epochs": max(1, self._get_epoch_count() // 3),
            "temperature": self.resolved["temperature"],
            "approximate": self.resolved["approximate"],
        }

    def search_space(self) -> dict[str, Any]:
        if self.engine == "gensim":
            return {
                "dim": Range(32, 256, log=True),
                "negatives": Range(3, 15),
                "weight_decay": Range(0.0, 2.0),
                "learning_rate": Range(0.02, 0.16, log=True),
            }
        return {
            "dim": Range(64, 256, log=True),
            "dropout": Range(0.3, 0.85),
            "learning_rate": Range(0.015, 0.06, log=True),
            "weight_decay": Range(0.05, 1.5, log=True),
            "size_power": Range(0.0, 0.3),
        }

    def memory_needed(self, data: Interactions) -> float:
        return self.create_trainer().estimate_memory(data)

    def _train_and_calibrate(
        self,
        data: Interactions,
        grids: ParamGrids,
        calibrate: Callable[[ValidationEvaluator, NetworkWeights], Params],
    ) -> Params:
        """Train the network, and return the hyperparameters that `calibrate` chooses for it.

        The network is trained on the data outside the holdout, and then fine-tuned on all data.
        The result includes the learning rate, which the trainer lowers if training diverges.

        Args:
            grids: The hyperparameters to choose. If it is empty, they need no holdout.
        """
        trainer, cache = self.create_trainer(), self._embedding_cache
        holdout_size = compute_holdout_size(data, HOLDOUT_FRACTION)
        holdout = self._create_holdout(data, holdout_size) if grids else None
        if stopping := self._create_early_stopping(self._create_validation_scorer, holdout):
            stopped = trainer.train_until_stopped(stopping.holdout.train, stopping.record_epoch)
            stopped = stopped._replace(**self._finish_early_stopping(stopping))
            anneal = partial(trainer.anneal_network, stopped, stopping.best_epoch)
            # Annealing changes the best temperature, so calibration needs an annealed network too.
            network = anneal(holdout.train if holdout else data)
        elif holdout:
            network = trainer.train_without_holdout(holdout.train, data, cache)
        else:
            network = trainer.train(data, cache)
        with name_phase("Choosing hyperparameters"):
            params = calibrate(holdout, network) if holdout else {}
        if holdout and stopping:
            network = anneal(data)
        elif holdout:
            network = trainer.fine_tune(network, holdout.train, data, cache)
        self._calibration_network = network
        return params | {"learning_rate": network.learning_rate}

    def _create_validation_scorer(
        self, holdout: ValidationEvaluator, weights: Weights
    ) -> ScoreRows:
        """Return a function that scores slices of `holdout.users` with a network's arrays."""
        raise NotImplementedError

    def _get_trained_network(self, data: Interactions) -> NetworkWeights:
        """Take over the network from calibration. An update that calls `learn` trains a new one."""
        network = self._calibration_network or self.create_trainer().train(data)
        self._calibration_network, self.losses = None, np.array(network.losses)
        return network

    def _warm_start_network(
        self, network: NetworkWeights, fold_in: FoldInSolver, previous_data: Interactions
    ) -> NetworkWeights:
        """Continue training after an update. `network` and `fold_in` belong to `previous_data`."""
        data, trainer = self.data, self.create_trainer()
        profiles = trainer.build_profiles(data)
        entity_profiles = drop_feature_columns(profiles, trainer.config.n_feature_terms)
        term_rows = self._find_previous_term_rows(network, previous_data)
        initial_network = extend_network(network, entity_profiles, term_rows)
        if self.embedded_side == "user" and len(users := select_fold_in_users(data, previous_data)):
            initial_network.outputs[users] = fold_in(
                data.weights[users][:, : previous_data.n_items]
            )
        min_rate_fraction = MIN_RATE_FRACTIONS[self.resolved["engine"]]
        schedule = FineTuningSchedule.from_update(data, previous_data, min_rate_fraction)
        return trainer.warm_start(initial_network, profiles, schedule, len(data))

    def _find_previous_term_rows(
        self, network: NetworkWeights, previous_data: Interactions
    ) -> np.ndarray:
        """Return each feature term's index among the terms that `network` embeds, or -1."""
        features = self.data.item_metadata.features
        if features is None or self._get_feature_weights() is None:
            return np.empty(0, dtype=int)
        previous_features = previous_data.item_metadata.features
        if previous_features is None or len(network.inputs) == len(network.outputs):
            return np.full(len(features.terms), -1)
        return previous_features.terms.get_indices(features.terms.ids)

    def _compute_item_softmax_terms(
        self, network: NetworkWeights, data: Interactions, params: Params, is_coarse: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each item's hidden layer and log-partition value, for a user-side network.

        Args:
            is_coarse: Whether to estimate the log-partition values from a small sample of users.
        """
        profiles = self.create_trainer().build_profiles(data)
        device = self.get_compute_device()
        hidden = compute_hidden_layer(network, profiles, params, device)
        sample_size = get_candidate_count(data.n_users) if params["approximate"] else None
        if is_coarse:
            sample_size = max(MIN_COARSE_SAMPLE_SIZE, get_candidate_count(data.n_users) // 4)
        user_profiles = drop_feature_columns(profiles, profiles.shape[1] - data.n_users)
        return hidden, compute_log_partition(network, hidden, user_profiles, device, sample_size)

    def _get_feature_weights(self) -> sparse.csr_array | None:
        """Return the items × terms weights with which feature terms join the items' profiles."""
        settings = FeatureSettings.from_resolved(self.resolved)
        if not (settings and settings.informative_columns and self.feature_usage == "training"):
            return None
        features = self.data.item_metadata.get_features(
            self.data.items, settings.informative_columns
        )
        return normalise_context_weights(features, np.full(1, FEATURE_WEIGHT, np.float32))
