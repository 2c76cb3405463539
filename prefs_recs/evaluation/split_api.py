"""The public functions `split`, `folds` and `filter_k_core`, which accept any source."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Unpack

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.k_core import select_k_core
from prefs_recs.data.splits import SplitConfig, TrainTestSplit
from prefs_recs.evaluation.options import (
    KeywordSplitOptions,
    SplitOptions,
    expand_options,
    partition_options,
)
from prefs_recs.io.loader import Source, load
from prefs_recs.io.options import LoadOptions, document_options
from prefs_recs.io.timestamps import parse_cut_time
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.type_checks import check_types
from prefs_recs.runtime.validation import validate_positive_int


class _SplitKeywords(KeywordSplitOptions, LoadOptions, total=False):
    pass


class _FoldsKeywords(SplitOptions, LoadOptions, total=False):
    pass


@check_types
@document_options(LoadOptions)
@expand_options(SplitOptions)
def split(
    data: Source,
    test_size: float | None = None,
    *,
    fold: int = 1,
    seed: int = 0,
    **options: Unpack[_SplitKeywords],
) -> TrainTestSplit:
    """Split the data, and return the training set and the test set.

    Args:
        data: Any source that `load` accepts.
        fold: The fold to return, counted from 1.
        seed: The random seed of the split.
    """
    split_options, load_options = partition_options(
        {**options, "test_size": test_size}, SplitOptions
    )
    interactions = load(data, **load_options)
    config = create_split_config(interactions, split_options, seed)
    if not 1 <= fold <= config.folds:
        raise PrefsError(f"The split has no fold {fold}. --fold must be from 1 to {config.folds}.")
    return next(islice(config.apply(interactions), fold - 1, None))


@check_types
@document_options(LoadOptions)
@expand_options(SplitOptions)
def folds(
    data: Source, *, seed: int = 0, **options: Unpack[_FoldsKeywords]
) -> Iterator[TrainTestSplit]:
    """Iterate over the training set and the test set of each fold.

    Unlike in `split`, the default method is kfold, or time (rolling windows) if `cut` is given.

    Args:
        data: Any source that `load` accepts.
        seed: The random seed of the split.
    """
    split_options, load_options = partition_options(options, SplitOptions)
    split_options.setdefault("split", "time" if "cut" in split_options else "kfold")
    interactions = load(data, **load_options)
    return create_split_config(interactions, split_options, seed).apply(interactions)


@check_types
@document_options(LoadOptions)
def filter_k_core(
    data: Source,
    min_user_count: int,
    min_item_count: int | None = None,
    **options: Unpack[LoadOptions],
) -> Interactions:
    """Return the largest subset of the data in which every user and item has enough pairs.

    Args:
        data: Any source that `load` accepts.
        min_user_count: The minimum number of distinct items of a user.
        min_item_count: The minimum number of distinct users of an item. The default is
            `min_user_count`.
    """
    min_item_count = min_user_count if min_item_count is None else min_item_count
    validate_positive_int("min_user_count", min_user_count)
    validate_positive_int("min_item_count", min_item_count)
    return select_k_core(load(data, **options), min_user_count, min_item_count)


def create_split_config(data: Interactions, options: Mapping[str, Any], seed: int) -> SplitConfig:
    """Build the configuration for `SplitOptions`, whose `cut` is in the time unit of `data`."""
    cut = parse_cut_time(options.get("cut"), data.schema.time)
    return SplitConfig.from_options(data, seed=seed, **{**options, "cut": cut})
