"""The exact engine: CBOW with one softmax per profile, as in the paper, on a CPU or a GPU."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from operator import call

import numpy as np
from scipy import sparse

from prefs_recs.embedding.datasets import MaskedProfileDataset, TrainingDataset
from prefs_recs.embedding.network import (
    EPSILON,
    DivergenceError,
    EpochCallback,
    NetworkWeights,
    TrainingConfig,
    compute_row_dots,
)
from prefs_recs.embedding.softmax import GradientBlock
from prefs_recs.embedding.spectral import create_spectral_weights
from prefs_recs.embedding.steps import TrainingStep, count_epoch_steps, iter_epoch_steps
from prefs_recs.runtime.arrays import Array, to_host
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.progress import track_iterable

ADAM_BETA2 = 0.99
ADAM_EPSILON = 1e-8
INITIAL_INPUT_STD = 0.1
INITIAL_OUTPUT_STD = 0.01
SPECTRAL_INPUT_STD = 0.25
SPECTRAL_OUTPUT_STD = 0.15
WEIGHT_DECAY_REFERENCE_DIM = 128
DIVERGENCE_LOSS_RATIO = 3  # relative to 1 + the loss of a uniform prediction


class RowwiseAdam:
    """Adam with decoupled weight decay, no momentum, and one second-moment estimate per row.

    For this network it is as accurate as plain Adam, with a third of the memory and array passes.

    Args:
        squared_norms: The squared L2 norm that each row keeps, or 0 for an unconstrained row.
    """

    def __init__(
        self, weights: Array, learning_rate_scale: float = 1, squared_norms: Array = None
    ) -> None:
        self.weights = weights
        self._squared_norms = squared_norms
        if squared_norms is not None:
            _project_rows(weights, squared_norms)
        self._learning_rate_scale = learning_rate_scale
        self._mean_squares = np.zeros_like(weights, shape=len(weights))
        self._applied_decay = np.zeros_like(weights, shape=len(weights))

    def update(self, block: GradientBlock, learning_rate: float, cumulative_decay: float) -> None:
        """Update the rows in `block`, and apply the weight decay since each row's last update.

        Args:
            cumulative_decay: Sum of learning rate × weight decay over all steps so far.
        """
        rows, gradient = block.rows, block.compute_gradient()
        weights = self.weights[rows]
        decay = self._applied_decay[rows] - cumulative_decay
        if self._squared_norms is not None:
            # The projection would undo both the decay and the radial part of the gradient.
            squared_norms = self._squared_norms[rows]
            decay *= squared_norms == 0
            radial_parts = compute_row_dots(gradient, weights) * (squared_norms > 0)
            gradient -= weights * (radial_parts / (squared_norms + EPSILON))[:, None]
        squares = compute_row_dots(gradient, gradient) / gradient.shape[1]
        mean_squares = ADAM_BETA2 * self._mean_squares[rows] + (1 - ADAM_BETA2) * squares
        self._mean_squares[rows] = mean_squares
        step_size = learning_rate * self._learning_rate_scale
        gradient *= (step_size / (np.sqrt(mean_squares) + ADAM_EPSILON))[:, None]
        weights *= np.exp(decay)[:, None]
        weights -= gradient
        if self._squared_norms is not None:
            _project_rows(weights, squared_norms)
        self._applied_decay[rows] = cumulative_decay
        if not isinstance(rows, slice):  # an index array gave a copy, not a view
            self.weights[rows] = weights


def _project_rows(weights: Array, squared_norms: Array) -> None:
    """Scale each row in place to its value in `squared_norms`, unless that is 0."""
    ratios = squared_norms / (compute_row_dots(weights, weights) + EPSILON)
    weights *= np.sqrt(ratios + (squared_norms == 0))[:, None]


def train(
    profiles: sparse.csr_array,
    config: TrainingConfig,
    device: Device,
    initial_weights: NetworkWeights | None = None,
    on_epoch: EpochCallback | None = None,
) -> NetworkWeights:
    """Train a network to predict the masked entities of each profile from the other entities."""
    dataset = MaskedProfileDataset(profiles, config, device)
    if initial_weights is None and config.initialisation == "spectral":
        vectors = create_spectral_weights(profiles, config.dim, config.seed)
        outputs = SPECTRAL_OUTPUT_STD * vectors[: len(dataset.biases)]
        initial_weights = NetworkWeights(SPECTRAL_INPUT_STD * vectors, outputs, dataset.biases)
    return train_on_dataset(dataset, config, device, initial_weights, on_epoch)


def train_on_dataset(
    dataset: TrainingDataset,
    config: TrainingConfig,
    device: Device,
    initial_weights: NetworkWeights | None = None,
    on_epoch: EpochCallback | None = None,
) -> NetworkWeights:
    """Train a network with a linearly decaying learning rate, and return it as host arrays.

    Raises:
        DivergenceError: The last epoch's loss is NaN or far above that of a uniform prediction.
    """
    rng = np.random.default_rng(config.seed)
    input_layer, output_layer = _initialise_layers(dataset, config, device, rng, initial_weights)
    biases = device.upload(dataset.biases)
    steps_per_epoch = count_epoch_steps(dataset, config)
    step_count = config.epochs * steps_per_epoch
    steps = (
        step
        for _ in range(config.epochs)
        for step in iter_epoch_steps(dataset, config, rng, device)
    )
    prefetched_steps: list[TrainingStep] = []

    def prefetch_step() -> None:
        prefetched_steps.extend(islice(steps, 1))

    def get_network() -> NetworkWeights:
        inputs, outputs = to_host(input_layer.weights), to_host(output_layer.weights)
        return NetworkWeights(inputs, outputs, dataset.biases)

    if step_count:
        prefetch_step()

    # The norm of an Adam step grows with √dim. Scaling the decay likewise gives `weight_decay`
    # the same effect at every dim.
    weight_decay = config.weight_decay * (config.dim / WEIGHT_DECAY_REFERENCE_DIM) ** 0.5
    cumulative_decay = 0.0
    # These are on the device, so that no step synchronises.
    epoch_losses, epoch_target_weights = np.zeros((2, config.epochs), like=biases)
    with device.open_thread_pool() as pool:
        for step_index in track_iterable(range(step_count), "Training", step_count):
            step = prefetched_steps.pop()
            loss, input_blocks, output_blocks = step.backward(
                input_layer.weights, output_layer.weights, biases, pool
            )
            epoch = step_index // steps_per_epoch
            epoch_losses[epoch] += loss
            epoch_target_weights[epoch] += step.total_target_weight

            learning_rate = config.learning_rate * (1 - step_index / step_count)
            cumulative_decay += learning_rate * weight_decay
            learning_rate *= (1 - ADAM_BETA2 ** (step_index + 1)) ** 0.5  # Adam's bias correction
            output_tasks: list[Callable[[], None]] = [
                partial(output_layer.update, block, learning_rate, cumulative_decay)
                for block in output_blocks
            ]
            input_tasks: list[Callable[[], None]] = [
                partial(input_layer.update, block, learning_rate, cumulative_decay)
                for block in input_blocks
            ]
            # Prefetching runs as one more task, so that no thread is idle during it.
            output_tasks.insert(0, prefetch_step)
            if config.tied:  # tied layers share rows, so their updates must not overlap
                pool.run(call, output_tasks)
                pool.run(call, input_tasks)
            else:
                pool.run(call, output_tasks + input_tasks)
            is_epoch_end = (step_index + 1) % steps_per_epoch == 0
            if on_epoch and is_epoch_end and on_epoch(epoch, get_network().get_arrays()):
                epoch_losses = epoch_losses[: epoch + 1]
                epoch_target_weights = epoch_target_weights[: epoch + 1]
                break

    losses = tuple(to_host(epoch_losses / epoch_target_weights).tolist()) if step_count else ()
    max_loss = DIVERGENCE_LOSS_RATIO * (1 + np.log(len(dataset.biases)))
    if losses and not losses[-1] < max_loss:  # also true for NaN
        raise DivergenceError(config.learning_rate)
    return get_network()._replace(losses=losses)


def _initialise_layers(
    dataset: TrainingDataset,
    config: TrainingConfig,
    device: Device,
    rng: np.random.Generator,
    initial_weights: NetworkWeights | None,
) -> tuple[RowwiseAdam, RowwiseAdam]:
    """Return the input and output layers, with a copy of `initial_weights` or random weights."""
    entity_count = len(dataset.biases)
    if initial_weights is None:
        inputs = INITIAL_INPUT_STD * rng.standard_normal((dataset.input_count, config.dim), "f4")
        outputs = INITIAL_OUTPUT_STD * rng.standard_normal((entity_count, config.dim), "f4")
    else:
        inputs, outputs = (np.array(array, np.float32, order="C") for array in initial_weights[:2])
    inputs = device.upload(inputs)
    outputs = inputs[:entity_count] if config.tied else device.upload(outputs)
    input_norms = output_norms = None
    if config.logit_scale:
        is_entity = np.arange(dataset.input_count) < entity_count
        input_norms = device.upload(np.float32(config.logit_scale) * is_entity)
        output_norms = input_norms[:entity_count]
    input_layer = RowwiseAdam(inputs, config.input_speed, input_norms)
    return input_layer, RowwiseAdam(outputs, squared_norms=output_norms)
