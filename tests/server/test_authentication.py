from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient

from prefs_recs.server import create_app, runner

API_KEY = "test-key"


@pytest.fixture(scope="module")
def client(model):
    return TestClient(create_app(model, API_KEY))


@pytest.fixture
def run_server(monkeypatch):
    """A mock of the runner, so that no test binds a socket."""
    monkeypatch.setattr(runner, "run_server", Mock())
    return runner.run_server


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"X-API-Key": ""},
        {"X-API-Key": API_KEY[:-1]},
        {"X-API-Key": b"\xff"},
        {"Authorization": API_KEY},
        {"Authorization": f"Basic {API_KEY}"},
        {"Authorization": f"Bearer {API_KEY}x"},
    ],
    ids=repr,
)
def test_request_without_the_key_returns_401(client, headers):
    for path in ("/recommend?user=1", "/recommend", "/similar?item=1", "/metrics", "/unknown"):
        response = client.get(path, headers=headers)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert client.post("/score", json={"pairs": []}, headers=headers).status_code == 401
    assert client.get("/health", headers=headers).json() == {"status": "ok"}


@pytest.mark.parametrize(
    "headers", [{"X-API-Key": API_KEY}, {"Authorization": f"bearer {API_KEY}"}]
)
def test_request_with_the_key_succeeds(client, headers):
    assert client.get("/recommend?user=1", headers=headers).json()["items"]
    assert client.get("/health", headers=headers).json()["users"] == 800
    assert API_KEY not in client.get("/metrics", headers=headers).raise_for_status().text


def test_openapi_pages_are_public_and_declare_the_key(client):
    assert client.get("/docs").status_code == 200
    (scheme,) = client.get("/openapi.json").json()["components"]["securitySchemes"].values()
    assert scheme["scheme"] == "bearer"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1"])
def test_non_loopback_host_requires_a_key_or_the_flag(prefs, run_server, monkeypatch, host):
    assert "PREFS_API_KEY" in prefs.error("serve", "--host", host)
    monkeypatch.setenv("PREFS_API_KEY", " ")
    assert "--allow-unauthenticated" in prefs.error("serve", "--host", host)
    run_server.assert_not_called()

    prefs("serve", "--host", host, "--allow-unauthenticated")
    monkeypatch.setenv("PREFS_API_KEY", f"{API_KEY}\n")
    prefs("serve", "--host", host)
    prefs("serve", "--host", host, "--allow-unauthenticated")
    configs = [call.args[0] for call in run_server.call_args_list]
    assert [config.api_key for config in configs] == [None, API_KEY, API_KEY]
    assert API_KEY not in repr(configs)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost", "::1"])
def test_loopback_host_requires_no_key(prefs, run_server, host):
    prefs("serve", "--host", host)
    run_server.assert_called_once()


def test_non_ascii_key_is_rejected_without_printing_it(prefs, run_server, monkeypatch):
    monkeypatch.setenv("PREFS_API_KEY", f"{API_KEY}é")
    message = prefs.error("serve")
    assert "ASCII" in message and API_KEY not in message
