"""What the results disclose about the trend and about hyperparameters chosen on a holdout."""

from pathlib import Path

import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.experiments.tables import build_table_notes, shorten_label
from prefs_recs.runtime import progress
from prefs_recs.testing import make_two_cluster_ratings
from tests.helpers import make_shop_log


@pytest.fixture(scope="module")
def shop_log():
    return pr.load(make_shop_log(n_users=60))


@pytest.mark.parametrize("options", [{}, {"folds": 2, "seeds": 2, "include_seen": True}])
def test_adjusted_row_is_labelled_and_has_unadjusted_metrics(shop_log, options):
    # A history stage would differ between the first two rows, because it is fitted after the trend.
    spec = "ease:rescore_history=false"
    specs = [spec, f"{spec},half_life=none", "trending", "repeat"]
    options |= {"metrics": ["ndcg@10"], "split": "time"}
    comparison = pr.compare(specs, shop_log, **options)
    table = comparison.table
    assert table["model"].tolist() == specs
    assert table["label"].tolist() == [f"{spec}+trend", *specs[1:]]
    assert table["ndcg@10 without trend"][0] == table["ndcg@10"][1] != table["ndcg@10"][0]
    assert table["ndcg@10 without trend"][1:].isna().all()
    cached = pr.compare(specs, shop_log, **options)
    assert cached.reused
    pd.testing.assert_frame_equal(cached.table, table)


def test_every_output_shows_label_and_unadjusted_value(prefs):
    make_shop_log().to_csv("log.csv", index=False)
    args = ["log.csv", "-m", "ease", "--metric", "hit@5"]
    result = prefs.json("evaluate", *args)
    assert (result["model"], result["label"]) == ("ease", "ease+trend")
    assert result["chosen_params"].keys() == {"half_life", "trend", "history_stage"}
    value = result["metrics_without_trend"]["hit@5"]

    paths = ["table.md", "table.tex", "report.html"]
    output_args = [argument for path in paths for argument in ("-o", path)]
    outputs = [
        prefs("compare", *args, "-m", "popularity", *output_args).stdout,
        prefs("evaluate", *args).stdout,
        prefs("tune", *args, "--trials", 1).stdout,
        *(Path(path).read_text() for path in paths),
    ]
    for output in outputs:
        assert "ease+trend" in output
        assert f"{value:.4f}" in output
    assert ">ease<" not in Path("report.html").read_text()


def test_truncated_label_keeps_trend_suffix():
    assert shorten_label("x" * 50 + "+trend").endswith("...+trend")


@pytest.mark.parametrize(
    ("spec", "expected_names"),
    [
        ("rp3beta", {"alpha", "beta"}),
        ("rp3beta:alpha=1", {"beta"}),
        ("wrmf:dim=4,epochs=2", {"l2"}),
        ("wrmf:dim=4,epochs=2,l2=1", set()),
        ("prin:engine=exact,dim=4,epochs=1", {"temperature", "prior_power"}),
    ],
)
def test_results_have_exactly_the_hyperparameters_chosen_on_a_holdout(spec, expected_names):
    train, test = pr.split(make_two_cluster_ratings(120))
    comparison = pr.compare([spec], train, test=test, threads=1)
    resolved = pr.make_model(spec, threads=1).fit(train).resolved
    (result,) = comparison.to_dict()["results"]
    assert result["chosen_params"] == {name: resolved[name] for name in expected_names}
    notes = " ".join(build_table_notes(comparison))
    assert ("The models were not tuned" in notes) == (not expected_names)
    for name in expected_names:
        assert f"{name}={resolved[name]:.4g}" in notes
        assert name in comparison.table["chosen_params"][0]


def test_chosen_params_survive_save_and_update_but_not_a_refit_without_holdout():
    model = pr.make_model("rp3beta").fit(make_two_cluster_ratings(120))
    model.save("model.prefs")
    updated = pr.load_model("model.prefs").update(make_two_cluster_ratings(121))
    assert updated.get_chosen_params() == model.get_chosen_params() != {}
    assert model.fit(make_two_cluster_ratings(10)).get_chosen_params() == {}


def test_progress_labels_name_each_phase_of_a_fit(shop_log, monkeypatch):
    labels = []
    add_task = progress.LogDisplay.add_task

    def record_label(display, label, total):
        labels.append(label)
        return add_task(display, label, total)

    monkeypatch.setattr(progress.LogDisplay, "add_task", record_label)
    pr.make_model("wrmf:dim=4,epochs=2").fit(shop_log)
    phases = list(dict.fromkeys(label.partition(":")[0] for label in labels))
    assert phases == ["Choosing hyperparameters", "Fitting the model", "Calibrating the trend"]
