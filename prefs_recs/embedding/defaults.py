"""Default training hyperparameters, as tables over named data regimes.

The values were chosen on validation splits. They depend only on the shape of the data:

- sparse, dense: `Interactions.density_factor` is 0 for an empty matrix, and 1 from 4% density.
- short profiles: `Interactions.short_profile_factor` rises from 1, at 10 or more interactions per
  user, to 2.5 at 4 or fewer.
- large: more than `LARGE_DATA_SIZE` interactions. "Size" always means the interaction count.
- wide: sparse data with enough entities to need a larger `dim`.
"""

import math
from typing import NamedTuple

from prefs_recs.data.interactions import Interactions
from prefs_recs.embedding.network import TrainingConfig

LARGE_DATA_SIZE = 500_000
DENSE_THRESHOLD = 0.5  # of density_factor, which is a density of 1%
WIDE_ENTITY_THRESHOLD = 5_000
MAX_WIDE_SIZE = 5_000_000  # above it, the larger dim is too slow


class ByDensity(NamedTuple):
    """A value that is interpolated between the sparse and the dense regime.

    The interpolation weight is `density_factor ** density_power`. The result is multiplied by
    `short_profile_factor ** short_profile_power`.
    """

    sparse: float
    dense: float
    density_power: float = 1
    short_profile_power: float = 0

    def resolve(self, data: Interactions) -> float:
        weight = data.density_factor**self.density_power
        value = (1 - weight) * self.sparse + weight * self.dense
        return value * data.short_profile_factor**self.short_profile_power


class ShortProfileFactor(NamedTuple):
    """A multiplier that is 1 except in the short-profile regime."""

    power: float

    def resolve(self, data: Interactions) -> float:
        return data.short_profile_factor**self.power


class BySize(NamedTuple):
    """A value that equals `value` at `at_size` interactions and falls as a power of the size."""

    value: float
    at_size: int
    power: float = 1
    minimum: float = 0
    maximum: float = math.inf

    def resolve(self, data: Interactions) -> float:
        value = self.value * (self.at_size / len(data)) ** self.power
        return float(min(max(value, self.minimum), self.maximum))


def is_wide(data: Interactions, entity_count: int) -> bool:
    """Return whether a larger `dim` pays."""
    is_sparse = data.density_factor <= DENSE_THRESHOLD
    return is_sparse and entity_count > WIDE_ENTITY_THRESHOLD and len(data) < MAX_WIDE_SIZE


