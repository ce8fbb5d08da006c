import numpy as np
import pytest

from dyna_cpm import Estimate
from dyna_cpm.reporting.calibration import by_decile, judge
from dyna_cpm.reporting.estimates import interquartile_mean


def test_intervals_hold_the_mean_95_times_in_100():
    estimates = [Estimate.of(x) for x in np.random.default_rng(0).normal(size=(2000, 4))]
    assert np.mean([e.low <= 0 <= e.high for e in estimates]) == pytest.approx(0.95, abs=0.015)


def test_several_agents_are_compared_over_seeds_and_not_over_episodes():
    estimate = Estimate.over_runs(np.repeat([[0.0], [1.0], [2.0]], 1000, axis=1))
    assert (estimate.mean, estimate.high) == pytest.approx((1, 1 + 4.302653 / np.sqrt(3)))


def test_states_of_one_episode_count_once():
    luck = np.random.default_rng(0).normal(size=(100, 1))
    (only,) = by_decile(np.zeros(5000), np.repeat(luck, 50), np.arange(5000) // 50)
    assert only.realised.high == pytest.approx(Estimate.of(luck[:, 0]).high)


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        ((0.01, 0.0, 0.02), "calibrated"),
        ((0.3, 0.2, 0.4), "too high"),
        ((-0.3, -0.4, -0.2), "too low"),
        ((0.1, -0.2, 0.4), "undecided"),
    ],
)
def test_verdicts(error, verdict):
    assert judge(Estimate(*error), np.ones(3))[0] == verdict


def test_the_interquartile_mean_ignores_outliers_and_resamples_within_tasks():
    assert interquartile_mean(np.array([[0, 1, 2, 3], [4, 5, 6, 1e9]])).mean == 3.5
    steady = np.array([[1.0] * 3, [5.0] * 3])
    assert interquartile_mean(steady + 1, steady) == Estimate(*[pytest.approx(1)] * 3)
    draws = np.random.default_rng(0).normal(size=(200, 3, 5))
    held = [e.low <= 0 <= e.high for e in map(interquartile_mean, draws)]
    assert 0.9 <= np.mean(held) < 1
