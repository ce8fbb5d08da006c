import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CASES, random_mdp

import dyna_cpm
from dyna_cpm.envs.mdp import TableBehavior
from dyna_cpm.tabular.partial_models import best_model_value
from dyna_cpm.tabular.solvers import action_values, optimal_values, policy_values, start_value

seeds = st.integers(0, 10_000)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("fuzzy-bear", (0.5, 0.425, 0.5, 0.85)),
        ("avoid-fuzzy-bear", (0.6, 0.5125, 0.6, 0.85)),
        (CASES / "fuzzy-bear.json", (0.5, 0.425, 0.5, 0.85)),
        (CASES / "avoid-fuzzy-bear.json", (0.6, 0.5125, 0.6, 0.85)),
        (CASES / "layered-a.json", (0.867599, 0.573221, 0.867599, 1.257379)),
        (CASES / "layered-b.json", (1.646074, 0.841960, 1.438151, 1.248417)),
        (CASES / "layered-long.json", (2.266512, 0.973658)),
        (CASES / "layered-long-uniform.json", (2.277348, 0.398013)),
    ],
)
def test_values_match_an_independent_implementation(env, expected):
    stored = json.loads((dyna_cpm.analyze(env).folder / "summary.json").read_text())
    keys = ["optimal_value", "behavior_value", "causal_value", "non_causal_value"]
    assert [stored[key] for key in keys[: len(expected)]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("game", "optimal"),
    [
        ("FrozenLake-v1", 0.5420),
        ("FrozenLake8x8-v1", 0.4146),
        ("Taxi-v4", 6.3275),
        ("CliffWalkingSlippery-v1", -46.3527),
    ],
)
def test_toy_text_optima(game, optimal):
    analysis = dyna_cpm.analyze(f"gymnasium:{game}")
    assert analysis.optimal_value == pytest.approx(optimal, abs=1e-4)
    assert analysis.causal_value is None
    assert "horizon" in analysis.reason


@pytest.mark.parametrize("epsilon", [0.0, 0.1, 0.6])
def test_non_causal_optimism_falls_with_exploration(epsilon):
    analysis = dyna_cpm.analyze("fuzzy-bear", epsilon=epsilon)
    assert analysis.non_causal_value == pytest.approx(1 - 0.75 * epsilon)
    assert analysis.causal_value == pytest.approx(0.5)


def test_a_time_limit_counts_only_at_discount_one():
    loop = {"transitions": [[[1]]], "rewards": [[1]], "start": [1], "discount": 0.9, "horizon": 5}
    Path("loop.json").write_text(json.dumps(loop))
    assert dyna_cpm.analyze("loop.json").optimal_value == pytest.approx(10)
    assert dyna_cpm.analyze("loop.json", discount=1).optimal_value == pytest.approx(5)
    Path("loop.json").write_text(json.dumps(loop | {"horizon": None}))
    for command in (dyna_cpm.analyze, dyna_cpm.train):
        with pytest.raises(dyna_cpm.UserError, match="infinite"):
            command("loop.json", discount=1)


def test_undiscounted_shortest_path():
    assert dyna_cpm.analyze("gymnasium:CliffWalking-v1", discount=1).optimal_value == pytest.approx(
        -13
    )


@given(seeds, st.sampled_from([0.0, 0.5, 0.99, 1.0]))
def test_optimal_values_solve_the_bellman_equation(seed, discount):
    mdp = random_mdp(seed, states=6, actions=3)
    values = optimal_values(mdp, discount)
    assert action_values(mdp, values, discount).max(-1) == pytest.approx(values, abs=1e-7)


@given(seeds)
def test_the_causal_model_lies_between_the_behavior_and_the_optimum(seed):
    mdp = random_mdp(seed, actions=3)
    behavior = start_value(mdp, policy_values(mdp, mdp.behavior.probabilities, 1.0, 4))
    optimal = start_value(mdp, optimal_values(mdp, 1.0, 4))
    assert behavior - 1e-9 <= best_model_value(mdp, mdp.behavior, 1.0, 4, True) <= optimal + 1e-9


@given(seeds)
def test_a_blind_behavior_confounds_nothing(seed):
    mdp = random_mdp(seed)
    blind = TableBehavior(np.tile([0.3, 0.7], (4, 1)), 0.2)

    def plan_value(state, plan):
        values = np.zeros(4)
        for action in reversed(plan):
            values = action_values(mdp, values, 0.9)[:, action]
        return values[state]

    plans = list(itertools.product(range(2), repeat=3))
    open_loop = sum(mdp.start[s] * max(plan_value(s, plan) for plan in plans) for s in range(2))
    for causal in (True, False):
        assert best_model_value(mdp, blind, 0.9, 3, causal) == pytest.approx(open_loop)
