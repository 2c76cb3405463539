import asyncio
import tracemalloc

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import prefs_recs as pr
from prefs_recs.server import app, create_app
from tests.helpers import make_shop_log

JSON_HEADERS = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def client(model):
    return TestClient(create_app(model))


def get_item_ids(response):
    return [record["item"] for record in response.json()["items"]]


def assert_items_equal(response, expected_frame):
    assert response.json()["items"] == expected_frame.to_dict("records")


def test_get_responses_match_the_python_api(client, model):
    response = client.get("/recommend?user=3&n=4&exclude=1")
    assert_items_equal(response, model.recommend(3, 4, exclude=[1]))
    assert_items_equal(client.get("/similar?item=3"), model.similar_items(3))


def test_together_matches_the_python_api():
    shop_model = pr.make_model("popularity").fit(make_shop_log(n_users=30))
    shop_client = TestClient(create_app(shop_model))
    first, second, third = shop_model.data.items.ids[:3]
    response = shop_client.get(f"/together?item={first},ghost&item={second}&n=4&exclude={third}")
    assert_items_equal(response, shop_model.recommend_together([first, second], 4, exclude=third))
    assert response.json()["unknown_items"] == ["ghost"]
    assert all(row["fallback"] for row in shop_client.get("/together?item=ghost").json()["items"])
    assert shop_client.get("/together").status_code == 422


def test_post_responses_match_the_python_api(client, model):
    response = client.post("/recommend", json={"profile": {"1": 5, "ghost": 2}, "explain": True})
    assert_items_equal(response, model.recommend_for({1: 5}, explain=True))
    assert response.json()["unknown_items"] == ["ghost"]
    assert_items_equal(client.post("/recommend", json={"profile": [1]}), model.recommend_for([1]))
    response = client.post("/recommend", json={"profile": [5], "user": 1})
    assert_items_equal(response, model.recommend_for([5], user=1))


def test_request_without_a_user_gets_popular_items(client, model):
    assert_items_equal(client.get("/recommend"), model.recommend_popular())
    first_item = model.recommend_popular()["item"][0]
    response = client.post("/recommend", json={"n": 3, "exclude": [first_item]})
    assert_items_equal(response, model.recommend_popular(3, exclude=[first_item]))


def test_profile_in_a_url_or_with_string_ratings_matches_the_python_api(client, model):
    expected = model.recommend_for({1: 2, 7: None})
    assert_items_equal(client.get("/recommend?liked=1=2,7"), expected)
    assert_items_equal(client.post("/recommend", json={"profile": {"1": "2", "7": None}}), expected)
    assert_items_equal(client.get("/recommend?user=3&liked=7"), model.recommend_for([7], user=3))


@pytest.mark.parametrize(("view", "cart"), [("view", "cart"), ("1", "2")])
def test_profile_values_may_be_event_types(sample, view, cart):
    events = sample.to_frame()[["user", "item"]][:3000]
    events["event"] = [view, cart, "purchase"] * 1000
    model = pr.EASE().fit(pr.load(events, event_col="event"))
    client = TestClient(create_app(model))
    first, second = model.data.items[:2]
    profile = {first: view, second: [view, cart]}
    expected = model.recommend_for(profile)
    assert_items_equal(client.post("/recommend", json={"profile": profile}), expected)
    liked = [f"{first}={view}", f"{second}={view}", f"{second}={cart}"]
    assert_items_equal(client.get("/recommend", params={"liked": liked}), expected)


def test_caps_and_comparisons_match_the_python_api(sample):
    items = pd.DataFrame({"item": sample.items.ids, "price": range(sample.n_items)})
    items["colour"] = items["price"] % 4
    model = pr.Popularity().fit(pr.load(sample.to_frame(), items=items))
    client = TestClient(create_app(model))
    rules = {"where": {"price": [">=5", "<90"]}, "max_per": {"colour": 2}}
    parameters = "where=price>=5&where=price<90&max_per=colour=2"
    expected = model.recommend(3, **rules)
    assert len(expected) == 8
    assert_items_equal(client.get(f"/recommend?user=3&{parameters}"), expected)
    assert_items_equal(client.post("/recommend", json={"user": 3, **rules}), expected)
    assert_items_equal(client.get(f"/recommend?{parameters}"), model.recommend_popular(**rules))
    assert_items_equal(client.get(f"/similar?item=3&{parameters}"), model.similar_items(3, **rules))


