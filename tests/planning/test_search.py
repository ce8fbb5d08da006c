from functools import partial

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CASES, SMALL, random_mdp

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.core.types import NEVER_LOGIT
from dyna_cpm.envs.mdp_file import read_mdp
from dyna_cpm.search.exact_model import ExactModel
from dyna_cpm.search.expectimax import expectimax
from dyna_cpm.search.mcts import mcts
from dyna_cpm.tabular.partial_models import best_model_value


@partial(jax.jit, static_argnums=(0, 3))
def from_each_state(search, model, discount, limits):
    def one(s):
        logits = jnp.where(s @ model.evidence.sum(1) > 0, 0.0, NEVER_LOGIT)
        found = search(model, s, logits, discount, *limits)
        return found.values[found.preference.argmax()]

    return jax.vmap(one)(jnp.eye(len(model.moves)))


def searched(search, mdp, causal, *limits):
    model = ExactModel.of(mdp, mdp.behavior, causal)
    return mdp.start @ np.asarray(
        from_each_state(search, model, mdp.discount, (mdp.horizon, *limits))
    )


@given(seed=st.integers(0, 10_000), causal=st.booleans())
def test_expectimax_in_the_exact_model_is_the_exact_value(seed, causal):
    mdp = random_mdp(seed)
    expected = best_model_value(mdp, mdp.behavior, mdp.discount, mdp.horizon, causal)
    assert searched(expectimax, mdp, causal) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("case", ["avoid-fuzzy-bear", "layered-a"])
def test_expectimax_equals_analyze(case):
    path = CASES / f"{case}.json"
    values = [searched(expectimax, read_mdp(path), causal) for causal in (True, False)]
    analysis = dyna_cpm.analyze(path)
    assert values == pytest.approx([analysis.causal_value, analysis.non_causal_value], abs=1e-5)


@pytest.mark.parametrize("causal", [True, False])
def test_mcts_approaches_expectimax(causal):
    mdps = [random_mdp(seed) for seed in range(4)]
    exact = np.array([searched(expectimax, mdp, causal) for mdp in mdps])
    errors = [
        np.abs([searched(mcts, mdp, causal, n) for mdp in mdps] - exact).mean()
        for n in (40, 1000, 25_000)
    ]
    # Its values are means over its own exploration, which fades as the root of the simulations.
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert errors[2] < 0.03


def test_a_batch_searches_as_its_members_do_and_never_takes_a_forbidden_action():
    mdp = random_mdp(1, actions=3)
    model, states = ExactModel.of(mdp, mdp.behavior, True), jnp.eye(4)[:3]
    logits = NEVER_LOGIT * jnp.eye(3)
    search = jax.jit(partial(mcts, model, discount=0.9, steps=50, simulations=60))
    together = jax.vmap(search)(states, logits)
    for row in range(3):
        alone = search(states[row], logits[row])
        np.testing.assert_allclose(together.values[row], alone.values, atol=1e-5)
        assert alone.preference[row] == -np.inf
        assert np.delete(alone.preference, row).sum() == 59.5


@pytest.mark.parametrize("planner", ["expectimax", "mcts"])
def test_a_search_in_the_causal_model_stays_home(bear_run, planner):
    found = dyna_cpm.evaluate(bear_run.folder, planner=planner, episodes=64)
    assert [found.real_value.mean, found.predicted_value.mean] == pytest.approx(
        [0.6, 0.6], abs=0.02
    )


def test_depth_three_walks_the_non_causal_model_into_the_forest():
    how = {"behavior": "default", "backdoor": "none", "config": SMALL}
    run = dyna_cpm.train("avoid-fuzzy-bear:teddy=0.55", **how).folder
    deep, _ = dyna_cpm.load_policy(run, planner="expectimax").step(None, dm_env.restart(0))
    assert (deep.action, deep.value) == (0, pytest.approx(0.875, abs=0.05))


def test_a_planner_can_be_the_behavior():
    result = dyna_cpm.train("fuzzy-bear", planner="mcts", simulations=8, steps=20_000, config=SMALL)
    assert [result.real_value.mean, result.predicted_value.mean] == pytest.approx(
        [0.5, 0.5], abs=0.04
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"planner": "expectimax", "depth": 45}, "too large for memory.*Lower --depth"),
        ({"planner": "expectimax", "depth": 9999}, "too large for memory"),
        ({"planner": "expectimax", "simulations": 5}, "goes with --planner mcts"),
        ({"depth": 3}, "needs a --planner"),
        ({"planner": "mcts", "backdoor": "none"}, "only the one"),
    ],
)
def test_a_search_that_cannot_be_is_refused(bear_run, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        dyna_cpm.evaluate(bear_run.folder, **flags)
    assert not [*tmp_path.iterdir()]
