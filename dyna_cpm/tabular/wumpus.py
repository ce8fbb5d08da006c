"""Hunt the wumpus: Bayesian agents that plan in the posterior's mean MDP, or in samples of it.

Cell 4 * row + column, from the top left; pose 4 * cell + heading, clockwise from east. A set of
cells is 16 bits. The posterior is exact: it weighs every way to place the pits.
"""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.core.sampling import choose

Method = Literal["variance", "inverse-count", "inverse-root", "boss"]
PIT_CHANCE, STEP_COST, STEP_LIMIT = 0.2, 0.01, 1000
PLANNING_DISCOUNT, SWEEPS, BOSS_SAMPLES = 0.95, 20, 20
FORWARD, SHOOT = 2, 3

_PLACES, _BITS = np.stack(np.divmod(np.arange(16), 4), -1), 1 << np.arange(16)
_OFFSETS = _PLACES - _PLACES[:, None]
_WAYS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
BESIDE = np.abs(_OFFSETS).sum(-1) == 1
IN_LINE = (np.sign(_OFFSETS)[:, None] == _WAYS[:, None]).all(-1).reshape(64, 16)
CELL, HEADING = np.divmod(np.arange(64), 4)
AHEAD = np.clip(_PLACES[:, None] + _WAYS, 0, 3).reshape(64, 2) @ [4, 1]
POSE_AFTER = np.stack(
    [4 * CELL + (HEADING - 1) % 4, 4 * CELL + (HEADING + 1) % 4, 4 * AHEAD + HEADING], axis=1
)
"""Turning left, turning right, and going forward."""
PITS = (2 * np.arange(2**15)[:, None] & _BITS) > 0
BREEZES = PITS @ BESIDE
PRIOR = np.where(PITS[:, 1:], PIT_CHANCE, 1 - PIT_CHANCE).prod(1).astype(np.float32)


class Plans(NamedTuple):
    """M models to choose among."""

    reward: Float[Array, "M 64 4"]
    survival: Float[Array, "M 64 3"]


class Hunt(NamedTuple):
    pose: Int[Array, ""]
    visited: Bool[Array, "16"]
    counts: Float[Array, "64 4"]
    steps: Int[Array, ""]
    reward: Float[Array, ""]
    over: Bool[Array, ""]


