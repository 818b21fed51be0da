import numpy as np
import pytest

from retrieval.evaluation.significance import paired_gain


def test_the_interval_is_the_normal_one_for_many_queries():
    differences = np.random.default_rng(1).normal(0.02, 0.2, 50_000)
    margin = 1.96 * differences.std() / np.sqrt(len(differences))
    mean, low, high = paired_gain(differences)
    assert (mean - low, high - mean) == pytest.approx((margin, margin), rel=0.08)


def test_noise_is_seldom_taken_for_a_gain():
    rng = np.random.default_rng(2)
    gains = [paired_gain(rng.choice([-1, -0.3, 0, 0, 0, 0.3, 1], 40)) for _ in range(400)]
    assert 0 < sum(gain.low > 0 for gain in gains) / 400 < 0.05


def test_equal_rankings_gain_nothing():
    assert paired_gain([0, 0, 0]) == (0, 0, 0)
