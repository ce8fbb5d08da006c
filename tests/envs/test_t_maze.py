from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import dyna_cpm
from dyna_cpm.agent.learning.frames import Geco
from dyna_cpm.app.studies.food import has_food
from dyna_cpm.envs.builtin.maze_options import FORWARD, LEFT, RIGHT
from dyna_cpm.envs.builtin.t_maze import ARMS
from dyna_cpm.envs.catalog import find_env

MAZE = find_env("t-maze").build()


@jax.jit
def walk(key, arm, actions):
    state, _ = MAZE.reset(key)
    state = state._replace(food=jnp.zeros_like(state.food) + arm)
    outcomes = jax.lax.scan(lambda s, a: MAZE.step(s, a, key), state, actions)[1]
    return jnp.concatenate([MAZE.frame(state)[None], outcomes.observation]), outcomes


def route(seed, arm, actions):
    return jax.device_get(walk(jax.random.key(seed), ARMS[arm], np.resize(actions, 7)))


def test_the_first_three_frames_do_not_show_the_side():
    for seed, actions in enumerate(product(range(3), repeat=2)):
        left, right = (route(seed, arm, actions)[0][:3] for arm in (0, 1))
        np.testing.assert_array_equal(left, right)


@pytest.mark.parametrize(("arm", "turn"), list(product((0, 1), (LEFT, RIGHT))))
def test_the_food_is_seen_before_the_turn_and_found_only_in_its_arm(arm, turn):
    frames, outcomes = route(arm + 2 * turn, arm, [FORWARD] * 4 + [turn] + [FORWARD] * 2)
    is_right = turn == (LEFT, RIGHT)[arm]
    seen = [has_food(frame / 255) for frame in frames[:7]]
    assert seen == [False, False, False, True, False, is_right, is_right]
    assert outcomes.reward.tolist() == outcomes.terminated.tolist() == [0] * 6 + [is_right]


def test_each_episode_draws_a_side_colours_and_a_level():
    env = find_env("t-maze:food_level=0.25,size=16").build()
    states, frames = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 2000))
    in_room = np.asarray(states.uneaten.sum(1) == 3)
    assert in_room.mean() == pytest.approx(0.25, abs=0.03)
    assert np.mean(states.food[~in_room, 0, 0] == 1) == pytest.approx(0.5, abs=0.04)
    assert len(np.unique(frames[:, 8, 0], axis=0)) > 1900


def test_geco_raises_the_price_of_information_only_within_the_tolerance():
    tight, loose = Geco.start(0.01), Geco.start(0.01)
    for _ in range(20):
        tight, loose = tight.after(0.1, 0.01), loose.after(0.0, 0.01)
    assert tight.beta < 1 < loose.beta


@pytest.mark.slow
def test_a_run_with_a_frame_model_learns_to_draw_and_gives_rollouts(bear_run):
    config = {
        "network": {"width": 16, "model_width": 16, "channels": 4, "components": 2},
        "frames": {"steps": 1, "channels": 8},
        "simulation": {"overshoot": 3},
        "replay": {"windows": 4, "window_length": 4, "capacity": 2000},
        "optimizer": {"learning_rate": 0.01, "warmup": 5},
    }
    run = dyna_cpm.train("t-maze:size=14", steps=6000, config=config).folder
    errors = [
        x["loss/frame_error"][0] for x in dyna_cpm.app.runs.run_folder.RunFolder(run).read_metrics()
    ]
    assert errors[-1] < errors[0] / 4
    shown = dyna_cpm.rollouts(run, samples=2).folder
    assert Path(shown, "rollouts.png").is_file()
    with Image.open(shown / "rollouts.gif") as film:
        assert film.n_frames > 3
    with pytest.raises(dyna_cpm.UserError, match="has no frame model"):
        dyna_cpm.rollouts(bear_run.folder)
