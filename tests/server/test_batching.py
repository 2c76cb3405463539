import asyncio

import httpx2
from fastapi.testclient import TestClient

from prefs_recs import PrefsError
from prefs_recs.server import batching, create_app


def test_concurrent_requests_each_receive_their_own_recommendations(model):
    users = ["3", "nobody", "7", "3", *map(str, range(100, 170))]
    # Different values of n form separate batches, and the 70 equal ones exceed MAX_BATCH_SIZE.
    requests = [(user, 2 + len(user)) for user in users]

    async def send_requests():
        transport = httpx2.ASGITransport(create_app(model))
        async with httpx2.AsyncClient(transport=transport, base_url="http://test") as client:
            return await asyncio.gather(
                *(client.get(f"/recommend?user={user}&n={n}") for user, n in requests)
            )

    for (user, n), response in zip(requests, asyncio.run(send_requests()), strict=True):
        assert response.json()["items"] == model.recommend(user, n).to_dict("records")


def test_batched_and_routed_requests_have_identical_responses(model):
    client = TestClient(create_app(model))
    for parameters in ("user=3&n=2&n=4", "user=3&include_seen=yes", "user=%C3%A9+%FF"):
        batched = client.get(f"/recommend?{parameters}")
        routed = client.get(f"/recommend?{parameters}&explain=false")
        assert (batched.headers, batched.content) == (routed.headers, routed.content)


def test_error_in_a_batch_returns_400(model, monkeypatch):
    def raise_error(*_):
        raise PrefsError("Invalid scores.")

    monkeypatch.setattr(batching, "generate_recommendations", raise_error)
    response = TestClient(create_app(model)).get("/recommend?user=3")
    assert (response.status_code, response.json()) == (400, {"detail": "Invalid scores."})
