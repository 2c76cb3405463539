"""The CBOW network that both engines train: its configuration, weights and forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nnmf import compute_paired_dots
from prefs_recs.data.csr import replace_values
from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError

EPSILON = 1e-30  # prevents division by zero
PAIRED_DOT_CHUNK_ELEMENTS = 100_000  # fits in a CPU cache


class DivergenceError(PrefsError):
    def __init__(self, learning_rate: float) -> None:
        super().__init__(
            f"Training diverged at learning_rate={learning_rate}. Use a lower learning_rate."
        )


@dataclass(frozen=True)
class TrainingConfig:
    """The resolved hyperparameters of one training run. Equal configs give the same network.

    The field names are public hyperparameters, which the models document.
    """

    engine: str
    dim: int
    epochs: int
    dropout: float
    negatives: int  # per target on gensim; per profile on exact, where 0 is the full softmax
    learning_rate: float
    seed: int = 0
    initialisation: str = "random"
    weight_decay: float = 0
    batch_size: int = 0
    kept_weight: float = 0
    size_power: float = 0
    input_speed: float = 1
    window: int = 0
    hidden_dropout: float = 0
    tied: bool = False  # whether the output embeddings are the leading input embeddings
    logit_scale: float = 0  # if positive, each entity's embeddings keep this squared L2 norm
    n_feature_terms: int = 0  # trailing profile columns that are feature terms, not entities
    activity_power: float = 0
    noise_power: float = 0.75
    biases: bool = True
    weighted_targets: bool = True


class NetworkWeights(NamedTuple):
    """A trained network. The logit of entity e is `outputs[e] · hidden + biases[e]`.

    Attributes:
        inputs: Input embeddings: one row per entity, then any extra rows, such as feature terms.
        outputs: Output embeddings, shape (entities, dim).
        biases: Fixed, not learned, shape (entities,).
        losses: Training loss of each epoch.
        learning_rate: The initial learning rate of the run that trained the network.
    """

    inputs: np.ndarray
    outputs: np.ndarray
    biases: np.ndarray
    losses: tuple[float, ...] = ()
    learning_rate: float = 0

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {"inputs": self.inputs, "outputs": self.outputs, "biases": self.biases}


# Receives an epoch's index and `NetworkWeights.get_arrays()`, and returns whether to stop training.
type EpochCallback = Callable[[int, dict[str, np.ndarray]], bool]


def drop_feature_columns(profiles: sparse.csr_array, n_feature_terms: int) -> sparse.csr_array:
    return profiles[:, :-n_feature_terms] if n_feature_terms else profiles


def compute_size_scales(profiles: sparse.csr_array, size_power: float) -> np.ndarray:
    """Return (profile weight / mean profile weight) ** size_power for each profile.

    This scales the hidden layer: the mean of a large profile has less variance, which justifies a
    sharper softmax.
    """
    totals = profiles.sum(axis=1)
    return (totals / max(totals.mean(), EPSILON)) ** np.float32(size_power)


def normalise_context_weights(profiles: sparse.csr_array, scales: np.ndarray) -> sparse.csr_array:
    """Rescale each row to sum to its value in `scales`, for the weighted mean of equation 1."""
    row_factors = scales / profiles.sum(axis=1).clip(EPSILON)
    return replace_values(
        profiles, profiles.data * np.repeat(row_factors, np.diff(profiles.indptr))
    )


def apply_activity_weighting(profiles: sparse.csr_array, activity_power: float) -> sparse.csr_array:
    """Divide each weight by its entity's profile count ** activity_power, preserving the total.

    As with inverse document frequency, an entity that is in many profiles is less informative.
    """
    if not activity_power or not profiles.nnz:
        return profiles
    profile_counts = np.bincount(profiles.indices).clip(1).astype(np.float32)
    weights = profiles.data * (profile_counts ** np.float32(-activity_power))[profiles.indices]
    return replace_values(profiles, weights * np.float32(profiles.data.mean() / weights.mean()))


def compute_hidden_layer(
    network: NetworkWeights,
    profiles: sparse.csr_array,
    params: dict[str, Any],
    device: Device | None = None,
) -> np.ndarray:
    """Return the hidden layer of each profile, without dropout, shape (profiles, dim).

    Args:
        params: Hyperparameters with `size_power`, `temperature` and `activity_power`.
        device: Where to compute the product, by default the CPU. The result is a host array.
    """
    scales = compute_size_scales(profiles, params["size_power"]) / np.float32(params["temperature"])
    weighted_profiles = apply_activity_weighting(profiles, params["activity_power"])
    contexts = normalise_context_weights(weighted_profiles, scales)
    device = device or Device()
    return to_host(device.upload_sparse(contexts) @ device.upload(network.inputs))


def compute_entry_dots(
    hidden: Array, rows: Array, outputs: Array, entities: Array, device: Device
) -> Array:
    """Return `hidden[rows[i]] @ outputs[entities[i]]` for each i. All arrays are on the device."""
    chunk_elements = device.get_rows_per_task(1, PAIRED_DOT_CHUNK_ELEMENTS)
    return compute_paired_dots(hidden, rows, outputs, entities, chunk_elements)


def compute_row_dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)


def exponentiate_rows(logits: Array, min_shifts: Array = None) -> Array:
    """Replace each row by exp(row - shift) in place, and return the shifts.

    A row's shift is its maximum, or its value in `min_shifts` if that is larger.
    """
    shifts = logits.max(axis=1)
    if min_shifts is not None:
        shifts = np.maximum(shifts, min_shifts)
    logits -= shifts[:, None]
    np.exp(logits, out=logits)
    return shifts
