"""The types and the checks of the arguments that `evaluate`, `compare` and `tune` share."""

from collections.abc import Mapping
from typing import Annotated, Any

from prefs_recs.evaluation.options import SplitOptions, partition_options
from prefs_recs.io.options import format_cli_flag
from prefs_recs.models.base import Recommender
from prefs_recs.runtime.errors import PrefsError, require_choice
from prefs_recs.runtime.type_checks import TypeRule
from prefs_recs.runtime.validation import validate_non_negative_int, validate_positive_int

type ModelOrSpec = Annotated[
    str | Recommender, TypeRule("a SPEC such as 'ease:l2=100' or an instance such as pr.EASE()")
]


def validate_run_options(seed: int, threads: int | None, device: str) -> None:
    validate_non_negative_int("seed", seed)
    if threads is not None:
        validate_positive_int("threads", threads)
    require_choice("device", device, ("cpu", "cuda"))


def reject_split_options(name: str, options: Mapping[str, Any]) -> None:
    """Raise `PrefsError` if `options` configure a split, which the parameter `name` replaces."""
    if split_options := partition_options(options, SplitOptions)[0]:
        flags = ", ".join(map(format_cli_flag, split_options))
        raise PrefsError(
            f"{name} already defines the split, so it cannot be combined with {flags}. "
            f"Remove either {name} or the split options."
        )
