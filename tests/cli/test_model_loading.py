import os
import sys
import threading
from pathlib import Path

import pandas as pd
import psutil
import pytest

import prefs_recs as pr
from prefs_recs.cli.model_loading import open_model
from prefs_recs.cli.options import RuntimeOptions
from prefs_recs.testing import make_two_cluster_ratings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has leases.")

MODEL_PATH = Path("model.prefs")


@pytest.fixture
def expected():
    model = pr.EASE().fit(make_two_cluster_ratings())
    model.save(MODEL_PATH)
    return model.recommend()


def is_model_mapped():
    return str(MODEL_PATH.resolve()) in {entry.path for entry in psutil.Process().memory_maps()}


def test_short_query_maps_the_file_and_blocks_a_writer_until_it_ends(expected):
    writer = threading.Thread(target=MODEL_PATH.write_bytes, args=(b"",))
    with open_model(MODEL_PATH, RuntimeOptions(), is_bulk=False) as model:
        assert is_model_mapped()
        with pytest.raises(BlockingIOError):
            os.open(MODEL_PATH, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)
        writer.start()
        pd.testing.assert_frame_equal(model.recommend(), expected)
        assert writer.is_alive()
    writer.join()
    assert MODEL_PATH.read_bytes() == b""


def test_file_that_is_open_for_writing_is_copied(expected):
    with (
        MODEL_PATH.open("r+b") as stream,
        open_model(MODEL_PATH, RuntimeOptions(), is_bulk=False) as model,
    ):
        assert not is_model_mapped()
        stream.truncate(0)
        pd.testing.assert_frame_equal(model.recommend(), expected)


def test_bulk_query_copies_the_file(expected):
    with open_model(MODEL_PATH, RuntimeOptions(), is_bulk=True) as model:
        assert not is_model_mapped()
        MODEL_PATH.write_bytes(b"")
        pd.testing.assert_frame_equal(model.recommend(), expected)
