"""An example plugin. Only `learn` and `score` are required."""

import numpy as np

import prefs_recs as pr


class Closest(pr.Recommender):
    """Score an item by its maximum weighted similarity to an item in the user's profile.

    Args:
        shrink: Added to the denominator of the cosine, which lowers similarities of rare items.
    """

    def __init__(self, shrink=10.0):
        self.shrink = shrink

    def learn(self, data):
        gram_matrix = (data.weights.T @ data.weights).toarray()
        norms = np.sqrt(gram_matrix.diagonal())
        self.matches = gram_matrix / (np.outer(norms, norms) + self.shrink)  # items × items

    def score(self, users):
        return self.score_profiles(self.data.matrix[users])

    def score_profiles(self, ratings):
        scores = []
        for weights in self.data.weigh(ratings).toarray():
            is_liked = weights > 0
            weighted_similarities = weights[is_liked, None] * self.matches[is_liked]
            scores.append(weighted_similarities.max(axis=0, initial=0))
        return scores

    def state(self):
        return {"matches": self.matches}

    def search_space(self):
        return {"shrink": pr.Range(1.0, 1000.0, log=True)}
