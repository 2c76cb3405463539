"""Predefined sets of models for `compare`."""

from prefs_recs.evaluation.metrics import has_rating_metric
from prefs_recs.evaluation.protocols import is_session_data
from prefs_recs.experiments.experiment import Experiment
from prefs_recs.models.selection import OPTIONAL_MODELS, list_applicable_models

PRESETS = ("paper", "all")
# Above this number of ratings, the default set omits the slower models.
MAX_RATINGS_FOR_SLOW_MODELS = 5_000_000
_CBOW_MODELS = ("prefs2vec", "prin")

PAPER_METRICS = ("ndcg@100", "gini@100", "msi@100")
PAPER_DATASET = "ml-20m"
# Table 1 of Landin et al., "Shallow Neural Models for Top-N Recommendation".
PAPER_RESULTS = {
    "wsr:side=user": (0.4449, 0.0310, 210.0885),
    "wsr:side=item": (0.3842, 0.0310, 213.6453),
    "wrmf": (0.4466, 0.0481, 248.0235),
    "prefs2vec:side=user": (0.4504, 0.0317, 205.9805),
    "prefs2vec:side=item": (0.4172, 0.0666, 257.8653),
    "prin": (0.4470, 0.0366, 207.2515),
}
PAPER_CAVEAT = (
    "The paper states neither its split nor its hyperparameters, so this protocol is inferred. "
    "The paper does not correct its tests for multiple comparisons."
)
# The hyperparameters that disable this library's changes to the paper's models. A given
# `sharpness` also makes 0 the default of `popularity_power` and `density_power`.
_PAPER_NETWORK_PARAMS = (
    "initialisation=random,biases=false,weight_decay=0,activity_power=0,size_power=0,temperature=1"
)
_PAPER_PARAMS = {
    "prefs2vec": f"{_PAPER_NETWORK_PARAMS},neighbour_vectors=input,sharpness=1",
    "wsr": "sharpness=1",
    "prin": f"{_PAPER_NETWORK_PARAMS},prior=frequency,prior_power=1",
}
_PAPER_EXACT_ENGINE_PARAMS = "kept_weight=0,weighted_targets=false"


def get_paper_models(engine: str | None, as_written: bool) -> dict[str, dict[str, float]]:
    """Return the published metrics of each model in the paper, keyed by the SPEC to run."""
    published_metrics = {}
    for base_spec, values in PAPER_RESULTS.items():
        name, *params = base_spec.split(":")
        if engine and name in _CBOW_MODELS:
            params.append(f"engine={engine}")
        if as_written and name in _PAPER_PARAMS:
            params.append(_PAPER_PARAMS[name])
        if as_written and name in _CBOW_MODELS and engine == "exact":
            params.append(_PAPER_EXACT_ENGINE_PARAMS)
        spec = f"{name}:{','.join(params)}" if params else name
        published_metrics[spec] = dict(zip(PAPER_METRICS, values, strict=True))
    return published_metrics


def list_default_specs(experiment: Experiment, engine: str | None) -> list[str]:
    """Return the baselines for this kind of data and the CBOW models."""
    excluded_models = set(OPTIONAL_MODELS)
    if not _is_next_item_protocol(experiment):
        excluded_models.add("nextitem")
    if len(experiment.data) > MAX_RATINGS_FOR_SLOW_MODELS:
        excluded_models |= {"wsr", "prefs2vec"}
    specs = list_all_specs(experiment, engine or "exact")
    return [spec for spec in specs if spec.partition(":")[0] not in excluded_models]


def list_all_specs(experiment: Experiment, engine: str | None) -> list[str]:
    """Return every applicable model. If `engine` is None, list the CBOW models on both engines."""
    if has_rating_metric(experiment.metrics):
        return ["nnmf:dim=0", "nnmf"]
    names = list_applicable_models(
        experiment.data,
        predicts_next_events=_is_next_item_protocol(experiment)
        or experiment.split.method == "time",
        include_seen=experiment.config.include_seen,
    )
    specs = [
        f"{name}:engine={engine}" if engine and name in _CBOW_MODELS else name for name in names
    ]
    if not engine:
        index = specs.index(_CBOW_MODELS[-1]) + 1
        specs[index:index] = [f"{name}:engine=exact" for name in _CBOW_MODELS]
    return specs


def _is_next_item_protocol(experiment: Experiment) -> bool:
    """Return whether the protocol is leave-last-out or that of session prefixes."""
    data, method = experiment.data, experiment.split.method
    has_prefixes = method == "users" and is_session_data(data, experiment.test_data or data)
    return method == "last" or has_prefixes
