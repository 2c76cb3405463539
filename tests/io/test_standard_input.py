import bz2
import gzip
import io
import lzma

import pandas as pd
import pytest
from typer.testing import CliRunner

import prefs_recs as pr
from prefs_recs.cli import app

CSV = b"user,item,rating\n1,a,5\n2,a,3\n2,b,4\n"
FRAME = pd.read_csv(io.BytesIO(CSV))


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        *(module.compress(CSV) for module in (gzip, bz2, lzma)),
        FRAME.to_parquet(),
        FRAME.to_json(orient="records", lines=True).encode(),
    ],
    ids=["csv", "gzip", "bz2", "xz", "parquet", "jsonl"],
)
def test_train_reads_standard_input(content):
    result = CliRunner().invoke(app, ["train", "-", "-m", "popularity"], input=content)
    expected = pr.load(FRAME)
    assert expected.describe_size() in result.stdout
    pd.testing.assert_frame_equal(pr.load_model("model.prefs").data.to_frame(), expected.to_frame())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "Standard input is empty"), (CSV + b"3,b,x\n", "Standard input, line 5")],
)
def test_errors_name_standard_input(content, message):
    result = CliRunner().invoke(app, ["info", "-"], input=content)
    assert result.exit_code == 2
    assert message in result.stderr
