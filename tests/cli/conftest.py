import pytest

import prefs_recs as pr


@pytest.fixture(scope="session")
def wsr_model(sample):
    return pr.WSR().fit(sample)


@pytest.fixture
def saved_wsr_model(wsr_model):
    """Save a fitted model at the default model path."""
    wsr_model.save("model.prefs")
