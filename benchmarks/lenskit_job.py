"""The end-to-end benchmark in LensKit. Usage: python lenskit_job.py FILE MODEL THREADS."""

import sys

import pandas as pd
from lenskit import batch, topn_pipeline
from lenskit.als import ImplicitMFScorer
from lenskit.basic import PopScorer
from lenskit.data import ItemListCollection, from_interactions_df
from lenskit.knn import EASEScorer
from lenskit.metrics import NDCG, Recall, RunAnalysis


def compute_ndcg(path, model_name, thread_count):
    events = pd.read_csv(path).set_axis(["user_id", "item_id"], axis=1)
    test = events.groupby("user_id").sample(frac=0.2, random_state=0)
    scorers = {
        "popularity": PopScorer(),
        "wrmf": ImplicitMFScorer(embedding_size=64, epochs=15, regularization=60, weight=4),
        "ease": EASEScorer(regularization=1000),
    }
    pipeline = topn_pipeline(scorers[model_name], n=100)
    pipeline.train(from_interactions_df(events.drop(test.index)))
    recommendations = batch.recommend(pipeline, test["user_id"].unique(), 100, n_jobs=thread_count)
    ground_truth = ItemListCollection.from_df(test, ["user_id"])
    analysis = RunAnalysis(NDCG(100), Recall(100)).measure(recommendations, ground_truth)
    return analysis.list_metrics().mean().iloc[0]


if __name__ == "__main__":
    print(compute_ndcg(sys.argv[1], sys.argv[2], int(sys.argv[3])))