@pytest.mark.parametrize("parameter", ["exclude_pairs", "candidates"])
def test_pair_filters_accept_arrays_records_and_items_by_user(client, model, parameter):
    previous = model.recommend([3, 4], 2)
    expected = model.recommend(3, **{parameter: previous})
    for pairs in (
        previous[["user", "item"]].to_numpy().tolist(),
        previous.to_dict("records"),
        previous.groupby("user")["item"].agg(list).to_dict(),
    ):
        assert_items_equal(client.post("/recommend", json={"user": 3, parameter: pairs}), expected)


def test_empty_pair_lists_are_valid(client, model):
    response = client.post("/recommend", json={"user": 3, "exclude_pairs": []})
    assert_items_equal(response, model.recommend(3))
    assert client.post("/recommend", json={"user": 3, "candidates": []}).json() == {"items": []}
    assert client.post("/score", json={"pairs": []}).json() == {"items": []}


def test_scores_match_the_python_api_and_are_null_for_an_unknown_item(client, model):
    pairs = [(3, 7), ("unknown", 7), (1, 2.0)]
    body = client.post("/score", json={"pairs": [*pairs, (3, "ghost")]}).json()
    expected = model.score_pairs(pairs).to_dict("records")
    unknown_record = {"user": "3", "item": "ghost", "score": None, "fallback": True}
    assert body == {"items": [*expected, unknown_record], "unknown_items": ["ghost"]}


def test_unknown_user_gets_fallback_items(client):
    assert client.get("/recommend?user=unknown").json()["items"][0]["fallback"]


@pytest.mark.parametrize("profile", [[], {}, ["ghost"]], ids=repr)
def test_profile_without_known_items_gets_fallback_items(client, model, profile):
    response = client.post("/recommend", json={"profile": profile})
    assert get_item_ids(response) == model.recommend("unknown")["item"].tolist()
    assert all(record["fallback"] for record in response.json()["items"])


def test_openapi_schema_lists_the_routes(client):
    expected_paths = {"/health", "/metrics", "/recommend", "/score", "/similar", "/together"}
    assert set(client.get("/openapi.json").json()["paths"]) == expected_paths


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_detail"),
    [
        ("/recommend?user=", None, 422, "user"),
        ("/recommend?user=1&count=2", None, 422, "count"),
        ("/recommend?user=1&max_per=title", None, 400, "COL=N"),
        ("/recommend?liked=1=view", None, 400, "view"),
        ("/recommend?liked=1=nan", None, 400, "finite"),
        ("/recommend", b'{"profile": {"1": []}}', 422, "at least 1"),
        ("/recommend", b'{"user": 1, "max_per": {"title": 0}}', 400, "max_per"),
        ("/recommend", b'{"user": 1, "exclude_pairs": "pairs.csv"}', 422, "exclude_pairs"),
        ("/recommend", b'{"candidates": [[1, 2]]}', 422, "require user"),
        ("/score", b'{"pairs": "pairs.csv"}', 422, "list"),
        ("/score", b'{"pairs": [[1, 2, 3]]}', 422, "pairs.0"),
        ("/score", b'{"pairs": [{"user": 1}]}', 422, "pairs.0"),
        pytest.param(
            "/score", b'{"pairs": [' + b"[1,1]," * 10_000 + b"[1,1]]}", 422, "10000", id="pairs"
        ),
        ("/recommend?user=1&n=1001", None, 422, "1000"),
        ("/recommend?user=1&n=500&explain=true", None, 422, "at most 100"),
        ("/recommend?user=1&only=ghost", None, 400, "only"),
        ("/similar?item=ghost", None, 404, "ghost"),
        ("/similar?item=1&count=2", None, 422, "count"),
        ("/health?deep=1", None, 422, "deep"),
        ("/recommend?n=3", b'{"profile": [1]}', 422, "query.n"),
        ("/recommend", rb'{"profile": ["\ud800"]}', 422, "unicode"),
        ("/recommend", rb'{"profile": {"1": 5, "\ud800": 1}}', 422, "unicode"),
        ("/recommend", b"{", 422, "JSON"),
        ("/recommend", b'{"profile": {"1": NaN}}', 422, "finite"),
        ("/recommend", b'{"profile": {"1": 1e300}}', 400, "finite"),
        ("/recommend?user=1&where=colour", None, 400, "COL=VALUE"),
        ("/recommend?user=1&where=colour=red", None, 400, "colour"),
        ("/recommend", b'{"profile": [1], "where": {"title": []}}', 422, "title"),
        ("/recommend", b'{"profile": [1], "where": {"title": null}}', 422, "title"),
        ("/recommend", b'{"profile": [1], "where": {"title=a": "b"}}', 400, "title=a"),
        ("/recommend", b'{"profile": [1], "only": []}', 400, "only"),
        ("/recommend", b'{"profile": [1], "user": ""}', 422, "user"),
        ("/similar", None, 422, "item"),
        ("/similar?all=true&page=2", None, 404, "last page"),
        ("/recommend", b'{"profile": [1], "count": 3}', 422, "count"),
        pytest.param("/recommend", b" " * 1_000_001, 413, "1,000,000", id="large"),
        pytest.param("/recommend", [b" " * 600_000] * 2, 413, "1,000,000", id="chunked"),
    ],
)
def test_invalid_request_returns_4xx_with_the_cause(
    client, path, body, expected_status, expected_detail
):
    response = client.request("POST" if body else "GET", path, content=body, headers=JSON_HEADERS)
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]


