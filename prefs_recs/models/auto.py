"""Automatic model selection within a time budget."""

import time
from typing import Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np
from scipy import sparse

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.splits import SplitConfig
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.evaluator import evaluate_model
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import Metric, parse_metric
from prefs_recs.evaluation.protocols import (
    FoldInGroundTruth,
    PrefixGroundTruth,
    create_ground_truth,
)
from prefs_recs.inference.scorer import Scorer
from prefs_recs.io.loader import Source, load
from prefs_recs.io.options import LoadOptions, document_options
from prefs_recs.models.base import Recommender
from prefs_recs.models.hyperparameters import define_param, model_params
from prefs_recs.models.registry import make_model
from prefs_recs.models.selection import OPTIONAL_MODELS, list_applicable_models
from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.filesystem import PathLike
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.resources import limit_threads
from prefs_recs.runtime.validation import validate_boolean, validate_positive
from prefs_recs.runtime.worker_process import WorkerProcess

VALIDATION_FRACTION = 0.1
MAX_VALIDATION_USERS = 10_000
REFIT_TIME_RATIO = 1.15  # the refit has more data than the trial
SMALL_DATA_SPEC = "wsr"  # used if there is too little data for a validation split
# The models from the cheapest to the most expensive. The baselines run before them.
TRIAL_ORDER = ("ease", "wsr", "prin", "rp3beta", "nextitem", "wrmf", "prefs2vec")
_TRIAL_SPECS = {"prin": "prin:engine=exact"}


class AutoTrial(NamedTuple):
    model: str
    value: float | None  # of the metric, or None if the trial failed
    seconds: float
    error: str | None = None


def _validate_metric(name: str, value: Any) -> None:
    if parse_metric(str(value)).kind not in ("ndcg", "precision", "recall", "map", "mrr", "hit"):
        raise PrefsError(f"{name} must be a ranking accuracy metric such as ndcg@10, not {value}.")


