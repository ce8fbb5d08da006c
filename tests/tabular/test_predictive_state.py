import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dyna_cpm
from dyna_cpm.app.studies.predictive_state import POLICIES, record
from dyna_cpm.envs.builtin.pomdp import Pomdp, float_reset, tiger
from dyna_cpm.tabular.predictive import exact_psr, sequences, system_dynamics_matrix


def random_pomdp(seed, states=3):
    rng = np.random.default_rng(seed)
    dynamics = rng.dirichlet(np.ones(2 * states), (2, states)).reshape(2, states, 2, states)
    start = rng.dirichlet(np.ones(states))
    return Pomdp(
        dynamics.swapaxes(1, 2), np.zeros((states, 2)), start, np.eye(2)[0], 0.9, ("a", "b")
    )


@pytest.mark.parametrize(("pomdp", "dimension"), [(float_reset(), 5), (tiger(), 2)])
def test_the_linear_dimension_is_the_rank(pomdp, dimension):
    steps = sequences(*pomdp.dynamics.shape[:2], 4 if dimension == 5 else 2)
    rank = np.linalg.matrix_rank(system_dynamics_matrix(pomdp, steps, steps))
    assert len(exact_psr(pomdp).core) == rank == dimension


@given(seed=st.integers(0, 1000), system=st.integers(0, 2))
def test_predictions_match_belief_filtering(seed, system):
    pomdp = (float_reset(), tiger(), random_pomdp(seed))[system]
    stream = record(pomdp, np.ones((2, len(pomdp.actions))), 1, np.random.default_rng(seed))
    history, model = [*zip(stream.action, stream.observation, strict=True)], exact_psr(pomdp)
    tests = sequences(len(pomdp.actions), 2, 3)
    expected = system_dynamics_matrix(pomdp, [history], tests)[0]
    np.testing.assert_allclose([model.predict(history, x) for x in tests], expected, atol=1e-6)


def test_float_reset_as_published():
    model = dyna_cpm.psr("float-reset")
    chances = [model.predict([("float", 0)] * k, [("reset", 1)]) for k in range(7)]
    assert chances == pytest.approx([1, 0.5, 0.5, 0.375, 0.375, 0.3125, 0.3125])
    with pytest.raises(dyna_cpm.UserError, match="no chance"):
        model.predict([("float", 1)], [("reset", 1)])


def test_counting_is_confounded_by_a_policy_that_looks_and_the_correction_is_not():
    stream = record(tiger(), POLICIES["tiger"], 20_000, np.random.default_rng(0))
    left_twice, truth = ((0, 0), (0, 0)), (0.85**2 + 0.15**2) / 2
    assert stream.counted(left_twice)[0] == pytest.approx(truth * 0.8 / 0.55, abs=0.02)
    assert stream.predicted(left_twice).mean[0] == pytest.approx(truth, abs=0.02)
    assert stream.learn().predict((), left_twice) == pytest.approx(truth, abs=0.02)


def test_a_psr_is_learned_from_a_collected_log():
    dyna_cpm.collect("tiger", episodes=1000, out="tiger.csv")
    model = dyna_cpm.psr("tiger.csv")
    left = (0, model.observations[0])
    assert model.linear_dimension == 2
    # A door first: that forgets the start, of which 1,000 episodes give only a rough idea.
    assert model.predict([(1, left[1]), left], [left]) == pytest.approx(0.85**2 + 0.15**2, abs=0.03)
