"""Reader for the Netflix Prize files.

A training file has blocks of one `MOVIE:` line followed by `USER,RATING,DATE` lines.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from prefs_recs.data.events import EventLog, Events
from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.schema import LoadReport, Schema, TimeFormat
from prefs_recs.data.splits import TrainTestSplit
from prefs_recs.data.times import to_ticks
from prefs_recs.io.encoding import TextFile
from prefs_recs.io.formats.header_detection import resize_row
from prefs_recs.io.numeric_times import SECONDS_PER_DAY
from prefs_recs.io.parsed_source import ParsedSource
from prefs_recs.io.read_errors import translate_read_errors
from prefs_recs.io.signatures import has_signature
from prefs_recs.io.table import SAMPLE_ROW_COUNT, TableSource
from prefs_recs.runtime.errors import PrefsError

_COLUMN_TYPES = {"id": pa.uint32(), "rating": pa.float32(), "date": pa.date32()}


def is_probe_file(path: Path) -> bool:
    """Return whether `path` has the format of probe.txt, or of qualifying.txt, which has dates."""
    return has_signature(path, rb"\s*\d+:\r?\n\d+(,\d{4}-\d\d-\d\d)?\r?(\n|$)")


def is_titles_file(path: Path) -> bool:
    return path.stem == "movie_titles" and has_signature(path, rb"\d+,(\d{4}|NULL),")


def list_training_files(path: Path) -> list[Path]:
    """Return the training files at `path`, a file or a directory. The list may be empty."""
    if not path.is_dir():
        return [path] if has_signature(path, rb"\s*\d+:\r?\n\d+,\d,") else []
    for pattern in ("combined_data_*.txt", "mv_*.txt", "training_set/mv_*.txt"):
        if files := sorted(path.glob(pattern)):
            return files
    return []


def parse_training_files(path: Path) -> ParsedSource:
    if not (files := list_training_files(path)):
        raise PrefsError(
            f"{path} is not Netflix Prize training data. "
            "Pass a file or directory with mv_*.txt or combined_data_*.txt data."
        )
    events = Events.concatenate([_read_training_file(file) for file in files])
    # Rebinding releases the raw ids, which take 400 MB per column in the full dataset.
    user_map, users = IdMap.from_integers(events.users)
    events = replace(events, users=users)
    item_map, items = IdMap.from_integers(events.items)
    return ParsedSource(
        EventLog(user_map, item_map, replace(events, items=items)),
        Schema(time=TimeFormat(kind="timestamp")),
        LoadReport(source=str(path), format="netflix", details={"files": len(files)}),
    )


def read_probe_pairs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the user id and the movie id of each pair in a probe or qualifying file."""
    with translate_read_errors(path):
        lines = pa.array(path.read_text(encoding="ascii").split())
    is_movie_line = np.asarray(pc.ends_with(lines, ":"))
    ids = pc.replace_substring_regex(lines, "[:,].*", "").to_numpy(zero_copy_only=False)
    block_indices = np.cumsum(is_movie_line) - 1
    return ids[~is_movie_line], ids[is_movie_line][block_indices[~is_movie_line]]


def open_titles_table(text: TextFile) -> TableSource:
    """Open movie_titles.csv, which is not valid CSV: its titles contain unquoted commas."""
    names = ["item", "year", "title"]
    lines = (line.strip() for line in text.iter_lines())
    rows = [resize_row(line.split(",", 2), len(names)) for line in lines if line]
    columns = [pa.chunked_array([column]) for column in zip(*rows, strict=True)]
    return TableSource(
        text.source,
        names,
        sample=rows[:SAMPLE_ROW_COUNT],
        read_columns=lambda indices: [columns[index] for index in indices],
    )


def split_by_probe(data: Interactions, probe_path: Path) -> TrainTestSplit:
    """Move the probe pairs, which are a subset of the training ratings, to the test set."""
    user_ids, item_ids = read_probe_pairs(probe_path)
    positions = data.find_pair_positions(
        data.users.get_indices(user_ids), data.items.get_indices(item_ids)
    )
    if missing_count := int((positions < 0).sum()):
        raise PrefsError(
            f"{missing_count:,} pairs of {probe_path} are not in the training data. "
            "Pass all Netflix training files."
        )
    is_test = np.zeros(len(data), dtype=bool)
    is_test[positions] = True
    return data.select(~is_test), data.select(is_test)


def _read_training_file(path: Path) -> Events:
    """Return the file's events, with raw integer ids instead of indices."""
    with translate_read_errors(path):
        # Rewriting each `MOVIE:` line as a row with rating -1 makes the file valid CSV.
        table = arrow_csv.read_csv(
            pa.BufferReader(path.read_bytes().replace(b":", b",-1,1970-01-01")),
            arrow_csv.ReadOptions(column_names=list(_COLUMN_TYPES)),
            convert_options=arrow_csv.ConvertOptions(column_types=_COLUMN_TYPES, null_values=[]),
        )
    ids, ratings = table["id"].to_numpy(), table["rating"].to_numpy()
    is_rating = ratings != -1
    if is_rating[0]:
        raise PrefsError(f"{path} is not a Netflix Prize file: its first line is not 'MOVIE:'.")
    block_starts = np.flatnonzero(~is_rating)
    ratings_per_movie = np.diff(block_starts, append=len(ids)) - 1
    movie_ids = np.repeat(ids[block_starts], ratings_per_movie)
    days = table["date"].cast(pa.int32()).to_numpy()
    seconds = days[is_rating].astype(np.int64) * SECONDS_PER_DAY
    return Events(ids[is_rating], movie_ids, ratings[is_rating], to_ticks(seconds))
