"""Wrote format_2/variants, when run in format_2 with release 0.2.0 (commit 427983b) installed.

These files cover what those of pin_format_2.py lack: the file that `auto` saves, top-N models
without a trend or features, and training data of ratings, counts, sequences and ambiguous dates.
"""

import json
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from answers import answers, tables

import prefs_recs as pr


def load_sequences(events):
    sequences = events.sort_values("time").groupby("user")["item"].agg(list)
    lines = [" ".join(map(str, [user, *items])) for user, items in sequences.items()]
    with TemporaryDirectory() as directory, chdir(directory):
        Path("sequences.txt").write_text("\n".join(lines) + "\n")
        return pr.load("sequences.txt", format="sequences")


if __name__ == "__main__":
    ratings, plays, events = (tables()[kind] for kind in ("ratings", "plays", "events"))
    dates = [f"{row % 12 + 1}/{row // 12 % 12 + 1}/2024" for row in range(len(events))]
    ambiguous_dates = pd.DataFrame({"user": events["user"], "item": events["item"], "date": dates})
    variants = {
        "events-auto": ("auto:budget=5", events),
        "ratings-prefs2vec": ("prefs2vec:dim=4", ratings),
        "ratings-prin": ("prin:dim=4,engine=exact", ratings),
        "plays-wrmf": ("wrmf:dim=4", plays),
        "sequences-nextitem": ("nextitem:dim=4,tied=false", load_sequences(events)),
        "ambiguous-dates-ease": ("ease", ambiguous_dates),
    }
    Path("variants").mkdir()
    for name, (spec, data) in variants.items():
        path = Path("variants", f"{name}.model")
        pr.make_model(spec).fit(data).save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(pr.load_model(path))) + "\n")
