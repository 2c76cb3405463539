"""nnmf: rating accuracy, and speed compared with compiled libraries."""

import numpy as np

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, load_dataset
from benchmarks.environment import get_versions
from benchmarks.measurement import THREAD_COUNT, measure_interleaved
from benchmarks.trials import compute_metric, run_trial

# Both were tuned on validation splits.
BEST_SPEC = (
    "nnmf:dim=600,learning_rate=0.01,rmsprop_rate=0.003,l2=0.04,l2_power=0.35,epochs=2,"
    "cooldown_epochs=11,patience=0"
)
FAST_SPEC = (
    "nnmf:dim=62,learning_rate=0.044,momentum=0.56,rmsprop_rate=0.011,rmsprop_decay=0.8,"
    "rmsprop_damping=0.001,l2=0.031,l2_power=0.33,crowd=27,epochs=1,cooldown_epochs=4,patience=0"
)
BIAS_ONLY_SPEC = "nnmf:dim=0"


def benchmark_nnmf(report):
    _compare_with_peers(report)
    _compare_with_biases(report)


def _compare_with_biases(report):
    def make_splits(name):
        return [pr.split(load_dataset(name), 0.1, seed=seed) for seed in SPLIT_SEEDS]

    u1_split = [load_dataset(f"ml-100k/u1.{suffix}") for suffix in ("base", "test")]
    cases = [  # a target of None means the RMSE of BIAS_ONLY_SPEC
        ("MovieLens 100K", [u1_split], {"nnmf": 0.925}),
        ("MovieTweetings", make_splits("MovieTweetings"), {"nnmf": None}),
        ("MovieLens 1M", make_splits("MovieLens 1M"), {"nnmf": 0.843, BEST_SPEC: 0.835}),
    ]
    columns = {"Data": "text", "Model": "text", "RMSE": "metric", "Fit time": "seconds"}
    table = report.add_table("rmse", columns)
    for name, splits, targets in cases:
        for spec in [BIAS_ONLY_SPEC, *targets]:
            trials = [run_trial(spec, *split, ["rmse"]) for split in splits]
            rmse, seconds = np.mean([(*trial.values, trial.fit_seconds) for trial in trials], 0)
            table.add_row(name, f"`{spec}`", rmse, seconds)
            if spec == BIAS_ONLY_SPEC:
                baseline_rmse = rmse
            else:
                table.check("RMSE", at_most=targets[spec] or baseline_rmse)
    table.add_row("MovieLens 1M", "Bayesian FM, as published", 0.814, None)


def _evaluate_split_with_peers(seed):
    """Return (RMSE, fit seconds) for Cornac, Surprise, FAST_SPEC and the default `nnmf`."""
    import cornac
    import surprise

    train, test = pr.split(load_dataset("MovieLens 1M"), 0.1, seed=seed)
    train_frame = train.to_frame()[["user", "item", "rating"]]
    test_rows = list(test.to_frame()[["user", "item", "rating"]].itertuples(index=False))
    cornac_data = cornac.data.Dataset.from_uir(list(train_frame.itertuples(index=False)))
    surprise_data = surprise.Dataset.load_from_df(train_frame, surprise.Reader())
    surprise_trainset = surprise_data.build_full_trainset()
    fits = measure_interleaved(
        # No seed, because Cornac runs on one thread if it is given one.
        lambda: cornac.models.MF(
            k=100, max_iter=30, learning_rate=0.01, lambda_reg=0.05, num_threads=THREAD_COUNT
        ).fit(cornac_data),
        lambda: surprise.SVD(
            n_factors=100, n_epochs=30, lr_all=0.01, reg_all=0.05, init_std_dev=0.02
        ).fit(surprise_trainset),
        lambda: pr.make_model(FAST_SPEC).fit(train),
        lambda: pr.NNMF().fit(train),
    )
    cornac_model, surprise_model, *our_models = (fit.result for fit in fits)

    def predict_with_cornac(user, item):
        if item not in cornac_data.iid_map:
            return cornac_model.global_mean
        return cornac_model.rate(cornac_data.uid_map[user], cornac_data.iid_map[item])

    residuals = [
        [predict_with_cornac(user, item) - rating for user, item, rating in test_rows],
        [surprise_model.predict(user, item).est - rating for user, item, rating in test_rows],
    ]
    peer_rmses = np.sqrt(np.mean(np.square(residuals), axis=1))
    rmses = [*peer_rmses, *(compute_metric(model, test, "rmse") for model in our_models)]
    return [(rmse, fit.seconds) for rmse, fit in zip(rmses, fits, strict=True)]


def _compare_with_peers(report):
    report.peer_versions = get_versions("cornac", "scikit-surprise")
    means = np.mean([_evaluate_split_with_peers(seed) for seed in SPLIT_SEEDS], axis=0)
    cornac, surprise, fast, default = means
    cornac_rmse, cornac_seconds = cornac
    columns = {"Model": "text", "RMSE": "metric", "Fit time": "seconds", "Ratio to Cornac": "ratio"}
    table = report.add_table("peers", columns)
    for name, (rmse, seconds), max_ratio in (
        ("Cornac MF", cornac, None),
        ("Surprise SVD", surprise, None),
        ("`nnmf`", default, 1),
        (f"`{FAST_SPEC}`", fast, 0.5),
    ):
        table.add_row(name, rmse, seconds, seconds / cornac_seconds)
        if max_ratio is not None:
            table.check("RMSE", at_most=cornac_rmse)
            table.check("Ratio to Cornac", at_most=max_ratio)
