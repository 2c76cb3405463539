"""Wrote the files under format_2, when run in that folder."""

import json
from pathlib import Path

import pandas as pd
from answers import SPECS, answers, tables

import prefs_recs as pr

NEW_SPECS = ["trending", "repeat", "nextitem:dim=4", "rp3beta", "bpr:dim=4"]

if __name__ == "__main__":
    ratings, log = tables()["ratings"], tables()["events"].sort_values("time")
    log["quantity"] = [-1 if row % 20 == 19 else 1 for row in range(len(log))]
    items = pd.DataFrame({"item": range(28), "title": "A thing", "kind": ["even", "odd"] * 14})
    for spec in [*SPECS, *NEW_SPECS]:
        name = spec.replace(":", "-").replace(",", "-") + ".model"
        if spec.startswith("nnmf"):
            path, model = Path("ratings", name), pr.make_model(spec).fit(ratings[:900])
            model.update(ratings[900:])
        else:
            path, model = Path("shop", name), pr.make_model(spec)
            model.fit(log[:1200], items=items, feature_cols=["kind"]).update(log[1200:])
        path.parent.mkdir(exist_ok=True)
        model.save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(pr.load_model(path))) + "\n")
