"""Wrote the files under format_3, when run as a module from the root with release 0.3.0."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import prefs_recs as pr
from tests.released.answers import SPECS, answers, tables

OUTPUT_DIRECTORY = Path(__file__).with_name("format_3")
SHOP_SPECS = [
    *(spec for spec in SPECS if not spec.startswith("nnmf")),
    *("trending", "repeat", "nextitem:dim=4", "rp3beta", "bpr:dim=4"),
]


def get_format_3_results(model):
    """Return the results of the queries that formats 1 and 2 pin, and of the newer queries."""
    frames = {
        "popular": model.recommend_popular(n=4),
        "basket": model.recommend_for([1, 3], user=2, n=4),
        "scores": model.score_pairs([(0, 1), (3, 27), ("nobody", 2)]),
    }
    if model.data.has_auxiliary_events:
        frames["typed profile"] = model.recommend_for({1: "view", 4: "add_to_cart"}, n=4)
        frames["together"] = model.recommend_together([1, 3], n=4)
        frames["capped"] = model.recommend(5, n=4, max_per={"kind": 1})
    tables_by_name = {
        name: json.loads(frame.to_json(double_precision=6)) for name, frame in frames.items()
    }
    return answers(model) | tables_by_name


def make_shop_log():
    """Return a log with event types, orders, prices, returns and guests' order lines."""
    rng = np.random.default_rng(0)
    log = tables()["events"].sort_values("time", ignore_index=True)
    log["event"] = rng.choice(["view", "add_to_cart", "purchase"], len(log), p=[0.3, 0.1, 0.6])
    is_purchase = log["event"] == "purchase"
    log["order_id"] = (log["user"].astype(str) + "-" + (log.index // 900).astype(str))[is_purchase]
    log["quantity"] = np.where(is_purchase & (log.index % 20 == 19), -1, 1)
    log["price"] = 1.5 + log["item"]
    log["user"] = log["user"].astype(str).mask(is_purchase & (log["user"] >= 145))
    return log


def iter_models():
    """Yield each model's path within the output directory, and the fitted model."""
    log, ratings, events = make_shop_log(), tables()["ratings"], tables()["events"]
    items = pd.DataFrame({"item": range(28), "title": "A thing", "kind": ["even", "odd"] * 14})
    item_options = {"feature_cols": ["kind"], "blocklist": [9], "replace_items": True}
    for spec in SHOP_SPECS:
        model = pr.make_model(spec).fit(log[:1200], items=items.drop(11), **item_options)
        yield "shop/" + spec.replace(":", "-").replace(",", "-"), model.update(log[1200:])
    variants = {
        "ratings-nnmf": ("nnmf:dim=4", ratings),
        "ratings-exponents": ("prefs2vec:dim=4,popularity_power=0.2,density_power=0.7", ratings),
        "ratings-early-stopping": ("wrmf:dim=4,l2=2,early_stopping_rounds=2", ratings),
        "plays-prin": ("prin:dim=4", tables()["plays"]),
        "sessions-nextitem": (
            "nextitem:dim=4,logit_scale=6",
            events.rename(columns={"user": "session_id"}),
        ),
    }
    for name, (spec, data) in variants.items():
        yield f"variants/{name}", pr.make_model(spec).fit(data)


if __name__ == "__main__":
    for name, model in iter_models():
        path = OUTPUT_DIRECTORY / f"{name}.model"
        path.parent.mkdir(parents=True, exist_ok=True)
        model.save(path)
        results = get_format_3_results(pr.load_model(path))
        path.with_suffix(".json").write_text(json.dumps(results) + "\n")
