"""Automatic model selection."""

import pytest

import prefs_recs as pr
from tests.experiments.helpers import make_clickstream, make_session_log
from tests.helpers import make_shop_log


@pytest.fixture(scope="module")
def shop_log():
    return make_shop_log()


def test_auto_logs_trials_and_saves_best_model(shop_log, prefs):
    shop_log.to_csv("log.csv", index=False)
    result = prefs("train", "log.csv", "-m", "auto", "--include-seen")
    assert "within 180 s" in result.stderr
    assert "repeat, in" in result.stderr
    assert pr.load_model("model.prefs").spec not in ("auto", "trending")


def test_auto_selects_baseline_when_budget_is_exhausted(shop_log):
    model = pr.Auto(budget=1e-3).fit(shop_log)
    assert model.winner.spec == "trending"
    assert all(trial.error for trial in model.trials[1:])


def test_auto_fits_when_candidate_models_fail(shop_log):
    single_basket_log = shop_log.drop_duplicates(["user", "item"]).assign(
        date=lambda events: events.groupby("user")["date"].transform("min")
    )
    for events in (single_basket_log, shop_log[:1]):
        assert pr.Auto().fit(events).recommend("unknown", n=1)["fallback"].all()


def test_auto_skips_a_model_whose_library_cannot_be_imported(sample, tmp_path, monkeypatch):
    (tmp_path / "implicit.py").write_text("raise ImportError('libgomp.so.1: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)  # The worker process inherits `sys.path`.
    monkeypatch.setattr(pr.Auto, "_list_specs", lambda *_: ["wrmf", "popularity"])
    model = pr.Auto().fit(sample)
    assert "libgomp.so.1" in model.trials[0].error
    assert model.winner.spec == "popularity"


def test_auto_validates_on_session_prefixes_and_tries_nextitem_first():
    sessions = pr.load(make_session_log())
    model = pr.Auto()
    truth = model._split_for_validation(sessions, include_seen=False)
    assert truth.notes["test_protocol"] == "session-prefixes"
    assert model._list_specs(sessions, truth)[:3] == ["trending", "repeat", "nextitem"]


def test_auto_tries_the_repeat_baseline_on_event_types():
    events = pr.load(make_clickstream())
    model = pr.Auto()
    assert "repeat" in model._list_specs(events, model._split_for_validation(events, False))


def test_auto_can_be_compared(shop_log, monkeypatch):
    monkeypatch.setattr(pr.Auto, "_list_specs", lambda *_: ["popularity"])
    auto, popularity = pr.compare(["auto", "popularity"], shop_log).results
    assert (auto.notes["picked"], auto.metrics) == ("popularity", popularity.metrics)
