"""The sequential model and its context vectors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prefs_recs
from prefs_recs.data.events import Events
from prefs_recs.embedding.exact_engine import ADAM_BETA2, RowwiseAdam
from prefs_recs.embedding.sequences import NextBasketDataset, Sequences
from prefs_recs.embedding.softmax import GradientBlock
from prefs_recs.models.nextitem import NextItem
from prefs_recs.runtime.device import Device


def write_sequences() -> str:
    """Write 400 sequences of 6 consecutive item ids modulo 40, and return the path."""
    lines = [
        f"{user} {' '.join(str((user + step) % 40) for step in range(6))}\n" for user in range(400)
    ]
    Path("sessions.txt").write_text("".join(lines))
    return "sessions.txt"


def test_context_weights_decay_by_basket_and_are_equal_within_basket():
    items = np.array([4, 0, 3, 1, 2])
    times = np.array([1.0, 2, 2, 3, 3])
    sequences = Sequences.from_events(np.zeros(5, dtype=int), items, times, (1, 5))
    history, last_basket = sequences.build_latest_contexts(50).toarray().reshape(-1, 5)[:2]
    weights = np.array([1 / 2, 1, 1, 1 / 2, 1 / 3])
    np.testing.assert_allclose(history, weights / np.linalg.norm(weights), rtol=1e-6)
    np.testing.assert_allclose(last_basket, [0, 0.5**0.5, 0.5**0.5, 0, 0], rtol=1e-6)
    # Truncation to 3 events does not split the basket of items 0 and 3.
    assert set(sequences.build_latest_contexts(3).indices) & {0, 3, 4} == {0, 3}


def test_nextitem_predicts_successor_of_last_session_item(prefs):
    args = [write_sequences(), "--format", "sequences", "-m", "nextitem"]
    result = prefs.json("evaluate", *args, "--split", "last", "--metric", "hit@1")
    assert result["metrics"]["hit@1"] > 0.95
    prefs("train", *args)
    assert prefs.json("recommend", "--liked", 5, 20, "-n", 1)[0]["item"] == "21"
    assert prefs.json("recommend", "--liked", 20, 5, "-n", 1)[0]["item"] == "6"
    assert "needs the order" in prefs.error("train", "sessions.txt", "-m", "nextitem")


def test_score_sequences_matches_score_session_for_each_row():
    model = NextItem(dim=4, epochs=1).fit(prefs_recs.load(write_sequences(), format="sequences"))
    events = Events(
        users=np.array([2, 0, 0, 2, 0]),
        items=np.array([7, 3, 5, 9, 8]),
        values=np.array([1, 1, 1, -1, 1]),
        times=np.array([0, 2, 0, 1, 1]),
    )
    scores = model.score_sequences(events, row_count=3)
    for row, items in enumerate([[5, 8, 3], [], [7]]):
        expected = model.score_session(None, np.array(items, dtype=int))
        np.testing.assert_allclose(scores[row], expected[0], atol=1e-6)


def make_clickstream(session_count: int = 300) -> pd.DataFrame:
    """Each session views 3 items of one group of 10, and may cart and buy the last of them."""
    rng = np.random.default_rng(0)
    rows = []
    for session in range(session_count):
        items = 10 * (session % 8) + rng.choice(10, 3, replace=False)
        events = [(item, "view") for item in items] + [(items[-1], "cart"), (items[-1], "purchase")]
        rows += [
            (session, item, event, 1_700_000_000 + 1000 * session + step)
            for step, (item, event) in enumerate(events[: 3 + session % 3])
        ]
    return pd.DataFrame(rows, columns=["session_id", "item", "event_type", "timestamp"])


@pytest.mark.parametrize(
    ("predicts_repeats", "expected_targets"),
    [(True, [[0, 0.25, 0], [0.25, 0, 0], [0, 1, 0.5]]), (False, [[0, 1, 0], [0, 0, 0.5]])],
)
def test_targets_have_the_largest_weight_of_their_merged_events(predicts_repeats, expected_targets):
    items, times = np.array([0, 1, 0, 1, 1, 2]), np.array([1, 2, 3, 4, 4, 4])
    weights = np.array([0.25, 0.25, 0.25, 0.5, 1, 0.5], np.float32)
    sequences = Sequences.from_events(np.zeros(6, dtype=int), items, times, (1, 3), weights)
    dataset = NextBasketDataset(sequences, 50, 0, Device(), predicts_repeats)
    batch = dataset.sample_batch(dataset.example_indices, seeds=None)
    np.testing.assert_array_equal(batch.targets.to_csr(3).toarray(), expected_targets)
    assert (batch.excluded_items is None) == predicts_repeats


def test_adam_moves_constrained_row_on_sphere_and_decays_only_unconstrained_row():
    weights, gradient = np.random.default_rng(0).standard_normal((2, 2, 5))
    layer = RowwiseAdam(weights.copy(), squared_norms=np.array([9.0, 0]))
    layer.update(GradientBlock(np.arange(2), gradient.copy), 0.01, cumulative_decay=0.5)

    def compute_step(row_gradient):
        return 0.01 * row_gradient / np.sqrt((1 - ADAM_BETA2) * np.mean(row_gradient**2))

    direction = weights[0] / np.linalg.norm(weights[0])
    moved = 3 * direction - compute_step(gradient[0] - (gradient[0] @ direction) * direction)
    expected = [
        3 * moved / np.linalg.norm(moved),
        weights[1] * np.exp(-0.5) - compute_step(gradient[1]),
    ]
    np.testing.assert_allclose(layer.weights, expected, rtol=1e-5)


def test_logit_scale_is_derived_only_for_sparse_short_sequences():
    def derive_logit_scale(frame, **params):
        return NextItem(**params).derived_settings(prefs_recs.load(frame))["logit_scale"]

    sessions = make_clickstream()
    users = sessions.rename(columns={"session_id": "user"})
    assert derive_logit_scale(sessions) > 0
    assert derive_logit_scale(users) > 0
    assert derive_logit_scale(sessions, logit_scale=0) == 0
    assert derive_logit_scale(users.assign(user=users["user"] % 20)) == 0
    assert derive_logit_scale(sessions.assign(item=sessions["item"] % 10)) == 0


@pytest.mark.parametrize("logit_scale", [None, 0])
def test_nextitem_learns_item_groups_from_clickstream(logit_scale):
    model = NextItem(dim=16, epochs=4, logit_scale=logit_scale, half_life=None)
    recommended = model.fit(make_clickstream()).recommend_for(["31", "35"], n=5)["item"]
    assert {int(item) // 10 for item in recommended} == {3}


def test_update_keeps_embedding_norms_of_old_and_new_items():
    events = make_clickstream(80)
    is_update = (events["item"] == 35) | (events["session_id"] >= 70)
    model = NextItem(dim=8, epochs=1, logit_scale=7, half_life=None).fit(events[~is_update])
    model.update(events[is_update])
    assert "35" in model.data.items.ids
    np.testing.assert_allclose((model.factors.item_columns[:-1] ** 2).sum(axis=0), 7, rtol=1e-5)


def test_nextitem_trains_on_sessions_that_only_repeat_their_first_item():
    events = pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 1, 2, 2], "timestamp": [1, 2, 3, 4]})
    assert NextItem().fit(events).recommend("2", n=1, include_seen=True)["item"].tolist() == ["2"]