@model_params
class Auto(Recommender):
    """The best model on a validation split, refitted on all the data.

    After `fit`, it delegates to the model in `winner`, which is also what `save` writes. `trials`
    has the result of each model that was tried.
    """

    budget: float = define_param(
        default=180,
        validator=validate_positive,
        doc="The time limit in seconds for the trials and the refit. Slower models are skipped.",
    )
    metric: str = define_param(
        default="ndcg@10", validator=_validate_metric, doc="The validation metric to maximise."
    )
    include_seen: bool = define_param(
        default=False,
        validator=validate_boolean,
        doc="Whether seen items are candidates during validation.",
    )

    name = "auto"
    # Whether validation holds out whole users. By default, it does so if they are sessions.
    _holds_out_users: ClassVar[bool | None] = None

    def set_validation_protocol(self, truth: GroundTruth) -> None:
        """Make `fit` validate by the protocol of `truth`. No test event is used."""
        self.include_seen |= truth.config.include_seen
        vars(self)["_holds_out_users"] = isinstance(truth, FoldInGroundTruth)

    @document_options(LoadOptions)
    def fit(
        self, data: Source, *, include_seen: bool | None = None, **load_options: Unpack[LoadOptions]
    ) -> Self:
        """Try the models from the cheapest on, log each result, and fit the best one."""
        with limit_threads(self.threads):
            data = load(data, **load_options)
        deadline = time.monotonic() + self.budget
        include_seen = self.include_seen if include_seen is None else include_seen
        self.get_compute_device()  # reports a missing GPU before any work is done
        logger.info("Selecting a model by validation %s, within %g s.", self.metric, self.budget)
        try:
            with limit_threads(self.threads):
                ground_truth = self._split_for_validation(data, include_seen)
        except PrefsError as error:
            logger.warning("There is too little data to select a model. %s", error)
            trials, best_spec = [], SMALL_DATA_SPEC
        else:
            trials = self._run_trials(self._list_specs(data, ground_truth), ground_truth, deadline)
            if (best_trial := _find_best_trial(trials)) is None:
                raise PrefsError(f"No model could be fitted. The first error: {trials[0].error}")
            best_spec = best_trial.model
        logger.info("Fitting %s on all the data.", best_spec)
        self.winner = self._create_model(best_spec).fit(data)
        self.trials, self.include_seen = trials, include_seen
        return self

    @document_options(LoadOptions)
    def update(self, data: Source | None = None, **load_options: Unpack[LoadOptions]) -> Self:
        """Update the winner."""
        self._get_winner().update(data, **load_options)
        return self

    def save(self, path: PathLike) -> None:
        """Save the winner."""
        self._get_winner().save(path)

    def score(self, users: np.ndarray) -> Array:
        return self._get_winner().score(users)

    def score_profiles(self, ratings: sparse.csr_array) -> Array:
        return self._get_winner().score_profiles(ratings)

    def vectors(self, side: str) -> Array:
        return self._get_winner().vectors(side)

    def state(self) -> dict[str, Array]:
        return self._get_winner().state()

    def create_scorer(self) -> Scorer:
        return self._get_winner().create_scorer()

    @property
    def data(self) -> Interactions:
        return self._get_winner().data

    @property
    def resolved(self) -> dict[str, Any]:
        return self._get_winner().resolved

    def get_chosen_params(self) -> dict[str, Any]:
        return self._get_winner().get_chosen_params()

    def _get_winner(self) -> Recommender:
        if "winner" not in vars(self):
            raise PrefsError("This Auto is not fitted. Call fit(data) first.")
        return self.winner

    def _list_specs(self, data: Interactions, ground_truth: GroundTruth) -> list[str]:
        has_prefixes = isinstance(ground_truth, PrefixGroundTruth)
        names = list_applicable_models(
            data,
            predicts_next_events=has_prefixes
            or self._choose_split_method(data) in ("last", "time"),
            include_seen=ground_truth.config.include_seen,
        )
        is_forecast = data.expects_trend or self.half_life not in (None, "default")
        unused_baseline = "popularity" if is_forecast and "trending" in names else "trending"
        # On sessions, `nextitem` is the likely winner, and `rp3beta` is the cheapest alternative.
        order = ["nextitem", "rp3beta", *TRIAL_ORDER] if has_prefixes else TRIAL_ORDER
        names.sort(key=lambda name: order.index(name) if name in order else -1)
        excluded_names = (unused_baseline, *OPTIONAL_MODELS)
        return [_TRIAL_SPECS.get(name, name) for name in names if name not in excluded_names]

    def _choose_split_method(self, data: Interactions) -> str:
        holds_out_users = self._holds_out_users
        if data.schema.has_sessions if holds_out_users is None else holds_out_users:
            return "users"
        if data.split_method:
            return data.split_method
        if data.schema.is_sequential:
            return "last"
        return "time" if data.expects_trend else "random"

    def _split_for_validation(self, data: Interactions, include_seen: bool) -> GroundTruth:
        method, seed = self._choose_split_method(data), self.seed + 1
        split_config = SplitConfig(method=method, test_size=VALIDATION_FRACTION, seed=seed)
        train, validation = next(split_config.apply(data))
        draws = np.random.default_rng(self.seed).random(validation.n_users)
        is_sampled = draws * validation.n_users < MAX_VALIDATION_USERS
        validation = validation.select(is_sampled[validation.get_pairs().users])
        config = EvaluationConfig(include_seen=include_seen)
        ground_truth = create_ground_truth(train, validation, config)
        ground_truth.require_scorable([parse_metric(self.metric)])
        return ground_truth

    def _run_trials(
        self, specs: list[str], ground_truth: GroundTruth, deadline: float
    ) -> list[AutoTrial]:
        """Run the trials in another process, because only a process can be stopped at any time."""
        trials: list[AutoTrial] = []
        metric = parse_metric(self.metric)
        with WorkerProcess(ground_truth) as worker:
            for spec in specs:
                start_time, value, error = time.monotonic(), None, None
                timeout = _compute_timeout(trials, deadline - start_time)
                try:
                    model = self._create_model(spec)
                    value = worker.call(_fit_and_evaluate, model, metric, timeout=timeout)
                except (PrefsError, MemoryError, ImportError) as failure:
                    error = str(failure) or "Out of memory."
                trials.append(AutoTrial(spec, value, time.monotonic() - start_time, error))
                outcome = f"skipped. {error}" if value is None else f"{value:.4f}"
                logger.info("  %s, in %.1f s: %s", spec, trials[-1].seconds, outcome)
        return trials

    def _create_model(self, spec: str) -> Recommender:
        params: dict[str, Any] = {"seed": self.seed, "threads": self.threads, "device": self.device}
        if spec != "popularity":
            params["half_life"] = self.half_life
        if spec.partition(":")[0] in TRIAL_ORDER:  # a baseline has no learned history stage
            params["rescore_history"] = self.rescore_history
        return make_model(spec, **params)


def _compute_timeout(trials: list[AutoTrial], remaining_seconds: float) -> float | None:
    """Leave time to refit either this trial's model or the best so far. The first has no limit."""
    if (best_trial := _find_best_trial(trials)) is None:
        return None
    return min(
        remaining_seconds / (1 + REFIT_TIME_RATIO),
        remaining_seconds - REFIT_TIME_RATIO * best_trial.seconds,
    )


def _find_best_trial(trials: list[AutoTrial]) -> AutoTrial | None:
    successful_trials = [trial for trial in trials if trial.value is not None]
    return max(successful_trials, key=lambda trial: trial.value or 0, default=None)


def _fit_and_evaluate(ground_truth: GroundTruth, model: Recommender, metric: Metric) -> float:
    with name_phase(f"Trying {model.spec}"), limit_threads(model.threads):
        scorer = model.fit(ground_truth.train).create_scorer()
        return evaluate_model(scorer, ground_truth, [metric]).metrics[str(metric)]
