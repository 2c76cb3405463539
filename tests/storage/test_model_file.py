import json
import pickle
import resource
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from prefs_recs.storage import model_file
from prefs_recs.testing import make_two_cluster_ratings

MODEL_PATH = Path("model.prefs")


@pytest.fixture
def saved_model():
    model = pr.WSR().fit(make_two_cluster_ratings(12, 10), items={0: "Zero"})
    model.save(MODEL_PATH)
    return model


def test_truncation_or_bit_flip_never_loads_a_different_model(saved_model):
    original, expected = MODEL_PATH.read_bytes(), saved_model.recommend()
    rng = np.random.default_rng(0)
    header_length = struct.unpack("<Q", original[:8])[0] + 8
    rejected_count = 0
    for offset in [*range(header_length), *rng.integers(len(original), size=200)]:
        flipped = bytearray(original)
        flipped[offset] ^= 1 << rng.integers(8)
        for content in (flipped, original[:offset]):
            MODEL_PATH.write_bytes(content)
            try:
                pd.testing.assert_frame_equal(pr.load_model(MODEL_PATH).recommend(), expected)
            except pr.PrefsError:
                rejected_count += 1
    assert rejected_count > header_length


@pytest.mark.parametrize("memory_map", [False, True])
def test_changed_header_padding_version_or_size_is_rejected(saved_model, memory_map):
    original = MODEL_PATH.read_bytes()
    data_offset = struct.unpack("<Q", original[:8])[0] + 8
    header, data = original[8:data_offset], original[data_offset:]
    for content in (
        struct.pack("<Q", len(header) + 8) + header + b"       \t" + data,
        *(original.replace(b'"version":"3"', b'"version":"%d"' % number) for number in range(3)),
        original[:-1] + bytes([original[-1] ^ 1]),
        original[:-1],
        original + b"\0",
        original[:data_offset],
        b"",
    ):
        MODEL_PATH.write_bytes(content)
        with pytest.raises(pr.PrefsError, match="corrupt"):
            pr.load_model(MODEL_PATH, memory_map=memory_map)


def test_newer_format_version_is_rejected(saved_model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        saved_model.save(MODEL_PATH)
    with pytest.raises(pr.PrefsError, match=r"format version 99.*Upgrade"):
        pr.load_model(MODEL_PATH)


def test_other_file_types_and_oversized_headers_are_rejected():
    oversized_array_header = json.dumps(
        {
            "__metadata__": {"format": "prefs-recs", "version": "1"},
            "x": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]},
        }
    ).encode()
    for content in (
        pickle.dumps([1]),
        b"user,item\n1,2\n",
        struct.pack("<Q", 2**60),
        struct.pack("<Q", len(oversized_array_header)) + oversized_array_header,
    ):
        MODEL_PATH.write_bytes(content)
        with pytest.raises(pr.PrefsError, match="not a prefs model"):
            pr.load_model(MODEL_PATH)


def test_out_of_bounds_index_is_rejected_despite_valid_checksum(saved_model):
    saved_model.state()["similarities"].indices[0] = 10**6
    saved_model.save(MODEL_PATH)
    with pytest.raises(pr.PrefsError, match="corrupt"):
        pr.load_model(MODEL_PATH)


def test_out_of_space_during_save_preserves_existing_file(saved_model, prefs):
    original = MODEL_PATH.read_bytes()

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    with prefs.spawn("train", "sample", "-m", "ease", preexec_fn=limit_file_size) as process:
        assert "Cannot write model.prefs" in process.communicate()[1]
    assert process.returncode == 2
    assert MODEL_PATH.read_bytes() == original
    assert set(Path().iterdir()) == {MODEL_PATH, Path(".model.prefs.lock")}


def test_sigkill_during_save_preserves_existing_file(saved_model):
    original = MODEL_PATH.read_bytes()
    script = "import os, prefs_recs as pr; os.fsync = lambda _: os.kill(os.getpid(), 9); "
    script += "pr.EASE().fit('sample').save('model.prefs')"
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert MODEL_PATH.read_bytes() == original


def test_outputs_never_overwrite_the_ratings_file(prefs):
    make_two_cluster_ratings().to_csv("ratings.csv", index=False)
    original = Path("ratings.csv").read_bytes()
    assert "is not a model" in prefs.error("train", "-o", "ratings.csv")
    with pytest.raises(pr.PrefsError, match="is not a model"):
        pr.Popularity().fit(make_two_cluster_ratings()).save("ratings.csv")
    prefs("train", "ratings.csv", "-m", "popularity")
    assert "already an input" in prefs.error("recommend", "--all", "-o", "ratings.csv")
    assert Path("ratings.csv").read_bytes() == original


def test_training_data_and_hyperparameters_round_trip():
    log = pd.DataFrame({"user": ["é", "é", "b"], "item": ["007", "007", "7"], "time": [1, 2, 3]})
    model = pr.EASE(l2=np.float64(3), seed=5).fit(log, items={"7": "Seven"})
    model.save(MODEL_PATH)
    loaded = pr.load_model(MODEL_PATH)
    assert (loaded.spec, loaded.seed) == ("ease:l2=3.0", 5)
    assert loaded.data.compute_fingerprint() == model.data.compute_fingerprint()
    assert loaded.data.summary() == model.data.summary()


def test_loaded_model_is_unaffected_by_overwriting_its_file():
    pr.EASE().fit(make_two_cluster_ratings()).save(MODEL_PATH)
    model = pr.load_model(MODEL_PATH)
    expected = model.recommend()
    MODEL_PATH.write_bytes(b"")
    pd.testing.assert_frame_equal(model.recommend(), expected)


def test_mapped_model_can_be_written_pickled_updated_and_saved_over_its_file():
    pr.EASE().fit(make_two_cluster_ratings()).save(MODEL_PATH)
    original = MODEL_PATH.read_bytes()
    copied, mapped = pr.load_model(MODEL_PATH), pr.load_model(MODEL_PATH, memory_map=True)
    for model in (copied, mapped):
        model.state()["item_weights"][0] *= 2
    assert MODEL_PATH.read_bytes() == original
    mapped.save(MODEL_PATH)
    for model in (mapped, pickle.loads(pickle.dumps(mapped)), pr.load_model(MODEL_PATH)):
        pd.testing.assert_frame_equal(model.recommend(), copied.recommend())
    new_ratings = make_two_cluster_ratings().head(3).assign(user="new")
    expected = copied.update(new_ratings).recommend()
    pd.testing.assert_frame_equal(mapped.update(new_ratings).recommend(), expected)


def test_stored_trend_and_statistics_give_the_same_list_without_reading_all_events(monkeypatch):
    ratings = make_two_cluster_ratings()
    model = pr.WSR(half_life="7d").fit(ratings.assign(time=1e9 + 3600 * np.arange(len(ratings))))
    expected = model.recommend()
    model.save(MODEL_PATH)
    monkeypatch.delattr(pr.Interactions, "get_events")
    loaded = pr.load_model(MODEL_PATH)
    assert loaded.create_scorer().trend is not None
    pd.testing.assert_frame_equal(loaded.recommend(), expected)
    np.testing.assert_array_equal(loaded.data.item_counts, model.data.item_counts)
