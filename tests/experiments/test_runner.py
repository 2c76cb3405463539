import numpy as np

import prefs_recs as pr
from prefs_recs.embedding.trainer import ENGINES


class RandomModel(pr.Recommender):
    def learn(self, data):
        pass

    def score(self, users):
        return np.random.default_rng(0).random((len(users), self.data.n_items))


class FailingModel(RandomModel):
    def learn(self, data):
        raise RuntimeError("simulated failure")


def test_model_failure_does_not_affect_other_results(sample, prefs):
    table = pr.compare([FailingModel(), RandomModel(), "popularity"], sample).table
    assert "simulated failure" in table["error"][0]
    assert 0 < table["ndcg@10"][1] < table["ndcg@10"][2]
    output = prefs.json("compare", "sample", "-m", "nnmf:learning_rate=9", "-m", "wsr", status=1)
    failed, succeeded = output["results"]
    assert "diverged" in failed["error"]
    assert succeeded["metrics"]["ndcg@10"] > 0


def test_models_with_same_network_share_one_training_run(sample, monkeypatch):
    train_network, call_count = ENGINES["exact"], 0

    def train_and_count(*args):
        nonlocal call_count
        call_count += 1
        return train_network(*args)

    monkeypatch.setitem(ENGINES, "exact", train_and_count)
    prefixes = ("prefs2vec:", "prin:", "prin:prior=hits,", "prin:dim=8,")
    specs = [f"{prefix}engine=exact,epochs=2" for prefix in prefixes]
    comparison = pr.compare(specs, sample)
    # Each of the two distinct networks is trained without the holdout, and then fine-tuned with it.
    assert call_count == 2 * 2
    (unshared_result,) = pr.compare(specs[1:2], sample, resume=False).results
    assert unshared_result.metrics == comparison.results[1].metrics


def test_model_instance_inherits_comparison_seed_unless_it_has_explicit_seed(sample):
    train, test = pr.split(sample)

    def compute_ndcg(model, seed):
        return pr.compare([model], train, test=test, seed=seed).results[0].metrics["ndcg@10"]

    spec = "wrmf:dim=4,epochs=1"
    assert compute_ndcg(pr.WRMF(dim=4, epochs=1), 1) == compute_ndcg(spec, 1)
    assert compute_ndcg(pr.WRMF(dim=4, epochs=1, seed=0), 1) == compute_ndcg(spec, 0)
    assert compute_ndcg(spec, 1) != compute_ndcg(spec, 0)
