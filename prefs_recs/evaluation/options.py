"""The split options and the evaluation options, each declared once with its type and help text.

The CLI imports this module at start-up, so it must not import a numeric library.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Annotated, Any, TypedDict, cast

from prefs_recs.io.options import LoadOptions, describe_options


class KeywordSplitOptions(TypedDict, total=False):
    """The split options except `test_size`, which `split` also accepts positionally."""

    split: Annotated[
        str | None,
        "The split method: random (within each user), time (at one timestamp), last (each user's "
        "latest events), kfold or users (whole users or sessions). The default is users if the "
        "user column is a session id, time for another event log with timestamps, and random "
        "otherwise.",
    ]
    last: Annotated[
        int | None, "The number of events per user that a last split holds out. The default is 1."
    ]
    ties: Annotated[
        str | None,
        "How a last split treats simultaneous events: group (the default) holds out all of them, "
        "and random picks among them, so that the number of events is exact.",
    ]
    folds: Annotated[
        int | None,
        "The number of folds in a kfold split (5 by default), or of rolling windows in a time "
        "split.",
    ]
    cut: Annotated[
        str | float | date | None,
        "The time at which the test set of a time or users split starts, such as 2024-01-31.",
    ]
    core: Annotated[
        str | int | tuple[int, int] | None,
        "Before splitting, keep the largest subset in which every user and item has at least this "
        "many ratings (the k-core). Two counts, such as 5,10, apply to users and to items. A "
        "time split counts only the training period.",
    ]


class SplitOptions(KeywordSplitOptions, total=False):
    """The options that define a `SplitConfig`."""

    test_size: Annotated[
        float | None,
        "The fraction that a random, time or users split holds out. The default is 0.2.",
    ]


class EvaluationOptions(TypedDict, total=False):
    """The options that define an `EvaluationConfig`."""

    candidates: Annotated[
        Any,
        "The items to rank: all (the default), test-items, known-items or new-items. For each "
        "user's own candidates, a file or, in Python, a DataFrame of user and item pairs.",
    ]
    relevant_from: Annotated[
        float | None, "The minimum relevant rating. By default, every positive rating is relevant."
    ]
    gain: Annotated[
        str | None,
        "The gain for nDCG: rating or binary. The default is binary for count data, and rating "
        "otherwise.",
    ]
    include_seen: Annotated[
        bool, "Keep each user's seen items as candidates, and count repeat interactions as hits."
    ]
    where: Annotated[
        Sequence[str] | str | Mapping[str, Any] | None,
        "List only the items that meet this condition on the item table, such as 'price<5'.",
    ]
    max_per: Annotated[
        Sequence[str] | str | Mapping[str, int] | None,
        "List at most N items per value of a column of the item table, such as category=2.",
    ]
    exclude_pairs: Annotated[
        Any, "User and item pairs never to list: a file or, in Python, a DataFrame."
    ]


class ExperimentOptions(SplitOptions, EvaluationOptions, LoadOptions, total=False):
    """The keyword options that `compare` and `tune` share."""


def partition_options(
    options: Mapping[str, Any], option_group: type
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options of `option_group` that are not None, and all options outside the group."""
    names = describe_options(option_group)
    selected = {name: options[name] for name in names if options.get(name) is not None}
    return selected, {name: value for name, value in options.items() if name not in names}


def expand_options[Function: Callable[..., Any]](
    *option_groups: type,
) -> Callable[[Function], Function]:
    """Return a decorator that adds `option_groups` to a function's signature and docstring.

    The function must end in `**options`, and its docstring in an `Args:` section. Apply this
    decorator below `document_options`, which replaces `**options` with the load options.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, variadic_parameter = signature.parameters.values()
        docstring_lines = [inspect.getdoc(function) or ""]
        for option_group in option_groups:
            for name, (annotation, help_text) in describe_options(option_group).items():
                docstring_lines.append(f"    {name}: {help_text}")
                if name not in signature.parameters:
                    parameters.append(_make_keyword_parameter(name, annotation))
        function.__doc__ = "\n".join(docstring_lines)
        cast(Any, function).__signature__ = signature.replace(
            parameters=[*parameters, variadic_parameter]
        )
        return function

    return decorate


def _make_keyword_parameter(name: str, annotation: Any) -> inspect.Parameter:
    default = False if annotation is bool else None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation | None
    )
