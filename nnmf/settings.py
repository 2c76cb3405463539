"""The hyperparameters, with their defaults, descriptions and constraints."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from nnmf.network import ACTIVATIONS

DEFAULT_MIN_IMPROVEMENT = 0.02
# The other hyperparameters affect how much one epoch improves, or how much the cooldown adds.
_SCHEDULE_INDEPENDENT_PARAMS = frozenset({"dim", "epochs", "l2", "l2_power", "holdout"})


class Constraint(NamedTuple):
    description: str
    is_satisfied: Callable[[Any], bool]

    def validate(self, name: str, value: Any) -> None:
        if not self.is_satisfied(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}.")


def _is_number(value: Any, number_type: type = numbers.Real) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


def _make_optional(constraint: Constraint) -> Constraint:
    return Constraint(
        f"None or {constraint.description}",
        lambda value: value is None or constraint.is_satisfied(value),
    )


NON_NEGATIVE_INTEGER = Constraint(
    "a non-negative integer", lambda n: _is_number(n, numbers.Integral) and n >= 0
)
OPTIONAL_POSITIVE_INTEGER = _make_optional(
    Constraint("a positive integer", lambda n: _is_number(n, numbers.Integral) and n >= 1)
)
_NON_NEGATIVE = Constraint(
    "a finite non-negative number", lambda x: _is_number(x) and 0 <= x < math.inf
)
_POSITIVE = Constraint("a finite positive number", lambda x: _is_number(x) and 0 < x < math.inf)
_FRACTION = Constraint("at least 0 and less than 1", lambda x: _is_number(x) and 0 <= x < 1)
_BOOLEAN = Constraint("true or false", lambda value: isinstance(value, bool))
_ACTIVATION = Constraint(
    f"one of {', '.join(ACTIVATIONS)}", lambda name: isinstance(name, str) and name in ACTIVATIONS
)


def _define_param(default: Any, constraint: Constraint, doc: str) -> Any:
    return field(default=default, metadata={"constraint": constraint, "doc": doc})


@dataclass(kw_only=True, eq=False)
class Settings:
    """The hyperparameters of `BiasedMF`."""

    dim: int = _define_param(
        78, NON_NEGATIVE_INTEGER, "The number of factors. With 0, only the biases are trained."
    )
    epochs: int = _define_param(
        40, NON_NEGATIVE_INTEGER, "The maximum number of epochs at a constant learning rate."
    )
    rmsprop_epochs: int = _define_param(
        1,
        NON_NEGATIVE_INTEGER,
        "The number of initial epochs that use RMSProp: the k of RMSProp(k). "
        "Later epochs use momentum.",
    )
    learning_rate: float = _define_param(
        0.02, _POSITIVE, "The learning rate of the momentum epochs."
    )
    rmsprop_rate: float | None = _define_param(
        0.006,
        _make_optional(_POSITIVE),
        "The learning rate of the RMSProp epochs. If None, learning_rate is used.",
    )
    rmsprop_decay: float = _define_param(
        0.9, _FRACTION, "The decay rate of the mean squared gradient (alpha in equation 7)."
    )
    rmsprop_damping: float = _define_param(
        1e-6, _POSITIVE, "The constant added under RMSProp's square root (gamma in equation 7)."
    )
    momentum: float = _define_param(
        0.7, _FRACTION, "The fraction of a row's previous update that is added to the next one."
    )
    l2: float = _define_param(0.048, _NON_NEGATIVE, "The L2 penalty of a row with 300 ratings.")
    l2_power: float = _define_param(
        0.4, _NON_NEGATIVE, "A row with n ratings has the L2 penalty l2 × (300 / n)^l2_power."
    )
    dropout: float = _define_param(
        0.0, _FRACTION, "The dropout rate of the hidden layer, with one mask per user and batch."
    )
    activation: str = _define_param(
        "identity", _ACTIVATION, "The activation of both layers: identity, tanh, relu or sigmoid."
    )
    batch_size: int | None = _define_param(
        None,
        OPTIONAL_POSITIVE_INTEGER,
        "The number of ratings per batch. The default spreads each user over about 20 batches.",
    )
    crowd: int | None = _define_param(
        30,
        OPTIONAL_POSITIVE_INTEGER,
        "A row with n > crowd ratings in a batch has its gradient multiplied by crowd / n.",
    )
    standardise: bool = _define_param(
        True,
        _BOOLEAN,
        "Scale the ratings to mean 0 and standard deviation 1, so that the same hyperparameters "
        "work on any rating scale.",
    )
    patience: int = _define_param(
        1,
        NON_NEGATIVE_INTEGER,
        "Stop after this many epochs without improvement, and restore the best weights. "
        "0 disables early stopping.",
    )
    min_improvement: float | None = _define_param(
        None,
        _make_optional(_FRACTION),
        "The relative decrease of the RMSE that early stopping counts as an improvement. The "
        "default is 0.02, or 0 if a hyperparameter other than dim, epochs, l2, l2_power and "
        "holdout is changed.",
    )
    holdout: float = _define_param(
        0.02, _FRACTION, "The fraction of the ratings that is held out for early stopping."
    )
    cooldown_epochs: int = _define_param(
        4,
        NON_NEGATIVE_INTEGER,
        "The number of final epochs on all ratings, in which the learning rate decays to 0.",
    )

    def __post_init__(self) -> None:
        for param in fields(Settings):
            param.metadata["constraint"].validate(param.name, getattr(self, param.name))
        if self.epochs + self.cooldown_epochs == 0:
            raise ValueError("epochs and cooldown_epochs cannot both be 0. Increase one of them.")

    def resolve_min_improvement(self) -> float:
        """Return `min_improvement`, or its default if it is None.

        The default cooldown overfits if the constant-rate epochs continue to their minimum RMSE.
        A slower schedule, however, would stop far too early at DEFAULT_MIN_IMPROVEMENT.
        """
        if self.min_improvement is not None:
            return self.min_improvement
        has_default_schedule = all(
            getattr(self, param.name) == param.default
            for param in fields(Settings)
            if param.name not in _SCHEDULE_INDEPENDENT_PARAMS
        )
        return DEFAULT_MIN_IMPROVEMENT if has_default_schedule else 0.0