class GensimUserDefaults:
    """Defaults for user embeddings on the gensim engine.

    Sparse data has many small clusters to separate, which takes more negatives, a higher learning
    rate and shorter contexts. Small data needs more weight decay.
    """

    DIM, WIDE_DIM = 128, 192
    SIZE_POWER = 0.1

    LEARNING_RATE = ByDensity(sparse=0.21, dense=0.085, short_profile_power=-0.5)
    INPUT_LEARNING_RATE = ByDensity(sparse=0.115, dense=0.06)  # learning_rate × input_speed
    NOISE_POWER = ByDensity(sparse=0.55, dense=0.4)
    ACTIVITY_POWER = ByDensity(sparse=0.25, dense=0.12, short_profile_power=-2)
    DROPOUT = ByDensity(sparse=0.1, dense=0.45, density_power=2)
    WINDOW = ByDensity(sparse=16, dense=80, density_power=2)

    MIN_NEGATIVES = 8
    MAX_NEGATIVES = 24
    NEGATIVES_PER_SQRT_USERS = ByDensity(sparse=0.13, dense=0, short_profile_power=-1)
    AFFORDABLE_NEGATIVES = BySize(12, at_size=6_000_000, minimum=12)

    NEGATIVE_SAMPLE_BUDGET = 95_000_000  # size × negatives × epochs
    MIN_EPOCHS = BySize(2, at_size=8_000_000, power=0.5, minimum=2, maximum=4)
    MAX_EPOCHS = ByDensity(sparse=8.4, dense=8, short_profile_power=0.8)
    TINY_DATA_EPOCH_FACTOR = BySize(1, at_size=50_000, minimum=1, maximum=3)

    WEIGHT_DECAY = BySize(0.7, at_size=1_000_000, power=0.5, minimum=0.5, maximum=2.2)
    WEIGHT_DECAY_FACTOR = ByDensity(sparse=1, dense=0.55, short_profile_power=-0.6)

    @classmethod
    def build_config(cls, data: Interactions) -> TrainingConfig:
        extra_negatives = cls.NEGATIVES_PER_SQRT_USERS.resolve(data) * math.sqrt(data.n_users)
        ideal_negatives = round(min(cls.MIN_NEGATIVES + extra_negatives, cls.MAX_NEGATIVES))
        negatives = min(ideal_negatives, round(cls.AFFORDABLE_NEGATIVES.resolve(data)))
        # Negatives are most of the cost on large data. A higher input_speed and a longer window
        # compensate for sampling fewer than the ideal number.
        compensation = ideal_negatives / negatives

        max_epochs = cls.MAX_EPOCHS.resolve(data) * cls.TINY_DATA_EPOCH_FACTOR.resolve(data)
        affordable_epochs = cls.NEGATIVE_SAMPLE_BUDGET / len(data) / negatives
        epochs = round(min(max(affordable_epochs, cls.MIN_EPOCHS.resolve(data)), max_epochs))

        learning_rate = cls.LEARNING_RATE.resolve(data)
        return TrainingConfig(
            engine="gensim",
            dim=cls.WIDE_DIM if is_wide(data, data.n_users) else cls.DIM,
            initialisation="spectral",
            epochs=epochs,
            dropout=cls.DROPOUT.resolve(data),
            window=round(cls.WINDOW.resolve(data) * math.sqrt(compensation)),
            activity_power=cls.ACTIVITY_POWER.resolve(data),
            negatives=negatives,
            learning_rate=learning_rate,
            input_speed=cls.INPUT_LEARNING_RATE.resolve(data) / learning_rate * compensation,
            weight_decay=cls.WEIGHT_DECAY.resolve(data) * cls.WEIGHT_DECAY_FACTOR.resolve(data),
            noise_power=cls.NOISE_POWER.resolve(data),
            size_power=cls.SIZE_POWER,
        )


class GensimItemDefaults:
    """Defaults for item embeddings on the gensim engine. Only `epochs` depends on the data."""

    EPOCHS = BySize(33, at_size=100_000, power=0.4, minimum=6, maximum=50)

    @classmethod
    def build_config(cls, data: Interactions) -> TrainingConfig:
        return TrainingConfig(
            engine="gensim",
            dim=64,
            epochs=round(cls.EPOCHS.resolve(data)),
            dropout=0.2,
            window=50,
            negatives=10,
            learning_rate=0.12,
            # Item popularity is far more skewed than user activity. A flatter noise distribution
            # keeps the embeddings of rare items distinct.
            noise_power=0.3,
        )


class ExactRegime(NamedTuple):
    dim: int
    total_pair_budget: float  # pairs × epochs, which bounds the training time
    max_epochs: int
    activity_power: float
    input_speed: float
    kept_weight: float
    max_full_softmax_entities: int  # on a CPU


