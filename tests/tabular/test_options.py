import json
from pathlib import Path

import dm_env
import jax
import numpy as np
import pytest
from support import SMALL

import dyna_cpm
from dyna_cpm.envs.builtin.four_rooms import GOALS, STATE, four_rooms
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.over_options import WholeOptions
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.tabular import landmarks, solvers
from dyna_cpm.tabular.lifetime import lives
from dyna_cpm.tabular.option_learning import IntraOption, SmdpQLearning
from dyna_cpm.tabular.options import OptionModels, Options, interrupted, option_mdp, over_options
from dyna_cpm.tabular.temporal import Table


def sweeps(mdp, goal):
    return [*solvers.value_iteration(mdp, 0.9, np.eye(104)[STATE[GOALS[goal]]])]


@pytest.fixture
def corridor():
    """Six cells; stepping right fails one time in five and costs 0.1; the last cell pays 1."""
    moves = np.stack([np.eye(7), 0.2 * np.eye(7) + 0.8 * np.eye(7, k=1)], axis=1)
    moves[5:] = np.eye(7)[6]
    content = {
        "transitions": moves.tolist(),
        "rewards": [[-0.1, -0.1]] * 5 + [[1, 1], [0, 0]],
        "start": np.eye(7)[0].tolist(),
        "terminal": [6],
        "discount": 0.9,
        "options": [
            {"inside": [0, 1, 2], "goals": [3]},
            {"inside": [4], "entries": [3], "goals": [5]},
        ],
    }
    Path("corridor.json").write_text(json.dumps(content))
    return find_env("corridor.json")


@pytest.mark.parametrize(
    ("goal", "start", "mean", "counts", "needed"),
    [("G1", 0.083798, 0.303260, [3, 9, 19], 14), ("G2", 0.056287, 0.300222, [5, 13, 20], 16)],
)
def test_four_rooms(goal, start, mean, counts, needed):
    assert dyna_cpm.analyze(f"four-rooms:goal={goal}").optimal_value == pytest.approx(
        start, abs=1e-6
    )
    values = sweeps(four_rooms(goal), goal)
    assert values[-1].mean() == pytest.approx(mean, abs=1e-6)
    reached = [np.count_nonzero(x) for x in values]
    assert (reached[:3], reached.index(104) + 1) == (counts, needed)


def test_with_options_two_sweeps_reach_every_cell():
    mdp = four_rooms()
    first, second, *_ = sweeps(option_mdp(mdp, Options.of(mdp, 0.9, with_actions=False), 0.9), "G1")
    assert len(mdp.subgoals) == 8 and not first.all() and second.all()


def test_interruption_never_hurts_and_can_help():
    mdp = four_rooms("G2")
    options = Options.of(mdp, 0.9, with_actions=False)
    smdp = option_mdp(mdp, options, 0.9)
    values = solvers.optimal_values(smdp, 0.9)
    cut_short = option_mdp(mdp, interrupted(mdp, options, values, 0.9), 0.9)
    gain = solvers.policy_values(cut_short, solvers.optimal_policy(smdp, 0.9), 0.9) - values
    assert gain.min() > -1e-12 and gain.max() > 1e-4
    assert (values + gain <= solvers.optimal_values(mdp, 0.9) + 1e-12).all()


def test_landmarks():
    assert [len(landmarks.walk(interrupts)) - 1 for interrupts in (False, True)] == [600, 474]


def test_running_an_option_gives_what_its_model_says(corridor):
    env = WholeOptions(over_options(corridor, 0.9).build())
    keys = jax.random.split(jax.random.key(0), 4000)
    _, outcomes = jax.jit(jax.vmap(lambda k: env.step(env.reset(k)[0], 2, k)))(keys)
    model = OptionModels.of(corridor.mdp, Options.of(corridor.mdp, 0.9), 0.9)
    assert (outcomes.observation == 3).all()
    assert np.mean(0.9**outcomes.duration) == pytest.approx(model.arrival[0, 2, 3], abs=0.005)
    assert outcomes.reward.mean() == pytest.approx(model.reward[0, 2], abs=0.005)


def test_learning_about_options_finds_their_exact_values_and_models(corridor):
    mdp, options = corridor.mdp, Options.of(corridor.mdp, 0.9)
    models, env = OptionModels.of(mdp, options, 0.9), TabularEnv.from_mdp(mdp)
    exact, known = models.values(solvers.optimal_values(mdp, 0.9)), options.available.copy()
    known[6] = False
    smdp, _ = lives(
        env, SmdpQLearning(Table.zeros(known.shape), options, 0.9, 1.0), 60_000, np.arange(1)
    )
    intra, _ = lives(env, IntraOption.of(options, 0.9), 60_000, np.arange(1))
    pairs = (
        (smdp.table, exact),
        (intra.values, exact),
        (intra.reward, models[0]),
        (intra.arrival, models[1]),
    )
    for learned, expected in pairs:
        np.testing.assert_allclose(np.asarray(learned.values)[0][known], expected[known], atol=0.03)


def test_the_agent_discounts_by_duration_and_acts_in_the_mdps_own_terms(corridor):
    result = dyna_cpm.train("corridor.json", options=True, steps=15_000, config=SMALL)
    optimal = solvers.optimal_values(corridor.mdp, 0.9)[0]
    assert [result.real_value.mean, result.predicted_value.mean] == pytest.approx(
        [optimal] * 2, abs=0.02
    )
    assert result.env_steps > 1.2 * 15_000
    searching = dyna_cpm.load_policy(result.folder, planner="expectimax")
    decision, _ = searching.step(None, dm_env.restart(0))
    assert (decision.action, decision.value) == (1, pytest.approx(optimal, abs=0.03))


def test_a_bad_option_is_named(corridor):
    content = json.loads(Path("corridor.json").read_text())
    content["options"][1]["goals"] = [9]
    Path("corridor.json").write_text(json.dumps(content))
    with pytest.raises(dyna_cpm.UserError, match=r"options\[1\].goals\[0\] is 9"):
        find_env("corridor.json")
