import pytest

import prefs_recs as pr
from prefs_recs.embedding import trainer
from prefs_recs.runtime import progress


@pytest.mark.parametrize(
    "spec",
    [
        "prin:learning_rate=2",
        "prin:engine=exact,learning_rate=50,weight_decay=0",
        "nnmf:learning_rate=5",
    ],
)
def test_divergence_raises_and_leaves_the_model_unfitted(sample, spec):
    model = pr.make_model(spec)
    with pytest.raises(pr.PrefsError, match=r"diverged.*learning_rate"):
        model.fit(sample)
    with pytest.raises(pr.PrefsError, match="not fitted"):
        model.save("model.prefs")


def record_training_runs(monkeypatch):
    """Return a list that receives each run's pair count, epochs and learning rate."""
    runs, original_train = [], trainer.ENGINES["exact"]

    def record_run(profiles, config, *arguments):
        runs.append((profiles.nnz, config.epochs, config.learning_rate))
        return original_train(profiles, config, *arguments)

    monkeypatch.setitem(trainer.ENGINES, "exact", record_run)
    return runs


def test_epochs_are_divided_between_calibration_and_fine_tuning(sample, monkeypatch):
    runs = record_training_runs(monkeypatch)
    pr.PRIN(engine="exact", dim=8, epochs=10, learning_rate=0.02).fit(sample)
    pair_counts, epochs, learning_rates = zip(*runs, strict=True)
    assert pair_counts[0] < pair_counts[1] == sample.weights.nnz
    assert epochs == (4, 6)  # most users of the sample lose pairs to the holdout
    assert learning_rates == pytest.approx((0.02, 0.015))


def test_negligible_holdout_skips_fine_tuning_and_is_still_filtered_as_seen(sample, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_FINE_TUNING_FRACTION", 0.5)
    runs = record_training_runs(monkeypatch)
    model = pr.Prefs2Vec(engine="exact", epochs=2).fit(sample)
    assert [epochs for _, epochs, _ in runs] == [2]
    assert len(model.learning_curve()["training loss"]) == 2
    assert model.recommend().merge(sample.to_frame(), on=["user", "item"]).empty


def test_training_logs_progress_to_non_terminal_stderr_unless_quiet(prefs, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LOG_SECONDS", 0)
    assert "Training: 12% done, about" in prefs("train", "-m", "prin:epochs=1").stderr
    assert "Training" not in prefs("train", "-m", "prin:epochs=1", "-q").stderr
