from dataclasses import dataclass

import pytest

from prefs_recs.embedding.defaults import ByDensity, BySize, ExactDefaults, get_default_config


@dataclass
class DataShape:
    """The attributes of `Interactions` that the defaults read."""

    interaction_count: int = 10**6
    density_factor: float = 0.1
    short_profile_factor: float = 1
    n_users: int = 10**5

    def __len__(self):
        return self.interaction_count


def test_large_sparse_data_gets_fewer_negatives_and_higher_input_speed():
    small = get_default_config("gensim", "user", DataShape(10**6), on_gpu=False)
    large = get_default_config("gensim", "user", DataShape(10**7), on_gpu=False)
    assert (small.negatives, large.negatives) == (24, 12)
    assert large.input_speed == pytest.approx(2 * small.input_speed)


@pytest.mark.parametrize(
    ("density_factor", "short_profile_factor", "expected"),
    [(0, 1, 10), (1, 1, 50), (0.5, 1, 20), (0.5, 2, 10)],
)
def test_by_density_interpolates_between_regimes(density_factor, short_profile_factor, expected):
    rule = ByDensity(sparse=10, dense=50, density_power=2, short_profile_power=-1)
    shape = DataShape(density_factor=density_factor, short_profile_factor=short_profile_factor)
    assert rule.resolve(shape) == expected


@pytest.mark.parametrize(("size", "expected"), [(1, 20), (100, 8), (400, 4), (10**6, 2)])
def test_by_size_follows_a_clipped_power_law(size, expected):
    rule = BySize(8, at_size=100, power=0.5, minimum=2, maximum=20)
    assert rule.resolve(DataShape(size)) == expected


@pytest.mark.parametrize(
    ("shape", "entity_count", "expected"),
    [
        (DataShape(density_factor=0.6), 10**5, ExactDefaults.DENSE),
        (DataShape(), 5000, ExactDefaults.SPARSE),
        (DataShape(short_profile_factor=1.5), 10**5, ExactDefaults.SPARSE),
        (DataShape(5_000_000), 10**5, ExactDefaults.SPARSE),
        (DataShape(500_000), 10**5, ExactDefaults.WIDE),
        (DataShape(500_001), 10**5, ExactDefaults.WIDE_LARGE),
    ],
)
def test_exact_regime_follows_data_shape(shape, entity_count, expected):
    assert ExactDefaults.select_regime(shape, entity_count) is expected
