"""Train recommender models on ratings or clicks, and compare them.

    import prefs_recs as pr

    train, test = pr.split(pr.load("sample"))
    model = pr.PRIN().fit(train)
    model.recommend("1", n=5)
    pr.evaluate(model, test)
    pr.compare(["popularity", "ease", "prin"], "sample")

Public names are imported lazily, so that `prefs --help` imports no numeric library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.version import VERSION as __version__

_EXPORT_MODULES = {
    "load": "io.loader",
    "split": "evaluation.split_api",
    "folds": "evaluation.split_api",
    "filter_k_core": "evaluation.split_api",
    "Interactions": "data.interactions",
    "make_model": "models.registry",
    "load_model": "models.registry",
    "export_embeddings": "storage.export",
    "Recommender": "models.base",
    "Query": "inference.query",
    "Range": "models.hyperparameters",
    "Terms": "inference.scorer",
    "Prefs2Vec": "models.prefs2vec",
    "PRIN": "models.prin",
    "NNMF": "models.nnmf",
    "WRMF": "models.wrmf",
    "BPR": "models.bpr",
    "WSR": "models.wsr",
    "RP3Beta": "models.rp3beta",
    "EASE": "models.ease",
    "Popularity": "models.popularity",
    "Trending": "models.trending",
    "Repeat": "models.repeat",
    "NextItem": "models.nextitem",
    "Auto": "models.auto",
    "evaluate": "experiments.evaluate",
    "Evaluation": "evaluation.result",
    "compare": "experiments.compare",
    "Comparison": "experiments.compare",
    "tune": "experiments.tuning",
    "Tuning": "experiments.tuning",
    "write_preview": "experiments.preview",
}
__all__ = ["PrefsError", "__version__"]
__all__ += _EXPORT_MODULES

if TYPE_CHECKING:
    from prefs_recs.data.interactions import Interactions as Interactions
    from prefs_recs.evaluation.result import Evaluation as Evaluation
    from prefs_recs.evaluation.split_api import filter_k_core as filter_k_core
    from prefs_recs.evaluation.split_api import folds as folds
    from prefs_recs.evaluation.split_api import split as split
    from prefs_recs.experiments.compare import Comparison as Comparison
    from prefs_recs.experiments.compare import compare as compare
    from prefs_recs.experiments.evaluate import evaluate as evaluate
    from prefs_recs.experiments.preview import write_preview as write_preview
    from prefs_recs.experiments.tuning import Tuning as Tuning
    from prefs_recs.experiments.tuning import tune as tune
    from prefs_recs.inference.query import Query as Query
    from prefs_recs.inference.scorer import Terms as Terms
    from prefs_recs.io.loader import load as load
    from prefs_recs.models.auto import Auto as Auto
    from prefs_recs.models.base import Recommender as Recommender
    from prefs_recs.models.bpr import BPR as BPR
    from prefs_recs.models.ease import EASE as EASE
    from prefs_recs.models.hyperparameters import Range as Range
    from prefs_recs.models.nextitem import NextItem as NextItem
    from prefs_recs.models.nnmf import NNMF as NNMF
    from prefs_recs.models.popularity import Popularity as Popularity
    from prefs_recs.models.prefs2vec import Prefs2Vec as Prefs2Vec
    from prefs_recs.models.prin import PRIN as PRIN
    from prefs_recs.models.registry import load_model as load_model
    from prefs_recs.models.registry import make_model as make_model
    from prefs_recs.models.repeat import Repeat as Repeat
    from prefs_recs.models.rp3beta import RP3Beta as RP3Beta
    from prefs_recs.models.trending import Trending as Trending
    from prefs_recs.models.wrmf import WRMF as WRMF
    from prefs_recs.models.wsr import WSR as WSR
    from prefs_recs.storage.export import export_embeddings as export_embeddings


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'prefs_recs' has no attribute {name!r}")
    return getattr(import_module(f"prefs_recs.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
