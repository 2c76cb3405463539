import pytest

import prefs_recs as pr


@pytest.fixture(scope="session")
def model(sample):
    return pr.EASE().fit(sample)


@pytest.fixture(autouse=True)
def unset_api_key(monkeypatch):
    monkeypatch.delenv("PREFS_API_KEY", raising=False)
