"""The base class of all models: fitting, updating, saving and restoring."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any, ClassVar, Self, Unpack, get_args

from prefs_recs.calibration.feature_selection import (
    FeatureSettings,
    fit_cold_start,
    select_features,
)
from prefs_recs.calibration.half_life import TrendPolicy, format_half_life
from prefs_recs.calibration.history import HistoryPolicy, calibrate_history, needs_history_stage
from prefs_recs.calibration.holdout import (
    MAX_HOLDOUT_PAIRS,
    ValidationEvaluator,
    create_random_holdout,
)
from prefs_recs.calibration.proxy import ProxyProvider, create_proxy
from prefs_recs.calibration.trend import calibrate_trend
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.cold_start import ColdStartScorer
from prefs_recs.inference.history import HistorySettings, HistoryStage
from prefs_recs.inference.scorer import InferenceCache, Scorer
from prefs_recs.inference.trend import Trend, TrendSettings
from prefs_recs.io.incremental import apply_update
from prefs_recs.io.loader import Source, load
from prefs_recs.io.options import LoadOptions, document_options
from prefs_recs.models.discovery import PLUGIN_GROUP, find_registered_name
from prefs_recs.models.epochs import VALIDATION_CURVE_KEY, EpochMixin
from prefs_recs.models.hyperparameters import get_param_defaults, model_params
from prefs_recs.models.inference_mixin import InferenceMixin
from prefs_recs.runtime.arrays import Array, is_all_finite
from prefs_recs.runtime.errors import PrefsError, logger, require_choice
from prefs_recs.runtime.filesystem import PathLike
from prefs_recs.runtime.progress import name_phase
from prefs_recs.runtime.resources import limit_threads, require_memory, resolve_thread_count
from prefs_recs.runtime.threads import limit_blas_threads
from prefs_recs.runtime.type_checks import check_types
from prefs_recs.storage.model_file import ModelSnapshot, write_model

# Stored among the resolved hyperparameters, but not part of `Recommender.resolved`.
_CHOSEN_NAMES_KEY = "chosen_on_holdout"
_HISTORY_PREFIX = "history_stage."  # of the stage's arrays, which are stored beside the model's
_TREND_KEY = "trend.item_fractions"  # also stored beside the model's arrays


@dataclass(frozen=True)
class _FittedState:
    """Everything that a fit produces, apart from the attributes that `learn` sets."""

    data: Interactions
    settings: dict[str, Any]  # the hyperparameters as given, and the seed
    resolved: dict[str, Any]
    trend: Trend | None = None
    history: HistoryStage | None = None
    cold_start: ColdStartScorer | None = None
    cache: InferenceCache = field(default_factory=InferenceCache)
    has_holdout: bool = False  # whether `_calibrate_params` got a holdout to search on


@model_params
class Recommender(EpochMixin, InferenceMixin):
    """The base class of all models.

    A subclass implements `learn` and `score`, and any of the optional methods. Its constructor's
    keywords are its hyperparameters. Store each in an attribute of the same name.
    """

    _is_built_in: ClassVar[bool] = False
    _fitted_state: _FittedState | None = field(default=None, init=False)

    def __init_subclass__(cls, built_in: bool = False) -> None:
        """Mark a class that is thread-safe, returns new float32 scores and never writes to its
        learned arrays. A subclass may break these rules, so it does not inherit the mark."""
        super().__init_subclass__()
        cls._is_built_in = built_in
        require_choice("trend_policy", cls.trend_policy, get_args(TrendPolicy.__value__))
        if built_in and cls.trend_policy == "on_request":
            cls.trend_policy = "event_logs"
        require_choice("history_policy", cls.history_policy, get_args(HistoryPolicy.__value__))
        if built_in and cls.history_policy == "on_request":
            cls.history_policy = "learned"

    def __repr__(self) -> str:
        fitted = f", fitted on {self.data.describe_size()}" if self._fitted_state else ""
        return f"<{type(self).__name__} {self.spec}{fitted}>"

    @check_types
    @document_options(LoadOptions)
    def fit(self, data: Source, **load_options: Unpack[LoadOptions]) -> Self:
        """Fit the model to anything that `load` accepts, and return it.

        If fitting fails, the model is unchanged.
        """
        working_copy = copy.copy(self)
        with limit_threads(self.threads):
            working_copy._run_fit(load(data, **load_options))
        return self._adopt_attributes(working_copy)

    @check_types
    @document_options(LoadOptions)
    def update(self, data: Source | None = None, **load_options: Unpack[LoadOptions]) -> Self:
        """Add new events, users and items without a full refit, and return the model.

        Events that the model already has are not counted again. `items` adds rows to the item
        table or replaces them. The resolved hyperparameters do not change. If the update fails,
        the model is unchanged.
        """
        previous_state = self._get_fitted_state()
        with limit_threads(self.threads):
            updated_data = apply_update(previous_state.data, data, load_options)
        if updated_data is previous_state.data:
            logger.warning("The model already has all of these events.")
            return self
        if self._is_built_in:
            working_copy = copy.copy(self)
        else:
            # A plugin may write to its arrays. The memo prevents copies of the training data.
            memo = {id(shared): shared for shared in (previous_state, previous_state.data)}
            working_copy = copy.deepcopy(self, memo)
        with limit_threads(self.threads):
            working_copy._run_update(updated_data)
        return self._adopt_attributes(working_copy)

    @check_types
    def save(self, path: PathLike) -> None:
        """Write the model and its training data to one file, which `load_model` opens."""
        fitted, state = self._get_fitted_state(), self.state()
        if (name := find_registered_name(type(self))) is None:
            raise PrefsError(
                f"{type(self).__name__} cannot be saved, because it is not an installed plugin and "
                f"could not be loaded. Register it in the entry-point group {PLUGIN_GROUP}."
            )
        neighbours = fitted.cold_start.content_neighbours if fitted.cold_start else None
        history_state = fitted.history.state() if fitted.history else {}
        state = state | {_HISTORY_PREFIX + key: array for key, array in history_state.items()}
        if fitted.trend:
            state[_TREND_KEY] = fitted.trend.item_fractions
        snapshot = ModelSnapshot(
            name, fitted.settings, fitted.resolved, fitted.data, state, neighbours
        )
        write_model(snapshot, path)

    @classmethod
    def from_snapshot(cls, snapshot: ModelSnapshot, threads: int | None, device: str) -> Self:
        """Create the fitted model that a model file describes."""
        runtime_params = {"threads": threads, "device": device}
        model = cls.from_settings(snapshot.settings | runtime_params, snapshot.name)
        model._init_fitted_state(snapshot.data, snapshot.settings, snapshot.resolved)
        state = dict(snapshot.state)
        history_keys = [key for key in state if key.startswith(_HISTORY_PREFIX)]
        history_state = {key.removeprefix(_HISTORY_PREFIX): state.pop(key) for key in history_keys}
        trend_fractions = state.pop(_TREND_KEY, None)
        model.restore(state)
        model._restore_trend(trend_fractions)
        model._restore_history(history_state)
        features = FeatureSettings.from_resolved(snapshot.resolved)
        if features and snapshot.content_neighbours is not None:
            cold_start = ColdStartScorer.restore(
                snapshot.data,
                features.cold_start_columns,
                snapshot.content_neighbours,
                features.score_scale,
            )
            model._extend_fitted_state({}, cold_start=cold_start)
        snapshot.data.prepare_lookups()
        return model

    @property
    def data(self) -> Interactions:
        """The training data."""
        return self._get_fitted_state().data

    @property
    def resolved(self) -> dict[str, Any]:
        """A copy of the hyperparameter values that `fit` used, and of the "weighting" rule."""
        resolved = self._get_fitted_state().resolved
        hidden_keys = (_CHOSEN_NAMES_KEY, VALIDATION_CURVE_KEY)
        return {name: value for name, value in resolved.items() if name not in hidden_keys}

    def get_chosen_params(self) -> dict[str, Any]:
        """Return the part of `resolved` that `fit` chose on a holdout of the training data."""
        resolved = self._get_fitted_state().resolved
        return {name: resolved[name] for name in resolved.get(_CHOSEN_NAMES_KEY, ())}

    def create_scorer(self) -> Scorer:
        """Return the view of this fitted model that inference and evaluation use."""
        fitted = self._get_fitted_state()
        return Scorer(
            model=self,
            device=self.get_compute_device(),
            cache=fitted.cache,
            is_thread_safe=self.thread_safe,
            skip_score_validation=self._is_built_in,
            trend=fitted.trend,
            is_trend_requested=self.half_life != "default" or self.trend_policy == "always",
            cold_start=fitted.cold_start,
            history=fitted.history,
        )

    def _get_fitted_state(self) -> _FittedState:
        if self._fitted_state is None:
            raise PrefsError(f"This {type(self).__name__} is not fitted. Call fit(data) first.")
        return self._fitted_state

    def _adopt_attributes(self, working_copy: Self) -> Self:
        """Publish a successful fit in one step: its `_FittedState` and what `learn` has set."""
        vars(self).update(vars(working_copy))
        return self

    # The methods below run only on a working copy that no caller can see.

    def _run_fit(self, data: Interactions) -> None:
        self._fitted_state = None  # the defaults must not depend on a previous fit
        settings, derived = self.settings(), self.derived_settings(data)
        resolved = {
            name: derived.get(name) if value is None else value for name, value in settings.items()
        }
        self._init_fitted_state(data, settings | {"seed": self.seed}, resolved)
        self._fit_features()
        with self._guard_training():
            self._choose_params(data)
            with name_phase("Fitting the model"):
                self.learn(data)
        get_proxy = self._create_proxy_provider()
        self._fit_trend(get_proxy)
        self._fit_history(get_proxy)
        self._fit_cold_start()

    def _run_update(self, data: Interactions) -> None:
        previous_state = self._get_fitted_state()
        previous_data, resolved = previous_state.data, dict(previous_state.resolved)
        has_new_metadata = data.item_metadata is not previous_data.item_metadata
        if has_new_metadata:
            resolved.pop("features", None)
        self._init_fitted_state(data, previous_state.settings, resolved)
        if has_new_metadata:
            self._fit_features()
        if data.matrix is not previous_data.matrix or (
            has_new_metadata and "features" in self.resolved
        ):
            with self._guard_training(), name_phase("Updating the model"):
                if self._can_warm_start():
                    self.learn_more(data, previous_data)
                else:
                    self.learn(data)
        get_proxy = self._create_proxy_provider()
        has_first_times = data.has_global_time_order and not previous_data.has_global_time_order
        if has_first_times:
            self._fit_trend(get_proxy)
        else:
            self._restore_trend()
        has_new_types = data.schema.event_rules != previous_data.schema.event_rules
        if has_first_times or has_new_types or self._needs_history_calibration(previous_data):
            self._fit_history(get_proxy)
        else:
            self._restore_history()
        self._fit_cold_start()

    def _init_fitted_state(
        self, data: Interactions, settings: dict[str, Any], resolved: dict[str, Any]
    ) -> None:
        self.get_compute_device()  # reports a missing GPU before any work is done
        weighting = {"weighting": asdict(data.weighting)}
        self._fitted_state = _FittedState(data, settings, weighting | resolved)

    def _extend_fitted_state(self, resolved: dict[str, Any], **components: Any) -> None:
        fitted = self._get_fitted_state()
        self._fitted_state = replace(fitted, resolved=fitted.resolved | resolved, **components)

    @contextmanager
    def _guard_training(self) -> Iterator[None]:
        """Check the memory before training, limit BLAS during it, and detect divergence after."""
        require_memory(self.memory_needed(self.data), f"Fitting {self.spec}", self.memory_advice)
        with limit_blas_threads(resolve_thread_count(self.threads)):
            yield
        if self.supports("state") and not all(map(is_all_finite, self.state().values())):
            raise PrefsError(f"Training {self.spec} diverged. Lower its learning rate.")

    def _can_warm_start(self) -> bool:
        """An inherited `learn_more` would not update what an overriding `learn` adds."""
        for cls in type(self).__mro__:
            if "learn_more" in vars(cls) or "learn" in vars(cls):
                break
        return "learn_more" in vars(cls)

    def _create_holdout(
        self, data: Interactions, max_pairs: int = MAX_HOLDOUT_PAIRS
    ) -> ValidationEvaluator | None:
        holdout = create_random_holdout(data, self.seed, self.get_compute_device(), max_pairs)
        self._extend_fitted_state({}, has_holdout=holdout is not None)
        return holdout

    def _choose_params(self, data: Interactions) -> None:
        params = self._calibrate_params(data)
        self._extend_fitted_state(params)
        if self._get_fitted_state().has_holdout:
            # If the model has grids, `params` may also repeat values that were not searched.
            self._record_chosen_params(self._param_grids or params)

    def _record_chosen_params(self, names: Iterable[str]) -> None:
        if all_names := list(dict.fromkeys([*self.get_chosen_params(), *names])):
            self._extend_fitted_state({_CHOSEN_NAMES_KEY: all_names})

    def _fit_features(self) -> None:
        if features := select_features(self.data, self.feature_usage, self.spec):
            self._extend_fitted_state(features.to_resolved())

    def _fit_cold_start(self) -> None:
        features = FeatureSettings.from_resolved(self.resolved)
        if features and (cold_start := fit_cold_start(self.create_scorer(), features)):
            features = features._replace(score_scale=cold_start.score_scale)
            self._extend_fitted_state(features.to_resolved(), cold_start=cold_start)

    def _create_proxy_provider(self) -> ProxyProvider:
        """Return a function that fits a proxy once for each holdout method."""

        def fit_model(train: Interactions) -> Scorer:
            changes = self._get_fixed_epoch_settings() | self.probe_settings()
            proxy = self.clone_with_settings(changes | {"half_life": None})
            vars(proxy)["history_policy"] = "never"
            return proxy.fit(train).create_scorer()

        return cache(partial(create_proxy, self.data, fit_model, self.seed))

    def _fit_trend(self, get_proxy: ProxyProvider) -> None:
        # A plugin with its own default for `half_life` handles time itself.
        owns_half_life = get_param_defaults(type(self)).get("half_life", "default") != "default"
        if owns_half_life or self.trend_policy == "never":
            return
        with name_phase("Calibrating the trend"):
            trend, searched_names = calibrate_trend(
                self.data, self.half_life, self.trend_policy, self.fixed_trend_params, get_proxy
            )
        if trend is None:
            self._extend_fitted_state({"half_life": None})
        else:
            half_life = format_half_life(trend.half_life, self.data)
            self._extend_fitted_state({"half_life": half_life, "trend": asdict(trend)})
            self._record_chosen_params(
                name if name == "half_life" else "trend" for name in searched_names
            )
            self._restore_trend()

    def _restore_trend(self, item_fractions: Array | None = None) -> None:
        """Create the trend of the training data, with the resolved parameters."""
        if params := self.resolved.get("trend"):
            trend = Trend(self.data, TrendSettings(**params), item_fractions)
            self._extend_fitted_state({}, trend=trend)

    def _fit_history(self, get_proxy: ProxyProvider) -> None:
        policy, trend = self.history_policy, self._get_fitted_state().trend
        is_requested = policy == "learned" if self.rescore_history is None else self.rescore_history
        is_learned = is_requested and policy != "never" and needs_history_stage(self.data)
        if not is_learned and policy != "repeat":
            return
        with name_phase("Calibrating the history stage"):
            settings, is_chosen = calibrate_history(
                self.data, policy, trend.settings if trend else None, get_proxy
            )
        self._extend_fitted_state({"history_stage": asdict(settings)})
        self._record_chosen_params(["history_stage"] if is_chosen else [])
        self._restore_history()

    def _needs_history_calibration(self, previous_data: Interactions) -> bool:
        """Whether the updated data may need a stage, or may now be large enough to learn one."""
        if (stage := self.resolved.get("history_stage")) is None:
            return self.data.matrix is not previous_data.matrix
        has_default_weights = (
            stage["floor"] is None and "history_stage" not in self.get_chosen_params()
        )
        # Retry only when the size passes a power of 2, because an attempt fits a proxy model.
        return has_default_weights and len(self.data).bit_length() > len(previous_data).bit_length()

    def _restore_history(self, state: dict[str, Array] | None = None) -> None:
        if params := self.resolved.get("history_stage"):
            trend = self._get_fitted_state().trend
            stage = HistoryStage(
                self.data, HistorySettings(**params), trend.lift if trend else None
            )
            stage.restore(state or stage.state())  # computes the arrays before the first request
            self._extend_fitted_state({}, history=stage)
