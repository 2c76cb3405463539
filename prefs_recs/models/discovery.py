"""The names of the built-in models and of the installed plugins."""

import re
from contextlib import suppress
from importlib import import_module
from typing import Any

from prefs_recs.runtime.errors import PrefsError, make_unknown_name_error

PLUGIN_GROUP = "prefs_recs.models"
# Class names by model name. Each class is in the module of that name, which is imported on demand.
BUILT_IN_MODELS = {
    "prefs2vec": "Prefs2Vec",
    "prin": "PRIN",
    "nnmf": "NNMF",
    "wrmf": "WRMF",
    "bpr": "BPR",
    "wsr": "WSR",
    "rp3beta": "RP3Beta",
    "ease": "EASE",
    "popularity": "Popularity",
    "trending": "Trending",
    "repeat": "Repeat",
    "nextitem": "NextItem",
    "auto": "Auto",
}
# The names that other libraries and papers use, keyed by the SPEC of the most similar model.
_EXTERNAL_NAMES = {
    "wrmf": "als ials implicitals implicitmf alternatingleastsquares wmf wals mf svd puresvd",
    "nnmf": "nmf funksvd biasedmf biasedsvd svdpp pmf",
    "bpr": "bprmf mfbpr bayesianpersonalizedranking warp lightfm",
    "wsr:side=item": "itemknn iknn itemcf itemitem knn cosine bm25",
    "wsr:side=user": "userknn uknn usercf useruser",
    "ease": "slim easer slimelastic admmslim",
    "rp3beta": "p3alpha p3 rp3",
    "nextitem": "sasrec bert4rec gru4rec hstu caser fpmc narm stamp srgnn",
    "prefs2vec:side=item": "item2vec prod2vec word2vec",
    "prin": "multvae multivae multdae recvae ncf neumf lightgcn ngcf",
    "popularity": "mostpop mostpopular toppop toppopular pop popular itempop bestsellers",
}


class PluginLoadError(PrefsError):
    """An installed plugin cannot be imported, or is not a model class."""


def list_model_names() -> list[str]:
    return [*BUILT_IN_MODELS, *_find_plugin_entry_points()]


def load_registered_class(name: str) -> Any:
    """Import the object that is registered as the model `name`."""
    if name in BUILT_IN_MODELS:
        return getattr(import_module(f"prefs_recs.models.{name}"), BUILT_IN_MODELS[name])
    if (entry_point := _find_plugin_entry_points().get(name)) is None:
        raise _make_unknown_model_error(name)
    try:
        return entry_point.load()
    except (Exception, SystemExit) as error:
        raise PluginLoadError(
            f"The plugin {name!r} ({entry_point.value}) failed to load: {error!r}"
        ) from error


def find_registered_name(cls: type) -> str | None:
    """Return the name under which another process can load `cls`, if there is one."""
    for name, class_name in BUILT_IN_MODELS.items():
        if cls.__name__ == class_name and load_registered_class(name) is cls:
            return name
    for name in _find_plugin_entry_points():
        with suppress(PluginLoadError):
            if load_registered_class(name) is cls:
                return name
    return None


def _make_unknown_model_error(name: str) -> PrefsError:
    normalised_name = re.sub(r"[^a-z0-9]", "", name.lower())
    for spec, external_names in _EXTERNAL_NAMES.items():
        if normalised_name in external_names.split():
            return PrefsError(
                f"Unknown model {name!r}. Did you mean {spec!r}? It is the most similar built-in "
                f"model. Choose from: {', '.join(list_model_names())}."
            )
    return make_unknown_name_error("model", name, list_model_names())


def _find_plugin_entry_points() -> dict[str, Any]:
    """Return entry points by name, without importing them. None can replace a built-in model."""
    from importlib.metadata import entry_points

    by_name = {entry.name.lower(): entry for entry in entry_points(group=PLUGIN_GROUP)}
    return {name: entry for name, entry in sorted(by_name.items()) if name not in BUILT_IN_MODELS}
