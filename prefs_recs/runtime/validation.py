"""Validators for parameter values. Each raises a `PrefsError` that names the parameter."""

import math
import numbers
from collections.abc import Callable
from typing import Any

from prefs_recs.runtime.errors import PrefsError, require_choice

# Called with the parameter's name and its value.
type Validator = Callable[[str, Any], None]


def make_number_validator(
    is_in_range: Callable[[float], bool], range_description: str, *, is_integer: bool = False
) -> Validator:
    """Return a validator that accepts the finite numbers for which `is_in_range` is true."""
    number_type = numbers.Integral if is_integer else numbers.Real
    type_description = "an integer" if is_integer else "a finite number"

    def validate_number(name: str, value: Any) -> None:
        is_number = isinstance(value, number_type) and not isinstance(value, bool)
        if not is_number or not -math.inf < value < math.inf:
            raise PrefsError(f"{name} must be {type_description}, not {value!r}.")
        if not is_in_range(value):
            raise PrefsError(f"{name} must be {range_description}, not {value!r}.")

    return validate_number


def make_choice_validator(*choices: str) -> Validator:
    """Return a validator that accepts only `choices`."""
    return lambda name, value: require_choice(name, value, choices)


def validate_boolean(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise PrefsError(f"{name} must be true or false, not {value!r}.")


validate_positive_int = make_number_validator(
    lambda value: 1 <= value < 2**31, "at least 1 and below 2**31", is_integer=True
)
validate_non_negative_int = make_number_validator(
    lambda value: 0 <= value < 2**31, "from 0 to 2**31 - 1", is_integer=True
)
validate_positive = make_number_validator(lambda value: value > 0, "above 0")
validate_non_negative = make_number_validator(lambda value: value >= 0, "0 or more")
validate_fraction = make_number_validator(lambda value: 0 <= value < 1, "at least 0 and below 1")
