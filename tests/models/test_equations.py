"""Each model's scores, compared with a naive implementation of its equations."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse

import prefs_recs as pr
from prefs_recs.embedding.trainer import EmbeddingCache
from prefs_recs.models.common.neighbourhood import _estimate_totals
from tests.model_helpers import make_continuous_ratings


@pytest.fixture(scope="module")
def data():
    return make_continuous_ratings()


def score_all_users(model):
    return model.score(np.arange(model.data.n_users))


def find_neighbours(vectors, index, k, sharpness):
    """Return (index, cosine ** sharpness) for the `k` nearest rows, if the cosine is positive."""
    norms = np.linalg.norm(vectors, axis=1)
    cosines = {
        other: vectors[index] @ vectors[other] / norms[index] / norms[other]
        for other in range(len(vectors))
        if other != index
    }
    nearest = sorted(cosines, key=cosines.get)[-k:]
    return [(other, cosines[other] ** sharpness) for other in nearest if cosines[other] > 0]


def compute_wsr_scores(ratings, vectors, side, k, sharpness):
    neighbours = [find_neighbours(vectors, index, k, sharpness) for index in range(len(vectors))]
    scores = np.zeros(ratings.shape)
    for user, item in np.ndindex(ratings.shape):
        if side == "user":
            terms = [weight * ratings[other, item] for other, weight in neighbours[user]]
        else:
            terms = [weight * ratings[user, other] for other, weight in neighbours[item]]
        scores[user, item] = sum(terms)
    return scores


@pytest.mark.parametrize(("side", "sharpness"), [("user", 1), ("item", 1), ("user", 2.5)])
def test_wsr_scores_equal_weighted_neighbour_sums(data, side, sharpness):
    ratings = data.matrix.toarray() / np.median(data.matrix.data)
    vectors = ratings if side == "user" else ratings.T
    expected = compute_wsr_scores(ratings, vectors, side, k=4, sharpness=sharpness)
    model = pr.WSR(side=side, neighbours=4, sharpness=sharpness).fit(data)
    np.testing.assert_allclose(score_all_users(model), expected, rtol=1e-5)


@pytest.mark.parametrize("model_class", [pr.WSR, pr.Prefs2Vec])
@pytest.mark.parametrize("side", ["user", "item"])
def test_popularity_power_divides_scores_and_terms_by_item_counts(data, model_class, side):
    params = {"side": side, "neighbours": 4, "sharpness": 2, "threads": 1}
    plain = model_class(**params).fit(data)
    model_class(popularity_power=0.5, **params).fit(data).save("scaled.prefs")
    scaled = pr.load_model("scaled.prefs")
    divisors = np.sqrt((data.matrix.toarray() > 0).sum(axis=0))
    expected = score_all_users(plain) / divisors
    np.testing.assert_allclose(score_all_users(scaled), expected, rtol=1e-5)
    profile, items = data.matrix[[0]], np.arange(data.n_items)
    expected_for_profile = plain.score_profiles(profile) / divisors
    np.testing.assert_allclose(scaled.score_profiles(profile), expected_for_profile, rtol=1e-5)
    term_sums = [terms[-1].sum() for terms in scaled.score_terms(0, profile, items)]
    np.testing.assert_allclose(term_sums, expected[0], rtol=1e-5)


@pytest.mark.parametrize("side", ["user", "item"])
def test_density_power_divides_each_neighbour_by_its_total_similarity(data, side):
    params = {"side": side, "neighbours": 4, "sharpness": 2}
    plain = pr.WSR(**params).fit(data)
    pr.WSR(density_power=0.7, **params).fit(data).save("scaled.prefs")
    scaled = pr.load_model("scaled.prefs")
    weights, profile = data.weights.toarray(), data.matrix[[0]]
    vectors = weights if side == "user" else weights.T
    similarities = np.zeros((len(vectors), len(vectors)))
    for index in range(len(vectors)):
        for other, similarity in find_neighbours(vectors, index, k=4, sharpness=2):
            similarities[index, other] = similarity
    scales = (1 + similarities.sum(axis=0)) ** -0.7
    similarities *= scales
    expected = similarities @ weights if side == "user" else weights @ similarities.T
    np.testing.assert_allclose(score_all_users(scaled), expected, rtol=1e-5)
    (plain_terms,), (terms,) = (
        model.score_terms(None, profile, np.array([1])) for model in (plain, scaled)
    )
    np.testing.assert_allclose(terms[-1], plain_terms[-1] * scales[terms[1]], rtol=1e-5)


def test_similarity_totals_estimated_from_sampled_rows_are_unbiased():
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array(rng.random((12, 12)))
    np.testing.assert_allclose(_estimate_totals(matrix), np.tile(matrix.sum(axis=0), 12))
    samples = ([0, *others] for others in combinations(range(1, 12), 2))
    first_row_estimates = [_estimate_totals(matrix[rows])[:12] for rows in samples]
    np.testing.assert_allclose(np.mean(first_row_estimates, axis=0), matrix.sum(axis=0))


def test_wsr_single_user_scores_equal_batch_scores(sample):
    model = pr.WSR().fit(sample)
    np.testing.assert_array_equal(model.score(np.array([5]))[0], score_all_users(model)[5])


@pytest.mark.parametrize("side", ["user", "item"])
def test_prefs2vec_equals_wsr_on_embeddings(data, side):
    model = pr.Prefs2Vec(side=side, neighbours=4, sharpness=3).fit(data)
    vectors = model.vectors(side).astype(float)
    expected = compute_wsr_scores(data.weights.toarray(), vectors, side, k=4, sharpness=3)
    np.testing.assert_allclose(score_all_users(model), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("engine", "size_power", "temperature", "activity_power"),
    [("gensim", 0, 1, 0), ("exact", 0, 1, 0), ("exact", 0.2, 1.5, 0.5)],
)
def test_prin_scores_equal_log_likelihood_plus_log_prior(
    data, engine, size_power, temperature, activity_power
):
    model = pr.PRIN(
        engine=engine,
        size_power=size_power,
        temperature=temperature,
        prior="frequency",
        prior_power=0.7,
        activity_power=activity_power,
    )
    cache = EmbeddingCache()
    model.use_cache(cache)
    scores = score_all_users(model.fit(data))
    input_vectors, output_vectors, biases, *_ = model.create_trainer().train(data, cache)
    ratings = data.weights.toarray().astype(float)
    for item in range(data.n_items):
        context = ratings[:, item] / np.count_nonzero(ratings, axis=1) ** activity_power
        hidden = context @ input_vectors / context.sum()
        relative_size = ratings[:, item].sum() / ratings.sum(axis=0).mean()
        hidden *= relative_size**size_power / temperature
        exp_logits = np.exp(output_vectors @ hidden + biases)
        prior = np.count_nonzero(ratings[:, item]) / np.count_nonzero(ratings)
        expected = np.log(exp_logits / exp_logits.sum() * prior**0.7)
        np.testing.assert_allclose(scores[:, item], expected, atol=1e-4)


def test_ease_equals_ridge_regression_of_each_item_on_other_items(data):
    binary_matrix = (data.matrix.toarray() > 0).astype(float)
    scores = score_all_users(pr.EASE(l2=3).fit(data))
    for item in range(data.n_items):
        predictors = np.delete(binary_matrix, item, axis=1)
        gram_matrix = predictors.T @ predictors + 3 * np.eye(data.n_items - 1)
        coefficients = np.linalg.solve(gram_matrix, predictors.T @ binary_matrix[:, item])
        expected = data.weights @ np.insert(coefficients, item, 0)
        np.testing.assert_allclose(scores[:, item], expected, atol=1e-4)


def test_wrmf_converges_to_stationary_point_of_confidence_weighted_loss(data):
    alpha, l2 = 5, 2
    model = pr.WRMF(dim=3, alpha=alpha, l2=l2, epochs=200).fit(data)
    weights = data.weights.toarray()
    user_factors, item_columns = model.factors.user_factors, model.factors.item_columns
    confidence = 1 + alpha * weights
    residuals = user_factors @ item_columns - (weights > 0)
    gradient = (confidence * residuals) @ item_columns.T + l2 * user_factors
    assert np.abs(gradient).max() < 0.02
    np.testing.assert_allclose(model.fold_in(data.matrix[[4]])[0], user_factors[4], atol=0.01)
