"""A cheap copy of a model, fitted without a holdout, that calibrates the rescoring stages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from prefs_recs.calibration.half_life import SECONDS_PER_UNIT
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.item_metadata import ItemMetadata
from prefs_recs.data.splits import SplitConfig, hold_out_one_target
from prefs_recs.data.times import TICKS_PER_UNIT, find_start_time
from prefs_recs.inference.scorer import Scorer
from prefs_recs.runtime.errors import PrefsError, logger

VALIDATION_FRACTION = 0.1  # the validation window holds this fraction of the events
MAX_VALIDATION_FRACTION = 0.25  # after the window is rounded to whole days
MIN_VALIDATION_USERS = 30
MAX_SPLIT_PAIRS = 2_000_000
MAX_PROXY_PAIRS = 300_000
MAX_PROXY_ITEMS = 6000

# What is held out: the latest time window, or each user's last or one random target event.
type HoldoutMethod = Literal["time", "last", "random"]


class Proxy(NamedTuple):
    """`scorer` is fitted on a sample of the users and items of `train`, and has no rescoring."""

    scorer: Scorer
    train: Interactions
    validation: Interactions


type ProxyProvider = Callable[[HoldoutMethod], Proxy | None]


def create_proxy(
    data: Interactions,
    fit_model: Callable[[Interactions], Scorer],
    seed: int,
    method: HoldoutMethod,
) -> Proxy | None:
    """Return None if the data cannot be split or the model cannot be fitted."""
    data = _sample_pairs(replace(data, item_metadata=ItemMetadata()), MAX_SPLIT_PAIRS, data.n_items)
    try:
        if method == "random":
            train, validation = hold_out_one_target(data, seed)
        else:
            cut = _find_whole_day_cut(data) if method == "time" else None
            split_config = SplitConfig(method=method, test_size=VALIDATION_FRACTION, cut=cut)
            train, validation = next(split_config.apply(data))
    except PrefsError as error:
        logger.debug("Rescoring uses default parameters: there is no validation set. %s", error)
        return None
    sample = _sample_pairs(train, MAX_PROXY_PAIRS, MAX_PROXY_ITEMS)
    sample.split_method = train.split_method
    try:
        return Proxy(fit_model(sample), train, validation)
    except (PrefsError, MemoryError) as error:
        logger.warning(
            "The trend and the history stage use default parameters, because the proxy model that "
            "calibrates them could not be fitted: %s",
            str(error) or repr(error),
        )
        return None


def measure_validation_window(data: Interactions) -> float:
    """Return the duration that the latest `VALIDATION_FRACTION` of the events spans."""
    times = data.get_events().times
    assert times is not None
    duration = data.end_time - float(np.quantile(times, 1 - VALIDATION_FRACTION))
    if duration <= 0:  # the latest events share one time
        duration = VALIDATION_FRACTION * ((data.end_time - find_start_time(times)) or np.ptp(times))
    return float(duration / TICKS_PER_UNIT)


def _find_whole_day_cut(data: Interactions) -> float | None:
    """Return the start of the validation window, rounded to whole days before the end, or None.

    The holdout then starts at the same time of day as the forecast. This matters because an event
    from a minute ago is a strong predictor, and a window that starts at night follows few of them.
    """
    days = round(measure_validation_window(data) / SECONDS_PER_UNIT["d"])
    if not (days and data.schema.has_timestamps):
        return None
    cut = data.end_time / TICKS_PER_UNIT + 1 - days * SECONDS_PER_UNIT["d"]
    times = data.get_events().times
    assert times is not None
    return cut if np.mean(times >= cut * TICKS_PER_UNIT) <= MAX_VALIDATION_FRACTION else None


def _sample_pairs(data: Interactions, max_pairs: int, max_items: int) -> Interactions:
    """Keep the most popular items and a sample of users, so that any model is cheap to fit."""
    if len(data) <= max_pairs and data.n_items <= max_items:
        return data
    pairs = data.get_pairs()
    is_popular = np.zeros(data.n_items, dtype=bool)
    is_popular[np.argsort(-data.item_counts, kind="stable")[:max_items]] = True
    user_fraction = max_pairs / np.count_nonzero(is_popular[pairs.items])
    is_sampled = np.random.default_rng(0).random(data.n_users) < user_fraction
    return data.select(is_popular[pairs.items] & is_sampled[pairs.users])
