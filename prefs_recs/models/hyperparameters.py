"""Hyperparameter declarations. One declaration gives the keyword, its validation and its help."""

import dataclasses
import inspect
import numbers
import textwrap
from typing import Any, NamedTuple, dataclass_transform

from prefs_recs.runtime.validation import Validator

# These control how a model runs rather than what it is, so a formatted SPEC omits them.
RUNTIME_PARAMS = ("seed", "threads", "device")


class Range(NamedTuple):
    """The interval that `tune` searches for a numeric hyperparameter.

    Attributes:
        low: The lower bound. If both bounds are integers, so are the sampled values.
        high: The upper bound.
        log: Whether to sample on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = False


def define_param(*, default: Any, validator: Validator, doc: str) -> Any:
    """Declare a field of a `@model_params` class. A default of None is derived from the data."""
    return dataclasses.field(default=default, metadata={"validator": validator, "doc": doc})


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(define_param,))
def model_params[Class: type](cls: Class) -> Class:
    """Make the declared hyperparameters constructor keywords, and list them in the docstring."""
    summary = inspect.cleandoc(cls.__doc__ or "")
    dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)
    fields = sorted(dataclasses.fields(cls), key=lambda field: field.name in RUNTIME_PARAMS)
    descriptions = [
        textwrap.fill(
            f"{field.name}: {field.metadata['doc']}",
            width=88,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for field in fields
        if "doc" in field.metadata
    ]
    cls.__doc__ = f"{summary}\n\nHyperparameters:\n" + "\n".join(descriptions)
    return cls


def validate_params(model: Any) -> None:
    for field in dataclasses.fields(model):
        if validator := field.metadata.get("validator"):
            value = getattr(model, field.name)
            if value is not None or field.default is not None:
                validator(field.name, value)


def get_param_defaults(cls: type) -> dict[str, Any]:
    """Return the constructor's keywords and their defaults. A plugin declares no fields."""
    variadic_kinds = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return {
        name: parameter.default
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind not in variadic_kinds
    }


def get_non_default_params(params: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    # Strings are compared because a plugin's value may be an array, whose == is not a bool.
    return {name: value for name, value in params.items() if str(value) != str(defaults[name])}


def format_spec(name: str, params: dict[str, Any]) -> str:
    """Return a SPEC such as "prin:engine=exact,dim=256"."""

    def format_value(value: Any) -> str:
        if isinstance(value, str | numbers.Real | None):
            return str(value)
        return repr(value).replace(",", ";") if isinstance(value, tuple) else "custom"

    assignments = ",".join(f"{param}={format_value(value)}" for param, value in params.items())
    return f"{name}:{assignments}" if assignments else name
