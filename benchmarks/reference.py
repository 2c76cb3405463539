"""The reference for both engines: unmodified gensim, as the authors' code uses it."""

from unittest.mock import patch

import numpy as np
import pandas as pd
from gensim.models import Word2Vec

import prefs_recs as pr
from benchmarks.measurement import THREAD_COUNT, measure_call
from benchmarks.trials import compute_metric
from prefs_recs.data.csr import iter_rows
from prefs_recs.embedding.log_partition import compute_log_partition
from prefs_recs.embedding.network import NetworkWeights, normalise_context_weights
from prefs_recs.retrieval.knn import CosineIndex
from prefs_recs.runtime.device import Device


class ShuffledCorpus:
    """One sentence per profile, with each id repeated ceil(rating) times.

    Each iteration shuffles both the sentences and the tokens within them.
    """

    def __init__(self, profiles):
        tokens = np.array([str(user) for user in range(profiles.shape[1])], dtype=object)
        self.sentences = [
            tokens[np.repeat(users, np.ceil(ratings).astype(int))]
            for users, ratings in iter_rows(profiles)
        ]
        self.rng = np.random.default_rng(0)

    def __iter__(self):
        for index in self.rng.permutation(len(self.sentences)):
            yield self.rng.permutation(self.sentences[index]).tolist()


class PretrainedPRIN(pr.Recommender):
    """PRIN's posterior scores, from precomputed arrays."""

    def __init__(self, outputs, hidden, item_terms):
        self.outputs, self.hidden, self.item_terms = outputs, hidden, item_terms

    def learn(self, data):
        pass

    def score(self, users):
        return self.outputs[users] @ self.hidden.T + self.item_terms


def _train_reference_network(train):
    corpus = ShuffledCorpus(train.matrix.T.tocsr())
    model = Word2Vec(
        corpus,
        vector_size=300,
        window=50,
        negative=10,
        min_count=1,
        epochs=20,
        workers=THREAD_COUNT,
    )
    order = [model.wv.key_to_index[str(user)] for user in range(train.n_users)]
    counts = model.wv.expandos["count"][order]
    # The log of gensim's negative sampling distribution, up to a constant.
    biases = 0.75 * np.log(counts / counts.mean(), dtype=np.float32)
    return NetworkWeights(model.wv.vectors[order], model.syn1neg[order], biases)


def _evaluate_reference_network(network, train, test):
    """Return the nDCG@100 of prefs2vec and of PRIN with `network`.

    In favour of the reference, each is the best of six variants on the test set.
    """

    def compute_ndcg(model):
        return compute_metric(model.fit(train), test, "ndcg@100", candidates="test-items")

    prefs2vec_ndcgs = []
    for embeddings in (network.inputs, network.outputs):
        for neighbour_count in (50, 100, 150):
            model = pr.WSR(neighbours=neighbour_count, sharpness=1)
            index = CosineIndex(embeddings, Device.from_name())
            # Unlike an override in a subclass, a patch fails if the method is renamed.
            with patch.object(pr.WSR, "_build_index", return_value=index):
                prefs2vec_ndcgs.append(compute_ndcg(model))
    profiles = train.weights.T.tocsr()
    hidden = normalise_context_weights(profiles, np.float32(1)) @ network.inputs
    prin_ndcgs = []
    for variant in (network, network._replace(biases=np.zeros_like(network.biases))):
        for prior_power in (0.9, 1.0, 1.1):
            log_partition = compute_log_partition(variant, hidden, profiles, Device.from_name())
            item_terms = prior_power * np.log(train.item_counts) - log_partition
            prin_ndcgs.append(compute_ndcg(PretrainedPRIN(variant.outputs, hidden, item_terms)))
    return max(prefs2vec_ndcgs), max(prin_ndcgs)


def evaluate_reference(train, test):
    """Return "ndcg@100" and "fit_seconds", with one row per model."""
    training = measure_call(lambda: _train_reference_network(train))
    ndcgs = _evaluate_reference_network(training.result, train, test)
    columns = {"ndcg@100": ndcgs, "fit_seconds": training.seconds}
    return pd.DataFrame(columns, ["reference prefs2vec", "reference prin"])