class ExactDefaults:
    """Defaults for the exact engine, on either side."""

    # fmt: off
    #                        dim  epoch   max     activity  input  kept    full softmax
    #                             budget  epochs  power     speed  weight  entities
    DENSE =      ExactRegime(128, 2.0e8,  40,     0,        2,     0.8,    10_000)
    SPARSE =     ExactRegime(128, 1.6e7,  50,     0.4,      2,     0.6,    2_500)
    WIDE =       ExactRegime(256, 1.6e7,  50,     0.4,      2,     0.6,    2_500)
    WIDE_LARGE = ExactRegime(256, 1.9e7,  50,     0.15,     3,     0.8,    2_500)
    # fmt: on

    DROPOUT = 0.5
    MIN_EPOCHS = 10
    SAMPLED_NEGATIVES = 1024
    MAX_GPU_FULL_SOFTMAX_ENTITIES = 200_000

    LEARNING_RATE = ByDensity(sparse=0.018, dense=0.035)
    SIZE_POWER = ByDensity(sparse=0.1, dense=0.15)
    ACTIVITY_POWER_FACTOR = ShortProfileFactor(power=-2)

    DENSE_STEPS_PER_RUN = 560
    SPARSE_STEPS_PER_EPOCH = 40
    MIN_BATCH_SIZE = 32
    MAX_BATCH_SIZE = 2048

    SPARSE_WEIGHT_DECAY = BySize(0.25, at_size=700_000, power=0.2, minimum=0.2, maximum=0.625)
    SPARSE_SHORT_PROFILE_FACTOR = ShortProfileFactor(power=0.4)
    DENSE_WEIGHT_DECAY = ByDensity(sparse=0.27, dense=0.57)
    DENSE_SHORT_PROFILE_FACTOR = ShortProfileFactor(power=1.5)
    DENSE_SMALL_DATA_FACTOR = BySize(1, at_size=600_000, power=0.17)
    DENSE_TINY_DATA_FACTOR = BySize(1, at_size=30_000, power=0.7, minimum=1)
    MAX_DENSE_SIZE_FACTOR = 5

    @classmethod
    def select_regime(cls, data: Interactions, entity_count: int) -> ExactRegime:
        if data.density_factor > DENSE_THRESHOLD:
            return cls.DENSE
        # Short profiles have too few interactions to fit a larger dim.
        if data.short_profile_factor > 1 or not is_wide(data, entity_count):
            return cls.SPARSE
        # Large data overfits less, so it gets weaker regularisation.
        return cls.WIDE_LARGE if len(data) > LARGE_DATA_SIZE else cls.WIDE

    @classmethod
    def build_config(cls, data: Interactions, side: str, on_gpu: bool) -> TrainingConfig:
        entity_count = data.n_users if side == "user" else data.n_items
        profile_count = data.n_items if side == "user" else data.n_users
        regime = cls.select_regime(data, entity_count)
        epochs = round(
            min(max(regime.total_pair_budget / len(data), cls.MIN_EPOCHS), regime.max_epochs)
        )
        if regime is cls.DENSE:
            batch_size = profile_count * epochs // cls.DENSE_STEPS_PER_RUN
            weight_decay = cls._compute_dense_weight_decay(data)
        else:
            batch_size = profile_count // cls.SPARSE_STEPS_PER_EPOCH
            weight_decay = cls.SPARSE_WEIGHT_DECAY.resolve(data)
            weight_decay *= cls.SPARSE_SHORT_PROFILE_FACTOR.resolve(data)
        full_softmax_limit = (
            cls.MAX_GPU_FULL_SOFTMAX_ENTITIES if on_gpu else regime.max_full_softmax_entities
        )
        # The SVD saves a few epochs, but it runs on the host, so it does not pay on a GPU.
        is_spectral = regime is cls.WIDE_LARGE and not on_gpu
        return TrainingConfig(
            engine="exact",
            initialisation="spectral" if is_spectral else "random",
            dim=regime.dim,
            epochs=epochs,
            dropout=cls.DROPOUT,
            activity_power=regime.activity_power * cls.ACTIVITY_POWER_FACTOR.resolve(data),
            negatives=0 if entity_count <= full_softmax_limit else cls.SAMPLED_NEGATIVES,
            learning_rate=cls.LEARNING_RATE.resolve(data),
            input_speed=regime.input_speed,
            weight_decay=weight_decay,
            batch_size=min(max(batch_size, cls.MIN_BATCH_SIZE), cls.MAX_BATCH_SIZE),
            kept_weight=regime.kept_weight,
            size_power=cls.SIZE_POWER.resolve(data),
        )

    @classmethod
    def _compute_dense_weight_decay(cls, data: Interactions) -> float:
        """Increase the weight decay for small data or for short profiles, whichever needs more."""
        size_factor = cls.DENSE_SMALL_DATA_FACTOR.resolve(data)
        size_factor *= cls.DENSE_TINY_DATA_FACTOR.resolve(data)
        size_factor = min(size_factor, cls.MAX_DENSE_SIZE_FACTOR)
        factor = max(size_factor, cls.DENSE_SHORT_PROFILE_FACTOR.resolve(data))
        return cls.DENSE_WEIGHT_DECAY.resolve(data) * factor


def get_default_config(engine: str, side: str, data: Interactions, on_gpu: bool) -> TrainingConfig:
    """Return the default hyperparameters for embedding `side` ("user" or "item") of `data`."""
    if engine == "exact":
        return ExactDefaults.build_config(data, side, on_gpu)
    if side == "user":
        return GensimUserDefaults.build_config(data)
    return GensimItemDefaults.build_config(data)
