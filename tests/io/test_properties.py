"""Property tests: random tables in random CSV dialects, intact and corrupted."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr
from tests.io.helpers import load_content

EDGE_CASE_IDS = [
    'a "b" c',
    "x,y;z|w\tv",
    "two\nlines",
    '""',
    '12"',
    "\n\n",
    "#",
    "é€",
    "'",
    "\\",
    " " * 3,
]
EDGE_CASE_NOTES = [*EDGE_CASE_IDS, "x" * 150_000]
TIME_FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%Y%m%d%H%M%S",
    "%s",
]


class RandomCsv:
    """A random ratings `frame`, and its CSV `text` in a random dialect."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        row_count = 40_000 if seed % 8 == 0 else int(self.rng.integers(40, 400))
        self.frame = self._generate_frame(row_count)
        self.separator = self.choose_one(",;\t|")
        self.text = self._format_csv()
        self.encoding = self.choose_one(["utf-8", "utf-8-sig", "utf-16", "cp1252"])

    def choose_one(self, choices):
        return choices[self.rng.integers(len(choices))]

    def load_expected_frame(self):
        return pr.load(self.frame).to_frame()

    def _generate_frame(self, row_count):
        pairs = self.rng.choice(4 * row_count, row_count, replace=False)
        ratings = self.rng.integers(1, 11, row_count) / 2
        seconds = 1_700_000_000 + self.rng.integers(10**7, size=row_count)
        frame = pd.DataFrame(
            {
                "user": [f"u{pair // 40}" for pair in pairs],
                "item": (pairs % 40).astype(str).astype(object),
                "rating": ratings,
                "time": pd.to_datetime(seconds, unit="s"),
                "note": "ok",
            }
        )
        for row_index in self.rng.choice(row_count, 8, replace=False):
            frame.loc[row_index, "note"] = self.choose_one(EDGE_CASE_NOTES)
            frame.loc[row_index, "item"] = f"i{self.choose_one(EDGE_CASE_IDS)}{row_index}"
        return frame

    def _format_csv(self):
        frame = self.frame[self.rng.permutation(self.frame.columns)]
        time_format = self.choose_one(TIME_FORMATS)
        if time_format == "%s":
            times = (frame["time"] - pd.Timestamp(0)) // pd.Timedelta("1s")
        else:
            times = frame["time"].dt.strftime(time_format)
        preamble = self.choose_one(["", "Orders\n\n"])
        return preamble + frame.assign(time=times).to_csv(
            index=False,
            sep=self.separator,
            quoting=self.choose_one([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
            lineterminator=self.choose_one(["\n", "\r\n"]),
            decimal=self.choose_one(".,") if self.separator == ";" else ".",
        )

    def make_corrupt_text(self):
        """Return the text with one quote, newline or separator inserted or deleted."""
        character = self.choose_one(['"', "\n", self.separator])
        start = int(self.rng.integers(60, len(self.text)))
        index = self.text.find(character, start)
        if index >= 0 and self.rng.random() >= 0.5:
            return self.text[:index] + self.text[index + 1 :]
        separator_index = self.text.find(self.separator, start)
        index = separator_index + 1 if separator_index >= 0 else start
        return self.text[:index] + character + self.text[index:]


@pytest.mark.parametrize("seed", range(24))
def test_any_dialect_loads_the_same_events(seed):
    example = RandomCsv(seed)
    content, file_name = example.text.encode(example.encoding), "rows.csv"
    if seed % 3 == 0:
        content, file_name = gzip.compress(content, compresslevel=1), "rows.csv.gz"
    data = load_content(content, file_name)
    pd.testing.assert_frame_equal(data.to_frame(), example.load_expected_frame())


@pytest.mark.parametrize("seed", range(12))
def test_corrupt_csv_never_drops_rows_without_error_or_warning(seed, caplog):
    example = RandomCsv(seed)
    for _ in range(6):
        caplog.clear()
        try:
            data = load_content(example.make_corrupt_text())
        except pr.PrefsError:
            continue
        assert data.load_report.row_counts["rows"] == len(example.frame) or caplog.text


def test_corrupt_gzip_or_parquet_loads_the_same_events_or_raises():
    example = RandomCsv(1)
    expected = example.load_expected_frame()
    parquet_buffer = io.BytesIO()
    example.frame.drop(columns="note").to_parquet(parquet_buffer, write_page_checksum=True)
    files = {
        "a.csv.gz": gzip.compress(example.text.encode()),
        "a.parquet": parquet_buffer.getvalue(),
    }
    for file_name, intact in files.items():
        for offset in example.rng.integers(len(intact) // 2, size=10):
            truncated = intact[:offset]
            bit_flipped = truncated + bytes([intact[offset] ^ 4]) + intact[offset + 1 :]
            for content in (truncated, bit_flipped):
                try:
                    data = load_content(content, file_name)
                except pr.PrefsError:
                    assert content != intact
                else:
                    pd.testing.assert_frame_equal(data.to_frame(), expected)
