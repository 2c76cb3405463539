"""Evaluate one model, as fitted or by refitting it on each fold, or ready-made recommendations."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from prefs_recs.embedding.trainer import EmbeddingCache
from prefs_recs.evaluation.config import EvaluationConfig, choose_gain
from prefs_recs.evaluation.external_runs import (
    RunSource,
    create_empty_training_set,
    evaluate_run,
    read_run,
)
from prefs_recs.evaluation.metrics import ACCURACY_METRICS, MetricSpecs, parse_metrics
from prefs_recs.evaluation.options import EvaluationOptions, expand_options, partition_options
from prefs_recs.evaluation.protocols import create_ground_truth
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.experiment import Experiment, FoldKey, extend_blocklist
from prefs_recs.experiments.provenance import record_setup
from prefs_recs.experiments.runner import evaluate_fitted_model, fit_and_evaluate
from prefs_recs.experiments.statistics import aggregate_folds
from prefs_recs.io.loader import Source, load, load_test_set, load_train_test
from prefs_recs.io.options import ReadOptions, document_options
from prefs_recs.models.base import Recommender
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.resources import limit_threads
from prefs_recs.runtime.type_checks import check_types
from prefs_recs.storage.model_file import is_model_file


class _EvaluateKeywords(EvaluationOptions, ReadOptions, total=False):
    pass


@check_types
@document_options(ReadOptions)
@expand_options(EvaluationOptions)
def evaluate(
    model: Recommender | RunSource,
    test: Source,
    metrics: MetricSpecs | None = None,
    *,
    train: Source | None = None,
    blocklist: Any = None,
    **options: Unpack[_EvaluateKeywords],
) -> Evaluation:
    """Evaluate a fitted model, or ready-made recommendations, on held-out ratings.

    Args:
        model: A fitted model, or a DataFrame or file with the columns user, item and rank or score.
        test: The test set, as any source that `load` accepts.
        metrics: Names such as "ndcg@100" or "rmse", or functions of the list of recommended item
            ids and the set of relevant ones. The default is nDCG, recall, Gini and MSI at 10.
        train: The training set of ready-made recommendations. Without it, every test pair counts,
            and there is no Gini, coverage or MSI.
        blocklist: Item ids, or a file of them, that are neither listed nor relevant.
    """
    evaluation_options, load_options = partition_options(options, EvaluationOptions)
    config = EvaluationConfig.from_options(evaluation_options)
    if isinstance(model, Recommender):
        if train is not None:
            raise PrefsError("train has no effect, because the model has its training data.")
        with limit_threads(model.threads):
            data = extend_blocklist(model.data, blocklist)
            test_data = load_test_set(test, data, load_options)
            config = config.read_pairs(data)
            truth = create_ground_truth(data, test_data, config)
            result = evaluate_fitted_model(model, truth, parse_metrics(metrics))
        return record_setup(result, data, test_data, config)

    if isinstance(model, str | os.PathLike) and (not Path(model).is_file() or is_model_file(model)):
        raise PrefsError(
            "model must be a fitted model, or a DataFrame or file of recommendations. Use "
            "pr.make_model(SPEC).fit(train) for a SPEC, and pr.load_model(path) for a model file."
        )
    run = read_run(model)
    if train is None:
        metric_list = parse_metrics(ACCURACY_METRICS if metrics is None else metrics)
        test_data = load(test, **load_options)
        data = create_empty_training_set(run, test_data, metric_list)
        config = replace(config, gain=config.gain or choose_gain(test_data))
    else:
        metric_list = parse_metrics(metrics)
        data, test_data = load_train_test(train, test, **load_options)
    data = extend_blocklist(data, blocklist)
    config = config.read_pairs(data)
    truth = create_ground_truth(data, test_data, config)
    result = evaluate_run("recommendations", run, truth, metric_list)
    return record_setup(result, data, test_data, config)


def run_experiment(model: Recommender, experiment: Experiment, refit: bool) -> Evaluation:
    """Evaluate `model`. Unless `refit` is true, it must already be fitted on the training set."""
    metrics = experiment.metrics
    if not refit:
        truth = experiment.get_ground_truth(FoldKey())
        return evaluate_fitted_model(model, truth, metrics)
    fold_truths = (
        experiment.get_ground_truth(FoldKey(fold)) for fold in range(experiment.split.folds)
    )
    results = [fit_and_evaluate(model, truth, metrics, EmbeddingCache()) for truth in fold_truths]
    return aggregate_folds(results, metrics)
