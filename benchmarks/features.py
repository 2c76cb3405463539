"""Item features: their effect on known items, and the accuracy on items that have no events."""

from functools import partial

import numpy as np
import pandas as pd

import prefs_recs as pr
from benchmarks.datasets import SPLIT_SEEDS, get_dataset_path, load_dataset
from benchmarks.trials import EXACT_PRIN
from prefs_recs.retrieval.knn import normalise_rows


def _split_with_cold_start_items(pairs, items, seed):
    """Split `pairs` at random, but put all pairs of 20% of `items` in the test set."""
    is_new_item = pairs["item"].isin(items["item"].sample(frac=0.2, random_state=seed))
    train, test = (
        data.to_frame()[["user", "item"]] for data in pr.split(pairs[~is_new_item], seed=seed)
    )
    return train, pd.concat([test, pairs[is_new_item]])


def _recommend_by_tfidf(train, items):
    """Rank new items by cosine similarity to the sum of each user's TF-IDF item vectors."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(analyzer=lambda tags: tags.split("|") if tags else [], min_df=8)
    vectors, item_ids = vectorizer.fit_transform(items["tags"]), pd.Index(items["item"])
    known_items = item_ids.get_indexer(train.items.ids)
    new_items = np.setdiff1d(np.arange(len(items)), known_items)
    user_vectors = normalise_rows(train.weights @ vectors[known_items])
    similarities = (user_vectors @ vectors[new_items].T).toarray()
    top_items = new_items[np.argsort(-similarities, axis=1)[:, :20]]
    users, ranks = np.indices(top_items.shape).reshape(2, -1)
    return pd.DataFrame(
        {"user": train.users[users], "item": item_ids[top_items.ravel()], "rank": ranks}
    )


def _evaluate_feature_sets(pairs, items, seed):
    """Yield (model, features, nDCG@20 on known items, nDCG@20 on new items) for one split."""
    train, test = _split_with_cold_start_items(pairs, items, seed)
    compare = partial(pr.compare, test=test, metrics=["ndcg@20"], seed=seed, resume=False)
    for columns in (None, ["tags"], ["random"], ["tags", "random"]):
        data = pr.load(train, items=items, feature_cols=columns)
        candidates = None if columns else "known-items"
        for result in compare([EXACT_PRIN, "prin"], data, candidates=candidates).results:
            known_ndcg = result.notes.get("known_items", result.metrics)["ndcg@20"]
            new_ndcg = result.notes.get("new_items", {}).get("ndcg@20", np.nan)
            yield result.model, " and ".join(columns or ["none"]), known_ndcg, new_ndcg
    runs = {"TF-IDF": _recommend_by_tfidf(data, items)}
    baseline = compare("popularity", data, runs=runs, candidates="new-items").results[-1]
    yield "TF-IDF", "tags", np.nan, baseline.metrics["ndcg@20"]


def benchmark_item_features(report):
    pairs = load_dataset("citeulike-a").to_frame()[["user", "item"]]
    items = pd.read_csv(get_dataset_path("citeulike-a/items.csv.gz"), dtype=str).fillna("")
    items["random"] = np.random.default_rng(0).integers(50, size=len(items))
    records = [row for seed in SPLIT_SEEDS for row in _evaluate_feature_sets(pairs, items, seed)]
    frame = pd.DataFrame(records, columns=["model", "features", "known", "new"])
    means = frame.groupby(["model", "features"], sort=False).mean()
    columns = {"Model": "text", "Features": "text", "Known items": "metric", "New items": "metric"}
    table = report.add_table("ndcg", columns)
    for (model, features), ndcgs in means.iterrows():
        table.add_row(model if model == "TF-IDF" else f"`{model}`", features, *ndcgs)
        if model == "TF-IDF" or features == "none":
            continue
        known_baseline, new_baseline = means["known"][model, "none"], means["new"]["TF-IDF", "tags"]
        if features == "random":
            table.check("Known items", at_least=0.98 * known_baseline)
        else:
            known_ratio, new_ratio = (1.05, 1) if model == EXACT_PRIN else (1, 0.85)
            table.check("Known items", at_least=known_ratio * known_baseline)
            table.check("New items", at_least=new_ratio * new_baseline)
