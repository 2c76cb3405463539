"""The end-to-end benchmark in RecTools. Usage: python rectools_job.py FILE MODEL THREADS.

RecTools requires NumPy 1, so this script runs in a separate virtual environment.
"""

import sys

import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from rectools import Columns
from rectools.dataset import Dataset
from rectools.metrics import NDCG, Recall, calc_metrics
from rectools.models import EASEModel, ImplicitALSWrapperModel, PopularModel
from threadpoolctl import threadpool_limits


def fit_model(model_name, dataset, thread_count):
    if model_name == "wrmf":
        als = AlternatingLeastSquares(
            64, 60, iterations=15, num_threads=thread_count, random_state=0
        )
        with threadpool_limits(1, "blas"):
            return ImplicitALSWrapperModel(als).fit(dataset)
    if model_name == "ease":
        return EASEModel(1000, num_threads=thread_count).fit(dataset)
    return PopularModel().fit(dataset)


def compute_ndcg(path, model_name, thread_count):
    events = pd.read_csv(path).set_axis([Columns.User, Columns.Item], axis=1)
    weight = 5.0 if model_name == "wrmf" else 1.0  # WRMF's confidence is 1 + alpha
    events = events.assign(**{Columns.Weight: weight, Columns.Datetime: 0})
    test = events.groupby(Columns.User).sample(frac=0.2, random_state=0)
    train = events.drop(test.index)
    dataset = Dataset.construct(train)
    model = fit_model(model_name, dataset, thread_count)
    users = test[Columns.User].unique()
    recommendations = model.recommend(
        users, dataset, k=100, filter_viewed=True, on_unsupported_targets="ignore"
    )
    metrics = {"ndcg": NDCG(100, divide_by_achievable=True), "recall": Recall(100)}
    return calc_metrics(metrics, recommendations, test, train)["ndcg"]


if __name__ == "__main__":
    print(compute_ndcg(sys.argv[1], sys.argv[2], int(sys.argv[3])))
