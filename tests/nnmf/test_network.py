import numpy as np
import pytest
from scipy import sparse

from nnmf.network import ACTIVATIONS, ITEM_BIAS, USER_BIAS, backward

REFERENCE_ACTIVATIONS = {
    "identity": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("uses_dropout", [False, True])
def test_gradients_match_finite_differences(activation, uses_dropout):
    rng = np.random.default_rng(0)
    activate, global_bias = REFERENCE_ACTIVATIONS[activation], 0.3
    user_rows, item_rows, mask = rng.normal(size=(3, 6)), rng.normal(size=(4, 6)), np.ones((3, 6))
    user_rows[:, -1] = item_rows[:, -2] = 1
    if uses_dropout:
        mask[:, :4] = np.where(rng.random((3, 4)) < 0.6, 2, 0)
    ratings = rng.normal(size=(3, 4))
    np.fill_diagonal(ratings, 0)  # unobserved pairs

    def compute_loss():
        loss = 0
        for user, item in zip(*ratings.nonzero(), strict=True):
            hidden = mask[user, :4] * activate(user_rows[user, :4])
            biases = user_rows[user, -2] + item_rows[item, -1] + global_bias
            loss += (ratings[user, item] - activate(item_rows[item, :4] @ hidden) - biases) ** 2 / 2
        return loss

    gradients = backward(
        user_rows,
        item_rows,
        sparse.csr_array(ratings),
        global_bias,
        ACTIVATIONS[activation],
        mask if uses_dropout else None,
    )
    for weights, negative_gradients, bias_column in (
        (user_rows, gradients.users, USER_BIAS),
        (item_rows, gradients.items, ITEM_BIAS),
    ):
        for row in range(len(weights)):
            for column in (0, 1, 2, 3, bias_column):
                expected = 0
                for step in (1e-6, -1e-6):
                    weights[row, column] += step
                    expected += compute_loss() / (2 * step)
                    weights[row, column] -= step
                assert -negative_gradients[row, column] == pytest.approx(expected, abs=1e-6)
