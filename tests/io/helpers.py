"""Example data and shortcuts for the loader tests, which run in a temporary working directory."""

from pathlib import Path

import openpyxl
import pandas as pd

import prefs_recs as pr

RATINGS = pd.DataFrame(
    [
        ("1", "café", 4.5, "2024-01-13 10:00:00"),
        ("1", "b", 3.0, "2024-02-01 11:00:00"),
        ("2", "café", 1.0, "2024-03-20 09:30:00"),
        ("3", "c", 5.0, "2023-12-25 00:00:00"),
        ("3", "b", 2.5, "2024-01-02 08:00:00"),
        ("2", "c", 4.0, "2024-04-05 07:00:00"),
    ],
    columns=["user", "item", "rating", "time"],
).astype({"time": "datetime64[s]"})
UNIX_TIME_RATINGS = RATINGS.assign(time=RATINGS["time"].astype("int64"))


def load_content(content, file_name="ratings.csv", **options):
    """Write `content` (str or bytes) to `file_name`, and load that file."""
    Path(file_name).write_bytes(content.encode() if isinstance(content, str) else content)
    return pr.load(file_name, **options)


def update_with_content(model, content, **options):
    """Write `content` (str or bytes) to a file, and update `model` with it."""
    Path("update.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return model.update("update.csv", **options)


def to_triples(data):
    """Return the interactions as (user, item, value) tuples."""
    return [tuple(row) for row in data.to_frame().to_numpy()[:, :3].tolist()]


def to_iso_dates(data):
    return pd.to_datetime(data.times, unit="us").strftime("%Y-%m-%d").tolist()


def write_workbook(extra_cells):
    """Write a workbook with a header, one row and `extra_cells`, and return its path."""
    workbook = openpyxl.Workbook()
    for address, value in ({"A1": "user", "B1": "item", "A2": 1, "B2": 2} | extra_cells).items():
        workbook.active[address] = value
    workbook.save("rows.xlsx")
    return Path("rows.xlsx")
