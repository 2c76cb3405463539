import numpy as np

import prefs_recs as pr


class Closest(pr.Recommender):
    """Scores an item by its best match among the items that the user liked."""

    def __init__(self, shrink=10.0):
        self.shrink = shrink

    def learn(self, data):
        shared = (data.weights.T @ data.weights).toarray()
        sizes = np.sqrt(shared.diagonal())
        self.matches = shared / (np.outer(sizes, sizes) + self.shrink)

    def score(self, users):
        return self.score_profiles(self.data.matrix[users])

    # The rest is optional.
    def score_profiles(self, ratings):
        rows = self.data.weigh(ratings).toarray()
        return [(row[row > 0, None] * self.matches[row > 0]).max(0, initial=0) for row in rows]

    def state(self):
        return {"matches": self.matches}

    def search_space(self):
        return {"shrink": pr.Range(1.0, 1000.0, log=True)}
