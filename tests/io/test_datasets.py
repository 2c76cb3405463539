import functools
import hashlib
import threading
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import prefs_recs as pr
from prefs_recs.data import synthetic
from prefs_recs.io.datasets import MOVIELENS_ARCHIVES, fetch_dataset_files
from prefs_recs.runtime.filesystem import get_cache_directory


@pytest.fixture
def served_archive(tmp_path_factory, monkeypatch):
    """Serve a small archive with the layout of ml-20m from a local mirror, and yield its path."""
    archive_path = tmp_path_factory.mktemp("mirror") / "ml-20m.zip"
    ratings_path, _ = fetch_dataset_files("sample")
    with zipfile.ZipFile(archive_path, "w") as archive:
        ratings = ratings_path.read_text().replace("user,item", "userId,movieId")
        archive.writestr("ml-20m/ratings.csv", ratings)
        archive.writestr("ml-20m/movies.csv", 'movieId,title,genres\n1,"One, The",Drama\n')
    checksum = hashlib.md5(archive_path.read_bytes()).hexdigest()
    monkeypatch.setitem(
        MOVIELENS_ARCHIVES, "ml-20m", MOVIELENS_ARCHIVES["ml-20m"]._replace(md5=checksum)
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=archive_path.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        monkeypatch.setenv("PREFS_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}")
        yield archive_path
        server.shutdown()


def test_named_dataset_is_downloaded_with_titles_and_cached(served_archive):
    assert pr.load("ml-20m").titles == {"1": "One, The"}
    served_archive.unlink()
    assert len(pr.load("ml-20m")) == 16_000


def test_corrupt_or_missing_archive_raises_and_is_not_cached(served_archive):
    served_archive.write_bytes(b"something else")
    with pytest.raises(pr.PrefsError, match="MD5"):
        pr.load("ml-20m")
    with pytest.raises(pr.PrefsError, match="404"):
        pr.load("ml-1m")
    assert not list((get_cache_directory() / "datasets").iterdir())


def test_local_path_takes_precedence_over_dataset_name(served_archive, tmp_path):
    (tmp_path / "sample").write_text("1,2,3\n")
    (tmp_path / "ml-20m").mkdir()
    (tmp_path / "ml-20m" / "ratings.csv").write_text("1,2,3\n")
    assert len(pr.load("sample")) == len(pr.load("ml-20m")) == 1


def test_paper_preset_shows_published_results_only_for_ml_20m(served_archive, prefs):
    output = prefs("compare", "ml-20m", "--preset", "paper", "--engine", "exact").stdout
    assert "0.4504" in output
    assert "protocol is inferred" in output
    assert "not tuned" in output
    comparison = prefs.json("compare", "sample", "--preset", "paper", "--engine", "exact")
    assert comparison["published"] == {}
    metric_names = [list(result["metrics"]) for result in comparison["results"]]
    assert metric_names == [["ndcg@100", "gini@100", "msi@100"]] * 6
    assert {result["candidates"] for result in comparison["results"]} == {"test-items"}


def test_bundled_sample_matches_its_generator_in_size_and_titles(sample):
    ratings, titles = synthetic.generate_sample_tables()
    regenerated = pr.load(ratings, items=titles)
    assert regenerated.describe_size() == sample.describe_size()
    assert regenerated.titles == sample.titles
