"""The hyperparameters that every model has, and the conversion between models and settings."""

import copy
from inspect import Parameter
from typing import Any, ClassVar, Self

from prefs_recs.calibration.half_life import validate_half_life
from prefs_recs.models.hyperparameters import (
    RUNTIME_PARAMS,
    define_param,
    format_spec,
    get_non_default_params,
    get_param_defaults,
    model_params,
    validate_params,
)
from prefs_recs.models.interface import ModelInterface
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.errors import PrefsError, require_choice
from prefs_recs.runtime.validation import (
    make_choice_validator,
    validate_boolean,
    validate_non_negative_int,
    validate_positive_int,
)


class _RecordsConstructorArguments:
    """Remembers the constructor's keywords, because a plugin's `__init__` need not call ours."""

    _constructor_kwargs: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance._constructor_kwargs = kwargs
        return instance


@model_params
class ConfigurableModel(ModelInterface, _RecordsConstructorArguments):
    seed: int = define_param(
        default=0, validator=validate_non_negative_int, doc="The seed of all random choices."
    )
    threads: int | None = define_param(
        default=None,
        validator=validate_positive_int,
        doc="The number of threads. The default is one for each core.",
    )
    device: str = define_param(
        default="cpu",
        validator=make_choice_validator("cpu", "cuda"),
        doc="Where array operations run: cpu or cuda.",
    )
    half_life: str | float | None = define_param(
        default="default",
        validator=validate_half_life,
        doc="How fast an event's contribution to the trend decays: auto, none, or a duration such "
        "as 7d. The default is auto for a built-in model's forecast from an event log, and "
        "otherwise none.",
    )
    rescore_history: bool | None = define_param(
        default=None,
        validator=validate_boolean,
        doc="Whether a learned stage rescores the items that a user has viewed, put in the cart or "
        "bought. The default is true for a built-in personalised model.",
    )

    # `from_settings` overrides this on the instance, with the name in the SPEC.
    _spec_name: ClassVar[str] = ""
    # The latest result of `_filter_unset_params`.
    _param_grids: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        validate_params(self)
        if self.trend_policy == "never" and self.half_life not in ("default", "none", None):
            raise PrefsError(
                f"half_life has no effect on {self.name}. Remove it, or use the model "
                "'trending' to rank by recent popularity."
            )
        if self.history_policy in ("never", "repeat") and self.rescore_history is not None:
            raise PrefsError(f"rescore_history has no effect on {self.name}. Remove it.")

    @classmethod
    def from_settings(cls, settings: dict[str, Any], name: str) -> Self:
        """Create a model. The common hyperparameters work even if its constructor lacks them."""
        own_defaults, all_defaults = get_param_defaults(cls), cls._get_all_param_defaults()
        for param in settings:
            require_choice(f"{name} hyperparameter", param, all_defaults)
        required = [param for param, default in own_defaults.items() if default is Parameter.empty]
        if missing := [param for param in required if param not in settings]:
            raise PrefsError(f"{name} needs a value for {', '.join(missing)}.")
        own_params = {param: settings[param] for param in settings if param in own_defaults}
        common_params = {param: settings[param] for param in settings if param not in own_defaults}
        model = cls(**own_params)
        ConfigurableModel(**common_params)  # validates them
        vars(model).update(common_params, _constructor_kwargs=settings, _spec_name=name)
        return model

    @property
    def spec(self) -> str:
        """The model's name and the hyperparameters that differ from their defaults."""
        return format_spec(self._get_spec_name(), self.get_non_default_settings())

    @property
    def has_explicit_seed(self) -> bool:
        """Whether the user chose the seed. If not, a comparison applies its own."""
        default_seed = self._get_all_param_defaults()["seed"]
        return "seed" in self._constructor_kwargs or self.seed != default_seed

    def settings(self) -> dict[str, Any]:
        """Return each hyperparameter's value as it was given, or its default."""
        names = [name for name in get_param_defaults(type(self)) if name not in RUNTIME_PARAMS]
        if "half_life" not in names:
            names.append("half_life")
        if self.trend_policy == "never":
            names.remove("half_life")
        names = [name for name in names if name != "rescore_history"]
        if self.rescore_history is not None:
            names.append("rescore_history")
        # A plugin may store an argument under another name.
        values = self._constructor_kwargs | vars(self)
        return {name: values[name] for name in names if name in values}

    def get_non_default_settings(self) -> dict[str, Any]:
        """Return the part of `settings` that differs from the defaults."""
        return get_non_default_params(self.settings(), self._get_all_param_defaults())

    def clone_with_settings(self, changes: dict[str, Any]) -> Self:
        """Return an unfitted model with the same hyperparameters, except for `changes`."""
        runtime_params = {name: getattr(self, name) for name in RUNTIME_PARAMS}
        return self.from_settings(self.settings() | runtime_params | changes, self._get_spec_name())

    def with_runtime(
        self, *, seed: int | None = None, threads: int | None = None, device: str | None = None
    ) -> Self:
        """Return a shallow copy with another `seed`, `threads` or `device`."""
        model = copy.copy(self)
        changes = {"seed": seed, "threads": threads, "device": device}
        vars(model).update({name: value for name, value in changes.items() if value is not None})
        return model

    def get_compute_device(self) -> Device:
        """Return the device for `device` and `threads`. It raises if there is no usable GPU."""
        return Device.from_name(self.device, self.threads)

    @classmethod
    def _get_all_param_defaults(cls) -> dict[str, Any]:
        return get_param_defaults(ConfigurableModel) | get_param_defaults(cls)

    def _get_spec_name(self) -> str:
        # A subclass does not inherit `name`, because it is a different model.
        return self._spec_name or str(vars(type(self)).get("name", type(self).__name__))

    def _filter_unset_params(self, param_grids: dict[str, Any]) -> dict[str, Any]:
        """Keep the grids of the hyperparameters that the user left at None.

        The caller removes any grid that it does not search, because `fit` reports the others.
        """
        settings = self.settings()
        grids = {name: grid for name, grid in param_grids.items() if settings[name] is None}
        vars(self)["_param_grids"] = grids
        return grids
