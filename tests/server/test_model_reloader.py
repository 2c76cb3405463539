import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import prefs_recs as pr
from prefs_recs.server import ModelReloader, create_app

RELOAD_TIMEOUT_SECONDS = 20


def wait_for_health(client, predicate):
    """Poll /health until `predicate` holds, and check that requests succeed in the meantime."""
    deadline = time.monotonic() + RELOAD_TIMEOUT_SECONDS
    while True:
        health = client.get("/health").json()
        if predicate(health) or time.monotonic() >= deadline:
            return health
        assert client.get("/recommend?user=1").status_code == 200


def test_reloader_keeps_the_model_on_a_corrupt_file_and_loads_a_valid_one(model, sample):
    path = Path("model.prefs")
    model.save(path)
    reloader = ModelReloader(path)
    client = TestClient(create_app(reloader))
    initial_health = client.get("/health").json()

    with reloader.watch_file():
        path.write_bytes(path.read_bytes()[:1000])
        health = wait_for_health(client, lambda health: "reload_error" in health)
        assert "truncated" in health.pop("reload_error")
        assert health == initial_health

        pr.Popularity().fit(sample).save(path)
        health = wait_for_health(client, lambda health: health["model"] == "popularity")
    assert health["model"] == "popularity"
    assert "reload_error" not in health
    assert health["checksum"] != initial_health["checksum"]


@pytest.fixture
def reloaders(model):
    """Two reloaders of model.prefs that share a directory, as workers do."""
    model.save("model.prefs")
    Path("shared").mkdir()
    return [ModelReloader(Path("model.prefs"), Path("shared")) for _ in range(2)]


def test_shared_copy_is_unaffected_by_overwriting_the_model_file(reloaders, model, sample):
    path, expected = Path("model.prefs"), model.recommend("1")
    original = path.read_bytes()
    assert [copy.read_bytes() for copy in Path("shared").glob("*.prefs")] == [original]
    for content in (original[:5000] + bytes(len(original) - 5000), original[:5000], b""):
        path.write_bytes(content)
        for reloader in reloaders:
            reloader.reload_if_changed()
            assert reloader.reload_error.startswith("model.prefs is truncated")
            pd.testing.assert_frame_equal(reloader.current.model.recommend("1"), expected)

    pr.Popularity().fit(sample).save("new.prefs")
    shutil.copyfile("new.prefs", path)
    reloaders[0].reload_if_changed()
    assert (reloaders[0].current.model.spec, reloaders[0].reload_error) == ("popularity", None)
    pd.testing.assert_frame_equal(reloaders[1].current.model.recommend("1"), expected)
    assert len(list(Path("shared").glob("*.prefs"))) == 1


def test_reload_uses_a_private_copy_if_the_shared_directory_is_unusable(reloaders, sample, caplog):
    shutil.rmtree("shared")
    pr.Popularity().fit(sample).save("model.prefs")
    reloaders[0].reload_if_changed()
    assert (reloaders[0].current.model.spec, reloaders[0].reload_error) == ("popularity", None)
    assert "holds its own copy" in caplog.text
