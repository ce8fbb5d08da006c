"""Against statistics measured on the original program, within four combined standard errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

from dyna_cpm.envs.builtin import pacman_maze as maze
from dyna_cpm.envs.builtin.mini_pacman import GONE, MiniPacman
from dyna_cpm.envs.builtin.pacman_options import PacmanOptions

ENV = MiniPacman(PacmanOptions())
MOVES = np.column_stack([np.arange(maze.CELLS), maze.NEIGHBOURS])
DISTANCE = scipy.sparse.csgraph.shortest_path(np.eye(maze.CELLS)[MOVES].max(1)).astype(np.int32)


def forager(level, key):
    distance = jnp.asarray(DISTANCE)[jnp.asarray(MOVES)[level.pacman]]
    safe = ((distance[:, level.ghosts] >= 2) | (level.ghosts == GONE)).all(-1) | (level.power >= 2)
    to_food = jnp.where(level.food, distance, 999).min(-1)
    return jnp.where(safe | ~safe.any(), to_food, 9999).argmin()


def play(policy, episodes):
    """Each episode's return, length and final level."""

    def step(carry):
        level, key, score, length, _ = carry
        key, action_key, step_key = jax.random.split(key, 3)
        level, outcome = ENV.step(level, policy(level, action_key), step_key)
        return level, key, score + outcome.reward, length + 1, outcome.terminated

    def episode(key):
        key, reset_key = jax.random.split(key)
        start = ENV.reset(reset_key)[0], key, 0.0, 0, False
        level, _, score, length, _ = jax.lax.while_loop(
            lambda carry: ~carry[4] & (carry[3] < ENV.spec.time_limit), step, start
        )
        return score, length, level.number

    keys = jax.random.split(jax.random.key(0), episodes)
    return map(np.asarray, jax.jit(lambda: jax.lax.map(episode, keys))())


def assert_matches(samples, mean, error):
    bound = 4 * float(np.hypot(error, scipy.stats.sem(samples)))
    assert samples.mean() == pytest.approx(mean, abs=bound)


@pytest.mark.parametrize(
    ("policy", "score", "length", "median"),
    [
        (lambda _, key: jax.random.randint(key, (), 0, 5), (7.557, 0.032), (35.83, 0.14), 32),
        (lambda _, key: 0, (1.0276, 0.0017), (35.59, 0.14), 31),
    ],
)
def test_blind_policies_score_as_in_the_original(policy, score, length, median):
    scores, lengths, levels = play(policy, 10_000)
    assert_matches(scores, *score)
    assert_matches(np.minimum(lengths, 100), *length)
    assert abs(np.median(lengths) - median) <= 1 and (levels == 1).all()


def test_the_forager_scores_as_in_the_original():
    scores, lengths, levels = play(forager, 1200)
    assert_matches(scores, 258.5, 5.0)
    assert_matches(lengths, 355.5, 6.9)
    assert_matches(levels, 2.30, 0.03)


def arranged(env, **fields):
    """Pac-Man at (3, 1), a pill at (3, 2) and one ghost far away, unless `fields` differ."""
    level = jax.jit(env.reset)(jax.random.key(0))[0]
    ghosts = np.full_like(level.ghosts, GONE)
    ghosts[0] = fields.pop("ghost", maze.CELL_AT[11, 9])
    pills = np.array([maze.CELL_AT[3, 2], GONE], np.int32)
    level = level._replace(pacman=maze.CELL_AT[3, 1], pills=pills, ghosts=ghosts)
    return level._replace(headings=np.zeros_like(ghosts), **fields)


def test_the_frame_has_the_original_colours_and_marks_where_a_ghost_faces():
    env = MiniPacman(PacmanOptions(ghost_speed_init=0.0))
    _, outcome = jax.jit(env.step)(arranged(env, power=11), 4, jax.random.key(0))
    colours = {
        (0, 0): (1, 1, 1),
        (4, 1): (0, 1, 0),
        (3, 2): (0, 1, 1),
        (3, 3): (0, 0, 1),
        (11, 9): (1, 0.5, 0),
        (11, 10): (0.5, 0, 1),
    }
    assert {at: tuple(outcome.observation[at].tolist()) for at in colours} == colours


@pytest.mark.parametrize(
    ("mode", "reward", "level"), [("regular", 8, 1), ("avoid", -15, 1), ("hunt", 11, 2)]
)
def test_a_mode_pays_for_food_a_pill_and_a_ghost_in_one_step(mode, reward, level):
    env = MiniPacman(PacmanOptions(mode=mode))
    after, outcome = jax.jit(env.step)(
        arranged(env, ghost=maze.CELL_AT[3, 2]), 1, jax.random.key(0)
    )
    assert (outcome.reward, after.number, outcome.terminated) == (
        pytest.approx(reward),
        level,
        False,
    )