@pytest.mark.parametrize("path", ["/recommend?user=1", "/similar?item=1"])
def test_exclude_accepts_commas_and_reports_unknown_ids(client, path):
    first, second, third = get_item_ids(client.get(f"{path}&n=3"))
    response = client.get(f"{path}&n=1&exclude={first},{second}&exclude=ghost")
    assert get_item_ids(response) == [third]
    assert response.json()["unknown_items"] == ["ghost"]


def test_where_filters_by_the_item_table(client, model):
    title = model.data.titles["9"]
    response = client.post("/recommend", json={"profile": [1], "where": {"title": title}})
    assert get_item_ids(response) == ["9"]
    response = client.get("/similar", params={"item": 3, "where": f"title={title}"})
    assert get_item_ids(response) == ["9"]


def test_explanations_do_not_reveal_other_users(sample):
    client = TestClient(create_app(pr.WSR().fit(sample)))
    (record,) = client.get("/recommend?user=1&n=1&explain=true").json()["items"]
    expected_term = {"source": "similar users", "term": pytest.approx(record["score"])}
    assert record["because"] == [expected_term]


def test_body_with_many_invalid_elements_uses_bounded_memory(client):
    body = b'{"profile": [' + b"[]," * 330_000 + b"[]]}"
    tracemalloc.start()
    response = client.post("/recommend", content=body, headers=JSON_HEADERS)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert response.status_code == 422
    assert peak_bytes < 50e6


def test_similar_items_of_all_items_are_paginated(client, model):
    pages = [client.get(f"/similar?all=true&n=50&page={page}").json() for page in (1, 2)]
    assert pages[0]["pages"] == 2
    pairs = [(record["source"], record["item"]) for page in pages for record in page["items"]]
    assert pairs == list(model.similar_items(n=50)[["source", "item"]].itertuples(index=False))


def test_integral_json_numbers_are_ids(client, model):
    first, *others = model.recommend_for([5], user=1, n=4)["item"].map(float)
    body = {"user": 1.0, "profile": [5.0], "exclude": [first], "only": [first, *others]}
    response = client.post("/recommend", json=body)
    expected = model.recommend_for([5], user=1, exclude=[first], only=[first, *others])
    assert_items_equal(response, expected)
    assert len(expected) == 3
    assert not response.json().get("unknown_items")


def test_body_timeout_does_not_apply_to_an_idle_server(model, monkeypatch):
    monkeypatch.setattr(app, "BODY_READ_TIMEOUT_SECONDS", 0)
    events, replies = iter(["lifespan.startup", "lifespan.shutdown"]), []

    async def receive_event():
        await asyncio.sleep(0.001)
        return {"type": next(events)}

    async def send_reply(message):
        replies.append(message["type"])

    asyncio.run(create_app(model)({"type": "lifespan"}, receive_event, send_reply))
    assert replies == ["lifespan.startup.complete", "lifespan.shutdown.complete"]
