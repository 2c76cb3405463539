def test_info_defaults_to_the_saved_model(prefs, saved_wsr_model):
    assert prefs.json("info")["model"] == "wsr"


def test_info_reports_counts_and_detected_columns(prefs):
    summary = prefs.json("info", "sample")
    assert (summary["ratings"], summary["users"], summary["items"]) == (16_000, 800, 240)
    assert "time=timestamp" in prefs("info", "sample").stdout


def test_models_lists_hyperparameters(prefs):
    assert "prior_power" in prefs("models").stdout
