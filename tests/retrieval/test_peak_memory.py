import tracemalloc

import numpy as np
import pandas as pd
import pytest

import prefs_recs as pr


@pytest.mark.parametrize(
    "spec",
    [
        "wsr:neighbours=5",
        "wsr:side=item,neighbours=5",
        "prin:engine=exact,dim=4,epochs=1,negatives=64",
        "prefs2vec:side=item,dim=4,epochs=1,neighbours=5",
        "wrmf:dim=4,epochs=1",
        "nnmf:dim=4,epochs=1,cooldown_epochs=1",
    ],
)
def test_fit_and_recommend_allocate_no_dense_user_item_matrix(spec):
    users = np.repeat(np.arange(150_000), 2)
    items = np.random.default_rng(0).integers(4000, size=len(users))
    data = pr.load(pd.DataFrame({"user": users, "item": items}))
    tracemalloc.start()
    recommendations = pr.make_model(spec, threads=2).fit(data).recommend(range(20_000), n=3)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(recommendations) == 60_000
    assert peak_bytes < 300e6  # a dense users × items matrix would take 2,400 MB
