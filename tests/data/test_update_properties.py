"""A log that arrives as overlapping files, each saved in another way, equals one load of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr

FILE_COUNT = 4
ROW_COUNT = 160
HEADER_CASES = [str, str.upper, str.title]
GUEST_SPELLINGS = ["", "NULL", "\\N", "NA"]
TIME_SPELLINGS = [
    lambda times: times.dt.strftime("%Y-%m-%d %H:%M:%S"),
    lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    lambda times: (times + pd.Timedelta(hours=2)).dt.strftime("%Y-%m-%d %H:%M:%S+02:00"),
    lambda times: times.dt.strftime("%d/%m/%Y %H:%M:%S"),
    lambda times: times.dt.strftime("%d %b %Y %I:%M:%S %p"),
    lambda times: times.dt.as_unit("s").astype("int64"),
    lambda times: times.dt.as_unit("ms").astype("int64"),
    lambda times: times.dt.as_unit("us").astype("int64"),
]


def make_random_log(rng):
    """Return orders in time order, with guests (user 0), returns and identical rows."""
    seconds = np.sort(rng.choice(rng.integers(90 * 86_400, size=70), ROW_COUNT))
    return pd.DataFrame(
        {
            "customer_id": rng.choice([0, *range(17_850, 17_856)], ROW_COUNT),
            "sku": rng.choice(["007", "7", "A-1", "café crème", "85123A"], ROW_COUNT),
            "quantity": rng.choice([1, 1, 2, 6, -1, -2], ROW_COUNT),
            "order_date": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"),
        }
    )


def write_random_variant(rows, stem, rng):
    """Write `rows` in a random format, encoding, column order and spelling. Return the path."""
    user_spelling, guest = rng.choice(["{}", "{}.0", " {} "]), rng.choice(GUEST_SPELLINGS)
    rows = rows.assign(
        customer_id=[user_spelling.format(user) if user else guest for user in rows["customer_id"]],
        order_date=rng.choice(TIME_SPELLINGS)(rows["order_date"]),
    )
    rows = rows[rng.permutation(rows.columns)].rename(columns=rng.choice(HEADER_CASES))
    path = Path(stem + rng.choice([".csv", ".csv", ".csv.gz", ".jsonl", ".parquet", ".xlsx"]))
    match path.suffix:
        case ".jsonl":
            rows.to_json(path, orient="records", lines=True)
        case ".parquet":
            rows.to_parquet(path, index=False)
        case ".xlsx":
            rows.to_excel(path, index=False)
        case _:
            encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
            rows.to_csv(path, index=False, sep=rng.choice([",", ";", "\t"]), encoding=encoding)
    return path


def list_events(data):
    """Return the events, including returns and cancelled purchases, as sorted tuples."""
    users, items, events = data.get_event_log()
    columns = (users[events.users], items[events.items], events.times, events.quantities)
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_overlapping_files_in_different_formats_equal_one_load(seed):
    rng = np.random.default_rng(seed)
    log = make_random_log(rng)
    # A file starts and ends between two timestamps, as an export of a time range does.
    time_indices = pd.factorize(log["order_date"])[0]
    stops = np.linspace(0, time_indices.max() + 1, FILE_COUNT + 1).astype(int)
    paths = []
    for index in range(FILE_COUNT):
        start = stops[index] - rng.integers(12)
        rows = log[(time_indices >= start) & (time_indices < stops[index + 1])]
        paths.append(write_random_variant(rows, f"part-{index}", rng))

    pr.Popularity().fit(paths[0]).save("model.prefs")
    try:
        for path in paths[1:]:
            pr.load_model("model.prefs").update(path).save("model.prefs")
    except pr.PrefsError as error:
        # The only real conflict: a file whose days are all 12 or less, after unambiguous ones.
        assert "--date-order" in str(error)
        return
    updated, expected = pr.load_model("model.prefs").data, pr.load(log[log["customer_id"] > 0])
    assert list_events(updated) == list_events(expected)
    pd.testing.assert_frame_equal(
        updated.to_frame().sort_values(["user", "item"], ignore_index=True),
        expected.to_frame().sort_values(["user", "item"], ignore_index=True),
    )
