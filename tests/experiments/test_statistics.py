import numpy as np
import pandas as pd
import pytest
from scipy import stats

import prefs_recs as pr
from prefs_recs.evaluation.metrics import Metric
from prefs_recs.experiments.statistics import apply_holm_correction, run_paired_tests


def test_p_values_and_intervals_match_scipy_and_identical_models_tie(sample):
    models = ["wsr", "popularity", "ease", "wsr"]
    comparison = pr.compare(models, sample, metrics=["ndcg@10", "gini@10"])
    values = [result.per_user["ndcg@10"] for result in comparison.results]
    assert len(comparison.paired_tests) == 6
    for test in comparison.paired_tests:
        if (test.a, test.b) == (0, 3):
            assert (test.p, test.winner) == (1, None)
        else:
            expected = stats.wilcoxon(values[test.a], values[test.b]).pvalue
            assert test.p == pytest.approx(expected, rel=0.1)
    assert "b" in comparison.table["ndcg@10 beats"][0]
    assert comparison.table["ndcg@10 beats"][1] == ""
    low, high = comparison.results[0].notes["intervals"]["ndcg@10"]
    assert (high - low) / 2 == pytest.approx(1.96 * stats.sem(values[0]), rel=0.12)


def test_holm_correction_matches_reference_values():
    adjusted = apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9])
    np.testing.assert_allclose(adjusted, [0.04, 0.09, 0.09, 0.025, 0.9])


def test_floating_point_error_does_not_break_wilcoxon_ties():
    rng = np.random.default_rng(0)
    hit_counts = rng.integers(8, size=300), rng.integers(8, size=300)
    results = {
        index: pr.Evaluation(
            "", {"precision@10": counts.mean()}, pd.DataFrame({"precision@10": counts / 10})
        )
        for index, counts in enumerate(hit_counts)
    }
    (test,) = run_paired_tests(results, Metric("precision", 10), alpha=0.01)
    differences = hit_counts[0] - hit_counts[1]
    assert test.p == pytest.approx(stats.wilcoxon(differences[differences != 0]).pvalue)


def test_folds_are_aggregated_per_user(sample):
    metrics = ["ndcg@5", "rmse"]
    (result,) = pr.compare(["nnmf:dim=2"], sample, split="kfold", folds=3, metrics=metrics).results
    fold_ndcg, squared_error_sum = [], 0
    for train, test in pr.folds(sample, folds=3):
        fold_result = pr.evaluate(pr.NNMF(dim=2).fit(train), test, metrics)
        fold_ndcg.append(fold_result.per_user["ndcg@5"])
        squared_error_sum += fold_result.metrics["rmse"] ** 2 * len(test)
    expected_ndcg = pd.concat(fold_ndcg, axis=1).mean(axis=1)
    assert result.users == sample.n_users
    np.testing.assert_allclose(result.per_user["ndcg@5"], expected_ndcg[result.per_user.index])
    assert result.metrics["rmse"] ** 2 == pytest.approx(squared_error_sum / len(sample))


def test_seeds_option_aggregates_results_of_individual_seeds(sample, prefs):
    models, metrics = ["popularity", "wrmf:epochs=2,l2=5"], ["ndcg@10", "gini@10"]
    tables = [pr.compare(models, sample, seed=seed, metrics=metrics).table for seed in (4, 5, 6)]
    comparison = pr.compare(models, sample, seed=4, seeds=3, resume=False, metrics=metrics)
    for metric in metrics:
        values = np.array([table[metric] for table in tables])
        np.testing.assert_allclose(comparison.table[metric], values.mean(axis=0), rtol=1e-5)
        expected_sd = values.std(axis=0, ddof=1)
        np.testing.assert_allclose(comparison.table[f"{metric} sd"], expected_sd, rtol=1e-3)
    assert comparison.results[0].per_user.index.is_unique
    assert "(sd 0.0" in prefs("compare", "-m", "popularity", "--seeds", 2).stdout
    assert "--seeds" in prefs.error("compare", "--seeds", 0)
