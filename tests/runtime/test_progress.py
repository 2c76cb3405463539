import logging

from prefs_recs.runtime import progress


def test_progress_lines_name_the_enclosing_phases(caplog, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO, "prefs_recs"):
        with progress.name_phase("Calibrating the trend"), progress.name_phase("Choosing l2"):
            list(progress.track_iterable(range(4), "Training", 4))
        list(progress.track_iterable(range(4), "Training", 4))
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "Calibrating the trend: Choosing l2: Training: 25% done",
        "Training: 25% done",
    ]
