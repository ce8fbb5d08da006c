from collections import deque
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CASES, SMALL, random_mdp

import dyna_cpm
from dyna_cpm.app.studies.internal_rewards import PATIENCE, forager, worm_rate
from dyna_cpm.envs.builtin.deep_sea import deep_sea
from dyna_cpm.envs.builtin.foraging import fish_or_bait, foraging, foraging_beliefs
from dyna_cpm.tabular import solvers, wumpus
from dyna_cpm.tabular.baselines import METHODS, Task, start_values
from dyna_cpm.tabular.reward_search import best_reward


@given(st.integers(0, 10_000))
def test_the_three_exact_solvers_agree(seed):
    mdp = random_mdp(seed)
    best = solvers.optimal_values(mdp, 0.9)
    np.testing.assert_allclose(deque(solvers.value_iteration(mdp, 0.9), 1)[0], best, atol=1e-9)
    np.testing.assert_allclose(solvers.linear_program(mdp, 0.9), best, atol=1e-6)


def test_each_foundation_finds_the_exact_value():
    path = CASES / "layered-a.json"
    found, exact = dyna_cpm.baselines(path, steps=40_000, samples=2000), dyna_cpm.analyze(path)
    for name, result in found.methods.items():
        expected = (
            exact.behavior_value if name in ("td", "policy-evaluation") else exact.optimal_value
        )
        assert result.real_value.mean == pytest.approx(expected, abs=0.03), name
        if name != "uct":  # Its means include its own exploration.
            assert result.predicted_value.mean == pytest.approx(expected, abs=0.1), name


@pytest.mark.parametrize("method", ["r-max", "mbie", "boss", "variance"])
def test_an_explorer_solves_deep_sea_and_reports_no_optimism(method):
    task = Task(deep_sea(10), 1.0, None, 3000, 1, np.arange(1))
    np.testing.assert_allclose(start_values(task, METHODS[method](task)), 0.99, atol=1e-5)


def test_the_dyna_agent_learns_the_task_from_an_explorer():
    result = dyna_cpm.train("deep-sea:size=10", bonus="inverse-root", steps=20_000, config=SMALL)
    assert [result.score.mean, result.predicted_value.mean] == pytest.approx([0.99, 0.99], abs=0.07)


def test_foraging_and_fishing_have_their_exact_rates():
    seen, hidden, fishing = foraging(True)[0], foraging_beliefs(), fish_or_bait()[0]
    best = [worm_rate(x, solvers.optimal_policy(x, PATIENCE)) for x in (hidden, seen, fishing)]
    assert best == pytest.approx([1055.2, 1443.9, 10_000 / 14], abs=0.1)
    assert worm_rate(seen, np.ones_like(seen.mean_reward)) == pytest.approx(60.6, abs=0.1)


def test_foraging_keeps_its_order():
    found = best_reward(forager(worm_is_visible=False), np.float32([[1, 0], [1, 1]]), 1, 0)
    assert found.designers.mean() < 60.6 < 500 < found.fitness.mean() < 1055.2


def test_the_best_reward_is_measured_on_new_lives():
    def luck(reward, key):
        return jax.random.normal(jax.random.fold_in(key, reward[0].astype(int)), (1,))

    found = best_reward(luck, np.arange(200.0)[:, None], 10, 0)
    assert found.by_candidate.max() > 0.7 > abs(found.fitness.mean()) + 0.2


def test_in_the_wumpus_world_the_variance_bonus_beats_the_mean_mdp():
    hunts = jax.jit(jax.vmap(partial(wumpus.hunt, "variance"), (None, 0)))
    keys = jax.random.split(jax.random.key(0), 200)
    plain, curious = (hunts(weight, keys).mean() for weight in (0.0, 0.12))
    assert plain + 0.1 < curious < 0.4957 + 0.1
