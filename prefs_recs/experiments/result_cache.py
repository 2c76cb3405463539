"""An on-disk cache of evaluation results, keyed by a hash of everything that could change them."""

import hashlib
import json
import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from prefs_recs.data.interactions import Interactions
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.experiment import Experiment, FoldKey
from prefs_recs.models.base import Recommender
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.filesystem import get_cache_directory, write_text
from prefs_recs.runtime.version import (
    compute_package_fingerprint,
    compute_source_fingerprint,
    list_installed_versions,
)

MAX_AGE_SECONDS = 30 * 24 * 60 * 60
_PICKLING_ERRORS = (pickle.PicklingError, AttributeError, TypeError)
_DATAFRAME_FIELDS = ("per_user", "user_counts")


class ResultCache:
    """The cached results of one experiment, with one JSON file per model and fold."""

    def __init__(self, experiment: Experiment) -> None:
        self._directory = get_cache_directory() / "results"
        self._experiment_key = [
            experiment.description,
            _hash_training_context(experiment.data),
            compute_source_fingerprint(),
            list_installed_versions(),
        ]
        self._delete_expired_files()

    def load(self, model: Recommender, fold_key: FoldKey) -> Evaluation | None:
        """Return the cached result, or None if it is missing or unreadable."""
        try:
            return _decode_evaluation(json.loads(self._get_path(model, fold_key).read_bytes()))
        except (OSError, ValueError, KeyError, *_PICKLING_ERRORS):
            return None

    def store(self, model: Recommender, fold_key: FoldKey, result: Evaluation) -> None:
        fields = _encode_evaluation(result)
        try:
            # The directory is private because results contain user ids.
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_text(self._get_path(model, fold_key), json.dumps(fields, default=float))
        except (OSError, PrefsError, *_PICKLING_ERRORS) as error:
            logger.warning("Cannot cache the result of %s: %s", result.model, error)

    def _delete_expired_files(self) -> None:
        with suppress(OSError):
            for path in self._directory.glob("*.json"):
                if path.stat().st_mtime < time.time() - MAX_AGE_SECONDS:
                    path.unlink()

    def _get_path(self, model: Recommender, fold_key: FoldKey) -> Path:
        class_fingerprints = [
            (cls.__qualname__, compute_package_fingerprint(cls.__module__.split(".")[0]))
            for cls in type(model).__mro__
            if issubclass(cls, Recommender)
        ]
        runtime_params = [model.seed, model.threads, model.device]
        key = [self._experiment_key, fold_key, class_fingerprints, runtime_params]
        digest = hashlib.sha256(repr(key).encode())
        # Different values can have the same SPEC or repr, but not the same pickle.
        # The pickle is only hashed, and never loaded.
        for name_and_value in model.settings().items():
            digest.update(pickle.dumps(name_and_value))
        return self._directory / f"{digest.hexdigest()}.json"


def _hash_training_context(data: Interactions) -> str:
    """Hash what a model can read from `data`, but the data fingerprint does not cover."""
    table = data.item_metadata
    context = (data.split_method, data.fixed_weighting, table.title_col, table.is_complete)
    digest = hashlib.sha256(repr((context, list(table.columns))).encode())
    for column in (table.items.ids, *table.columns.values()):
        digest.update(repr(column.tolist()).encode())
    return digest.hexdigest()


def _encode_evaluation(result: Evaluation) -> dict[str, Any]:
    frames = {name: getattr(result, name).to_dict("list") for name in _DATAFRAME_FIELDS}
    without_trend = result.without_trend and _encode_evaluation(result.without_trend)
    users = result.per_user.index.tolist()
    return vars(result) | frames | {"users": users, "without_trend": without_trend}


def _decode_evaluation(fields: dict[str, Any]) -> Evaluation:
    users = pd.Index(fields.pop("users"), name="user")
    frames = {name: pd.DataFrame(fields[name], users) for name in _DATAFRAME_FIELDS}
    if fields["without_trend"]:
        fields["without_trend"] = _decode_evaluation(fields["without_trend"])
    return Evaluation(**fields | frames)
