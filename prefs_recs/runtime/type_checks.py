"""Run-time checks of the public API's arguments against their annotations."""

import functools
import inspect
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeAliasType, Union, cast, get_args, get_origin

import numpy as np
import pandas as pd

from prefs_recs.runtime.errors import PrefsError


class TypeRule(NamedTuple):
    """The check of one type. `Annotated[T, TypeRule(...)]` overrides parts of the rule of `T`.

    Attributes:
        description: The noun phrase after "must be" in the error message.
        matches: Whether a value has the type.
        remedy: A sentence to append to the error message.
    """

    description: str
    matches: Callable[[Any], bool] | None = None
    remedy: str = ""


_ANY_RULE = TypeRule("any value", lambda value: True)
_DESCRIPTIONS = {
    NoneType: "None",
    bool: "True or False",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
}
_WIDENED_TYPES: dict[Any, tuple[str, Any]] = {
    int: ("an integer", numbers.Integral),
    float: ("a number", numbers.Real),
    date: ("a date", date | np.datetime64 | pd.Period),
}


def check_types[Target: Callable[..., Any]](target: Target) -> Target:
    """Make a function or a constructor raise `PrefsError` for an argument of the wrong type.

    It receives NumPy scalars as Python numbers, and iterators as lists. Apply this decorator above
    those that add keywords to the signature.
    """
    if isinstance(target, type):
        cast(Any, target).__init__ = check_types(cast(Any, target).__init__)
        return target

    @functools.cache  # On the first call, so that an import evaluates no annotation.
    def get_parameters() -> dict[str, tuple[Any, TypeRule]]:
        parameters = inspect.signature(target).parameters.values()
        return {entry.name: (entry.default, _build_rule(entry.annotation)) for entry in parameters}

    def check_argument(name: str, value: Any) -> Any:
        default, rule = get_parameters().get(name, (value, _ANY_RULE))
        if value is default or rule is _ANY_RULE:
            return value
        if isinstance(value, np.floating):
            value = float(str(value))  # the float32 0.2 is 0.2, not 0.20000000298
        elif isinstance(value, (np.bool_, np.integer)):
            value = value.item()
        elif isinstance(value, Iterator) and cast(Any, rule.matches)([]):
            value = list(value)
        _apply_rule(name, value, rule)
        return value

    @functools.wraps(target)
    def call_checked(*args: Any, **kwargs: Any) -> Any:
        checked_args = list(map(check_argument, get_parameters(), args))
        checked_kwargs = {name: check_argument(name, value) for name, value in kwargs.items()}
        return target(*checked_args, *args[len(checked_args) :], **checked_kwargs)

    return cast(Target, call_checked)


def require_type(name: str, value: Any, annotation: Any) -> None:
    """Raise a `PrefsError` that names `name`, unless `value` matches `annotation`."""
    _apply_rule(name, value, _build_rule(annotation))


def _apply_rule(name: str, value: Any, rule: TypeRule) -> None:
    if not cast(Any, rule.matches)(value):
        message = f"{name} must be {rule.description}, not {_describe_value(value)}. {rule.remedy}"
        raise PrefsError(message.rstrip())


def _describe_value(value: Any, *, shows_elements: bool = True) -> str:
    """Name the type of `value`. A string is never quoted, because it may contain a password."""
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if isinstance(value, int | float | None):
        return repr(value)
    description = f"a value of type {type(value).__name__}"
    if shows_elements and isinstance(value, list | tuple | set | dict) and value:
        elements = _sample_by_type(value.values() if isinstance(value, dict) else value)
        texts = (_describe_value(element, shows_elements=False) for element in elements)
        description = f"{' and '.join(texts)} in a {type(value).__name__}"
    return description


def _build_rule(annotation: Any) -> TypeRule:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if annotation is Any or annotation is inspect.Parameter.empty:
        return _ANY_RULE
    if isinstance(annotation, TypeAliasType):
        return _build_rule(annotation.__value__)
    if origin is Annotated:
        inner_type, rule = arguments
        return rule._replace(matches=rule.matches or _build_rule(inner_type).matches)
    if origin is Union or origin is UnionType:
        return _combine_rules(list(map(_build_rule, arguments)))
    if origin in (Iterable, Sequence, Mapping, tuple):
        return _build_collection_rule(origin, list(map(_build_rule, arguments)))
    if origin in _WIDENED_TYPES:
        description, types = _WIDENED_TYPES[origin]
        return TypeRule(description, lambda x: isinstance(x, types) and type(x) is not bool)
    description = _DESCRIPTIONS.get(origin, f"an instance of {origin.__name__}")
    return TypeRule(description, lambda x: isinstance(x, origin) and not isinstance(x, type))


def _combine_rules(rules: list[TypeRule]) -> TypeRule:
    predicates: list[Any] = [rule.matches for rule in rules]
    names = dict.fromkeys(rule.description for rule in rules if rule.description != "None")
    return TypeRule(
        ", or ".join(names),
        lambda value: any(matches(value) for matches in predicates),
        " ".join(dict.fromkeys(rule.remedy for rule in rules if rule.remedy)),
    )


def _build_collection_rule(origin: Any, rules: list[TypeRule]) -> TypeRule:
    predicates: list[Any] = [rule.matches for rule in rules]

    def matches_tuple(value: Any) -> bool:
        is_right_length = isinstance(value, tuple | list) and len(value) == len(rules)
        return is_right_length and all(map(operator.call, predicates, value))

    def matches_mapping(value: Any) -> bool:
        return isinstance(value, Mapping) and all(
            _match_elements(elements, matches)
            for elements, matches in zip((value.keys(), value.values()), predicates, strict=True)
        )

    def matches_list(value: Any) -> bool:
        is_scalar = not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0
        if is_scalar or isinstance(value, (str, bytes, Mapping, pd.DataFrame, type)):
            return False
        # Reading a nested iterator would consume it.
        return isinstance(value, Iterator) or _match_elements(value, predicates[0])

    if origin is tuple:
        return TypeRule(f"a tuple of {len(rules)} values", matches_tuple)
    element_description = rules[-1].description
    if origin is Mapping:
        return TypeRule(f"a dict whose values are each {element_description}", matches_mapping)
    return TypeRule(f"a list whose elements are each {element_description}", matches_list)


def _match_elements(elements: Any, matches: Callable[[Any], bool]) -> bool:
    """Check one element of each type, or every element if some are containers."""
    if matches is _ANY_RULE.matches:
        return True
    if isinstance(elements, (pd.Series, pd.Index)):
        elements = elements.to_numpy()
    if isinstance(elements, np.ndarray) and elements.dtype != object:
        elements = elements[:1].tolist()
    samples = _sample_by_type(elements)
    has_containers = any(isinstance(sample, (tuple, list, dict)) for sample in samples)
    return all(map(matches, elements if has_containers else samples))


def _sample_by_type(elements: Iterable[Any]) -> list[Any]:
    return list({type(element): element for element in elements}.values())