def hunt(method: Method, weight: Float[Array, ""], key: PRNGKeyArray) -> Float[Array, ""]:
    """The task's reward for one episode in a new world. A `weight` of 0 gives the mean MDP."""
    wumpus_key, pits_key, key = jax.random.split(key, 3)
    wumpus = jax.random.randint(wumpus_key, (), 1, 16)
    world = choose(PRIOR, jax.random.uniform(pits_key))

    def step(plans: Plans, known: Array, carry: tuple[Hunt, Array]) -> tuple[Hunt, Array]:
        now, values = carry
        power = {"inverse-count": -1.0, "inverse-root": -0.5}.get(method)
        reward = plans.reward + (0.0 if power is None else weight * (1 + now.counts) ** power)

        def sweep(_: Array, values: Array) -> Array:
            later = PLANNING_DISCOUNT * plans.survival * values.max(-1)[POSE_AFTER]
            return jnp.max(reward + jnp.pad(later, [(0, 0), (0, 0), (0, 1)]), axis=0)

        values = jax.lax.fori_loop(0, SWEEPS, sweep, values)
        action = values[now.pose].argmax()
        pose = jnp.asarray(POSE_AFTER)[now.pose, jnp.minimum(action, FORWARD)]
        shot, eaten, trapped = (
            action == SHOOT,
            pose // 4 == wumpus,
            jnp.asarray(PITS)[world, pose // 4],
        )
        gain = jnp.select(
            [shot, eaten, trapped],
            [
                1.0 * jnp.asarray(IN_LINE)[now.pose, wumpus],
                0.0,
                -STEP_COST * (STEP_LIMIT - now.steps),
            ],
            -STEP_COST,
        )
        over = shot | eaten | trapped | (now.steps + 1 == STEP_LIMIT)
        visited, counts = known.at[pose // 4].set(True), now.counts.at[now.pose, action].add(1)
        return Hunt(pose, visited, counts, now.steps + 1, now.reward + gain, over), values

    def until_news(now: Hunt) -> Hunt:
        """The posterior changes only on entering a new cell."""
        where, pits = _posterior(now.visited, wumpus, world)
        if method == "boss":
            plans = _sampled(where, pits, jax.random.fold_in(key, now.steps))
        else:
            plans = _mean(where, pits, weight if method == "variance" else 0.0)
        return jax.lax.while_loop(
            lambda carry: ~carry[0].over & (carry[0].visited == now.visited).all(),
            lambda carry: step(plans, now.visited, carry),
            (now, jnp.zeros((64, 4))),
        )[0]

    zero = jnp.zeros((), jnp.int32)
    start = Hunt(zero, jnp.arange(16) == 0, jnp.zeros((64, 4)), zero, jnp.zeros(()), zero > 0)
    return jax.lax.while_loop(lambda now: ~now.over, until_news, start).reward


def _posterior(
    visited: Bool[Array, "16"], wumpus: Int[Array, ""], world: Int[Array, ""]
) -> tuple[Float[Array, "16"], Float[Array, "worlds"]]:
    """From what was smelled and felt in the visited cells, and from having survived them."""
    smells_alike = jnp.all((jnp.asarray(BESIDE)[wumpus] == BESIDE) | ~visited, axis=1)
    pits, breezes, seen = jnp.asarray(PITS @ _BITS), jnp.asarray(BREEZES @ _BITS), visited @ _BITS
    weights = jnp.asarray(PRIOR) * ((pits | (breezes ^ breezes[world])) & seen == 0)
    where = smells_alike & ~visited
    return where / jnp.maximum(where.sum(), 1), weights / jnp.maximum(weights.sum(), 1e-30)


def _plans(where: Float[Array, "M 16"], pit: Float[Array, "M 16"]) -> Plans:
    """Given the chance of the wumpus, and of a pit, in each cell."""
    alive, falls, turn = 1 - where[:, AHEAD], pit[:, AHEAD], jnp.ones((len(pit), 64))
    forward = -STEP_COST * alive * (1 - falls + falls * STEP_LIMIT)
    hits = jnp.sum(where[:, None] * IN_LINE, axis=-1)
    reward = jnp.stack([-STEP_COST * turn, -STEP_COST * turn, forward, hits], axis=-1)
    return Plans(reward, jnp.stack([turn, turn, alive * (1 - falls)], axis=-1))


def _sampled(where: Float[Array, "16"], pits: Float[Array, "worlds"], key: PRNGKeyArray) -> Plans:
    keys, shape = jax.random.split(key), (BOSS_SAMPLES,)
    wumpuses = jax.nn.one_hot(jax.random.choice(keys[0], 16, shape, p=where), 16)
    return _plans(
        wumpuses, 1.0 * jnp.asarray(PITS)[jax.random.choice(keys[1], len(pits), shape, p=pits)]
    )


def _mean(where: Float[Array, "16"], pits: Float[Array, "worlds"], weight: Array | float) -> Plans:
    """With `weight` times the posterior's standard deviation of each move and reward.

    In any one world an outcome is certain, so the variances of its chances sum to 1 - sum p^2.
    """
    features = np.hstack([PITS, BREEZES & ~PITS]).astype(np.float32)
    pit, breezy = jnp.split(jnp.dot(pits, features, precision="highest"), 2)
    safe, plans = (1 - where) * (1 - pit), _plans(where[None], pit[None])
    smelly, trap = jnp.sum(where * BESIDE, axis=1), (1 - where) * pit
    senses = (smelly**2 + (1 - where - smelly) ** 2) * (breezy**2 + (1 - pit - breezy) ** 2)
    moves = 1 - where**2 - trap**2 - jnp.where(safe > 0, senses, 0.0)
    forward = _root(moves) + STEP_COST * STEP_LIMIT * _root(trap * (1 - trap))
    hit = plans.reward[0, :, SHOOT]
    spread = jnp.stack([0 * hit, 0 * hit, forward[AHEAD], _root(hit * (1 - hit))], axis=-1)
    return plans._replace(reward=plans.reward + weight * spread)


def _root(variance: Float[Array, "..."]) -> Float[Array, "..."]:
    """Rounding error would otherwise be a bonus."""
    return jnp.sqrt(jnp.where(variance > 1e-4, variance, 0.0))
