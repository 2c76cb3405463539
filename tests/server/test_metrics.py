from collections import Counter

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from prefs_recs.server import create_app


def read_samples(client, name):
    """Return the values of the metric `name`, by their label values in label name order."""
    return Counter(
        {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for family in text_string_to_metric_families(client.get("/metrics").text)
            for sample in family.samples
            if sample.name == name
        }
    )


def test_metrics_count_requests_with_labels_that_clients_cannot_choose(model):
    client = TestClient(create_app(model))
    initial_counts = read_samples(client, "prefs_http_requests_total")
    for path in ("/recommend?user=alice", "/recommend?user=1", "/recommend?n=0", "/alice", "/bob"):
        client.get(path)
    client.request("ALICE", "/health")
    assert read_samples(client, "prefs_http_requests_total") - initial_counts == {
        ("GET", "/metrics", "200"): 1,
        ("GET", "/recommend", "200"): 2,
        ("GET", "/recommend", "422"): 1,
        ("GET", "other", "404"): 2,
        ("other", "/health", "405"): 1,
    }
    assert read_samples(client, "prefs_http_request_duration_seconds_count")["/recommend",] >= 3
    assert "alice" not in client.get("/metrics").text.lower()
