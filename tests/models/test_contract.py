"""The contract suite, run on every built-in model."""

from typing import ClassVar

import pytest

import prefs_recs as pr
from prefs_recs.testing import ModelContract, make_two_cluster_ratings

MODEL_SPECS = [
    "prefs2vec",
    "prefs2vec:side=item",
    "prefs2vec:engine=exact",
    "prefs2vec:engine=exact,side=item",
    "prin",
    "prin:engine=exact",
    "prin:engine=exact,negatives=32,prior=pagerank",
    "nnmf",
    "nnmf:activation=tanh,dropout=0.1",
    "wrmf",
    "wrmf:dim=15",
    "wsr",
    "wsr:side=item",
    "rp3beta",
    "bpr",
    "ease",
    "popularity",
    "trending",
    "repeat",
]


class TestBuiltInModels(ModelContract):
    fitted_models: ClassVar = {}

    @pytest.fixture(autouse=True, params=MODEL_SPECS)
    def select_spec(self, request):
        self.spec = request.param
        self.personalised = self.spec not in ("popularity", "trending", "repeat")

    def make(self):
        return pr.make_model(self.spec, threads=1)

    @pytest.fixture
    def fitted(self):
        """Fit once per spec, because no contract test modifies this model."""
        if self.spec not in self.fitted_models:
            self.fitted_models[self.spec] = self.make().fit(make_two_cluster_ratings())
        return self.fitted_models[self.spec]
