"""What the pinned models were asked. With that release installed, running this wrote them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import prefs_recs as pr

SPECS = [
    "popularity",
    "wsr",
    "wsr:side=item",
    "ease",
    "wrmf:dim=4",
    "nnmf:dim=4",
    "prefs2vec:dim=4",
    "prefs2vec:dim=4,side=item,engine=exact",
    "prin:dim=4",
    "prin:dim=4,engine=exact",
]


def tables():
    random = np.random.default_rng(0)
    users, items = np.indices((150, 24)).reshape(2, -1)
    chosen = random.random(len(users)) < np.where(users % 2 == items % 2, 0.55, 0.15)
    pairs = pd.DataFrame({"user": users, "item": items})[chosen]
    events = pairs.sample(int(1.2 * len(pairs)), replace=True, random_state=0)
    return {
        "ratings": pairs.assign(rating=random.integers(1, 6, len(pairs))),
        "plays": pairs.assign(plays=np.ceil(random.lognormal(2, 2, len(pairs)))),
        "events": events.assign(time=1_700_000_000 + random.integers(10**7, size=len(events))),
    }


def answers(model):
    frames = {
        "known": model.recommend([0, 1, 2, "nobody"], n=4),
        "seen": model.recommend(3, n=4, include_seen=True),
        "liked": model.recommend_for([1, 3, 5], n=4),
        "rated": model.recommend_for({2: 5, 4: 1, 6: 300}, n=4),
        "explained": model.recommend(4, n=1, explain=True),
        "explained newcomer": model.recommend_for([1, 3, 5], n=1, explain=True),
        "similar": model.similar_items(7, n=4),
    }
    if model.supports("predict_ratings"):
        frames["predicted"] = model.predict([0, 1, "nobody"], [2, "nothing", 3])
    return {name: json.loads(frame.to_json(double_precision=6)) for name, frame in frames.items()}


if __name__ == "__main__":
    for kind, table in tables().items():
        for spec in SPECS:
            if (kind, spec) == ("events", "wrmf:dim=4"):
                spec += ",l2=2"  # the default shrank these factors to rounding noise
            path = Path(kind, spec.replace(":", "-").replace(",", "-") + ".model")
            pr.make_model(spec).fit(table).save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(pr.load_model(path))) + "\n")
