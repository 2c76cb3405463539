"""The data, split, evaluation configuration and metrics that all models in a comparison share."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.splits import SplitConfig, infer_split_method
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import Metric, MetricSpecs, parse_metrics
from prefs_recs.evaluation.options import EvaluationOptions, SplitOptions, partition_options
from prefs_recs.evaluation.protocols import create_ground_truth, has_held_out_users, is_session_data
from prefs_recs.evaluation.split_api import create_split_config
from prefs_recs.experiments.arguments import reject_split_options
from prefs_recs.io.loader import Source, load, load_train_test, replace_blocklist


class FoldKey(NamedTuple):
    """Identifies a fold, or the validation split of that fold's training set."""

    fold: int = 0
    is_validation: bool = False
    seed_offset: int = 0


@dataclass(eq=False)
class Experiment:
    """The inputs that are common to every trial.

    Attributes:
        data: The data to split or, if there is `test_data`, the training set.
        test_data: A test set that the user supplied. `split` then only defines validation.
    """

    data: Interactions
    test_data: Interactions | None
    split: SplitConfig
    config: EvaluationConfig
    metrics: list[Metric]

    def __post_init__(self) -> None:
        # Only the latest fold is cached, so that k folds do not take k times the memory.
        self._cached_fold: tuple[FoldKey, GroundTruth] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_fold": None}

    @classmethod
    def from_sources(
        cls,
        data: Source,
        test: Source | None,
        metric_specs: MetricSpecs | None,
        options: Mapping[str, Any],
        *,
        seed: int,
        uses_validation: bool = False,
    ) -> Self:
        """Validate the options and load the data.

        Args:
            options: Any of `ExperimentOptions`.
            uses_validation: Whether a validation split is needed. Only then may split options be
                combined with `test`.
        """
        split_options, other_options = partition_options(options, SplitOptions)
        evaluation_options, load_options = partition_options(other_options, EvaluationOptions)
        config = EvaluationConfig.from_options(evaluation_options)
        metrics = parse_metrics(metric_specs)
        if test is None:
            train, test_data = load(data, **load_options), None
            split = create_split_config(train, split_options, seed)
            is_by_user = split.method == "users"
        else:
            train, test_data = load_train_test(data, test, **load_options)
            train = replace(train, split_method=infer_split_method(train, test_data))
            is_by_user = has_held_out_users(train, test_data)
            method = "users" if is_by_user else train.split_method
            split = create_split_config(train, {"split": method} | split_options, seed)
            changes_test_set = split.folds > 1 or max(split.min_counts) > 1 or split.cut is not None
            if changes_test_set or not uses_validation:
                reject_split_options("--test", split_options)
        if isinstance(data, Interactions):
            train = extend_blocklist(train, data.blocklist)
        if is_by_user and is_session_data(train, test_data or train):
            config = replace(config, include_seen=True)
        return cls(train, test_data, split, config.read_pairs(train), metrics)

    def get_ground_truth(self, fold_key: FoldKey) -> GroundTruth:
        cached_fold = self._cached_fold  # read once, because worker threads share the experiment
        if cached_fold is not None and cached_fold[0] == fold_key:
            return cached_fold[1]
        split = replace(self.split, seed=self.split.seed + fold_key.seed_offset)
        if self.test_data is None:
            train, test = next(islice(split.apply(self.data), fold_key.fold, None))
        else:
            train, test = self.data, self.test_data
        if fold_key.is_validation:
            train, test = next(split.to_validation_config().apply(train))
        truth = create_ground_truth(train, test, self.config)
        self._cached_fold = (fold_key, truth)
        return truth

    @property
    def has_random_split(self) -> bool:
        return self.test_data is None and self.split.is_random(self.data)

    @cached_property
    def description(self) -> dict[str, Any]:
        """Everything that determines a result, except the model and the code."""
        test_data = self.test_data
        description = {
            "data_fingerprint": self.data.compute_fingerprint(),
            "test_fingerprint": None if test_data is None else test_data.compute_fingerprint(),
            "split": asdict(self.split),
            "protocol": self.config.describe(),
            "metrics": [str(metric) for metric in self.metrics],
        }
        if self.data.blocklist:
            description["blocklist"] = list(self.data.blocklist)
        return description


def extend_blocklist(data: Interactions, source: Any) -> Interactions:
    """Add the ids of a file or a list to the blocklist. A fitted model's own ids always apply."""
    blocklist = tuple(sorted({*data.blocklist, *replace_blocklist(data, source).blocklist}))
    return data if blocklist == data.blocklist else replace(data, blocklist=blocklist)
