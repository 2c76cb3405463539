"""The forward and backward passes (equations 3 to 6 and 8).

A weight row holds the factors and then two more columns: (bias, 1) for a user and (1, bias) for an
item. One dot product then includes both biases, and one sparse product gives their gradients.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

USER_BIAS, ITEM_BIAS = -2, -1  # column indices
FACTORS = np.s_[..., :-2]
CACHE_CHUNK_ELEMENTS = 100_000  # fits in the CPU cache


class Activation(NamedTuple):
    apply: Callable[[np.ndarray], np.ndarray]
    derivative: Callable[[np.ndarray], np.ndarray]  # as a function of the output


ACTIVATIONS: dict[str, Activation | None] = {
    "identity": None,
    "tanh": Activation(np.tanh, lambda output: 1 - output * output),
    "relu": Activation(lambda values: np.maximum(values, 0), lambda output: output > 0),
    "sigmoid": Activation(  # written with tanh, which cannot overflow
        lambda values: (1 + np.tanh(values / 2)) / 2, lambda output: output * (1 - output)
    ),
}


def compute_paired_dots(
    left: Any,
    left_indices: Any,
    right: Any,
    right_indices: Any,
    chunk_elements: int = CACHE_CHUNK_ELEMENTS,
) -> Any:
    """Compute `left[left_indices[i]] @ right[right_indices[i]]` for each i.

    Rows are gathered in chunks of about `chunk_elements` elements per operand.
    """
    dots = np.empty_like(left, shape=len(left_indices))
    chunk_size = max(1, chunk_elements // left.shape[1])
    for start in range(0, len(left_indices), chunk_size):
        chunk = slice(start, start + chunk_size)
        dots[chunk] = np.einsum(
            "ij,ij->i", left.take(left_indices[chunk], 0), right.take(right_indices[chunk], 0)
        )
    return dots


def compute_hidden_layer(user_rows: np.ndarray, activation: Activation | None) -> np.ndarray:
    """Apply `activation` to the factors of `user_rows`, and keep the bias columns unchanged."""
    if activation is None:
        return user_rows
    return np.hstack([activation.apply(user_rows[FACTORS]), user_rows[:, USER_BIAS:]])


def forward(
    hidden: np.ndarray,
    users: np.ndarray,
    item_rows: np.ndarray,
    items: np.ndarray,
    activation: Activation | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Compute the output for each pair of `hidden[users[i]]` and `item_rows[items[i]]`.

    Returns:
        The outputs without the global bias, and the derivative of `activation` at each output
        (None for the identity).
    """
    outputs = compute_paired_dots(hidden, users, item_rows, items)
    if activation is None:
        return outputs, None
    biases = hidden[users, USER_BIAS] + item_rows[items, ITEM_BIAS]
    activated = activation.apply(outputs - biases)
    return activated + biases, activation.derivative(activated)


class NegativeGradients(NamedTuple):
    """The negative gradients of half the sum of squared errors, and the errors themselves."""

    users: np.ndarray
    items: np.ndarray
    errors: np.ndarray


def backward(
    user_rows: np.ndarray,
    item_rows: np.ndarray,
    targets: sparse.csr_array,
    global_bias: float,
    activation: Activation | None,
    dropout_mask: np.ndarray | None,
) -> NegativeGradients:
    """Compute the negative gradients for `user_rows` and `item_rows`.

    Args:
        targets: Shape (len(user_rows), len(item_rows)). Its `data` attribute is replaced.
        dropout_mask: Multipliers for the hidden layer, with the shape of `user_rows`.
    """
    activated = compute_hidden_layer(user_rows, activation)
    hidden = activated if dropout_mask is None else activated * dropout_mask
    users = np.repeat(np.arange(len(user_rows)), targets.indptr[1:] - targets.indptr[:-1])
    outputs, derivatives = forward(hidden, users, item_rows, targets.indices, activation)
    errors = targets.data - outputs - global_bias
    targets.data = errors if derivatives is None else errors * derivatives
    user_gradients, item_gradients = targets @ item_rows, targets.T @ hidden
    if dropout_mask is not None:
        user_gradients *= dropout_mask
    if activation is not None:
        user_gradients[FACTORS] *= activation.derivative(activated[FACTORS])
        # The biases are added after the activation, so its derivative does not apply to them.
        user_gradients[:, USER_BIAS] = np.bincount(users, errors)
        item_gradients[:, ITEM_BIAS] = np.bincount(targets.indices, errors)
    return NegativeGradients(user_gradients, item_gradients, errors)
