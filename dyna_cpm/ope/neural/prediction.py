"""What a history model expects: of a policy, to the end of its episodes, and of the logged rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import pick
from dyna_cpm.core.runtime import compiled
from dyna_cpm.core.types import Memory
from dyna_cpm.ope.neural.histories import Episodes, Histories
from dyna_cpm.ope.neural.history_model import HistoryModel, Transition
from dyna_cpm.ope.neural.imagination import WINDOW, Lanes, simulate
from dyna_cpm.ope.neural.lanes import READING_LANES, reading_windows
from dyna_cpm.ope.neural.recurrent_policy import RecurrentPolicy

LANES = 512
MAX_ROUNDS, ENOUGH_STEPS = 8, 150_000
"""Batches of episodes are simulated until either is reached."""
MAX_STEPS = 1024
NEGLIGIBLE = 2e-3
"""The discounted chance of going on at which a simulation stops."""
SAMPLES = 4
RECOVERY = 0.7
"""By this much a state counts less for each step since the logger handed over."""


class Simulation(NamedTuple):
    """B episodes of T steps. None ends: `occupancy` is the discounted chance of each step."""

    occupancy: Float[np.ndarray, "B T"]
    reward: Float[np.ndarray, "B T"]
    survival: Float[np.ndarray, "B T"]
    action: Int[np.ndarray, "B T"]
    chance: Float[np.ndarray, "B T"]
    """That the logger had of that action."""
    strays: Bool[np.ndarray, "B T"]
    s: Float[np.ndarray, "B T S"]
    h: Float[np.ndarray, "B T H"]

    @property
    def returns(self) -> Float[np.ndarray, "B"]:
        return np.sum(self.occupancy * self.reward, axis=1)

    def returns_to_go(self, discount: float) -> Float[np.ndarray, "B T"]:
        returns = self.reward.copy()
        for step in reversed(range(returns.shape[1] - 1)):
            returns[:, step] += discount * self.survival[:, step] * returns[:, step + 1]
        return returns


def play(
    histories: Histories,
    model: HistoryModel,
    policy: RecurrentPolicy,
    episodes: Episodes,
    rng: np.random.Generator,
    handover: Int[np.ndarray, "LANES"] | None = None,
) -> Simulation:
    """From the first rows of these episodes.

    With a `handover` there is one round, in which the logger acts until those times.
    """
    discount, rounds, steps = histories.experiment.discount, [], 0
    starts = histories.starts(episodes, rng, LANES * MAX_ROUNDS)
    most = MAX_ROUNDS if handover is None else 1
    handover = np.zeros(LANES, np.int32) if handover is None else handover.astype(np.int32)
    while len(rounds) < most and steps * LANES * len(rounds) < ENOUGH_STEPS:
        first = jax.tree.map(lambda x: x[len(rounds) :: MAX_ROUNDS], starts)
        lanes, alive, windows = Lanes.begin(model, policy, first), np.ones(LANES), []
        # The first round finds how long episodes last, and the others are as long.
        while len(windows) * WINDOW < (steps or MAX_STEPS) and (steps or alive.mean() > NEGLIGIBLE):
            key = jax.random.key(rng.integers(2**31))
            lanes, found = _play(model, policy, lanes, key, handover)
            found = jax.device_get(found)
            reached = np.cumprod(np.column_stack([alive, discount * found[1]]), axis=1)
            windows.append((reached[:, :-1], *found))
            alive = reached[:, -1]
        rounds.append([np.concatenate(x, axis=1) for x in zip(*windows, strict=True)])
        steps = len(windows) * WINDOW
    return Simulation(*map(np.concatenate, zip(*rounds, strict=True)))


def value_samples(
    histories: Histories,
    model: HistoryModel,
    policy: RecurrentPolicy,
    own: Simulation,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "n S"], Float[np.ndarray, "n"], Float[np.ndarray, "n"]]:
    """States, the policy's returns from them, and weights.

    Half of the weight is on its `own` states, and half on those that the logger leads to.
    """
    log, discount, parts = histories.log, histories.experiment.discount, []
    handover = rng.choice(log.time, LANES)
    taken_over = play(histories, model, policy, log.starts >= 0, rng, handover)
    since = np.arange(taken_over.occupancy.shape[1]) - handover[:, None]
    for simulation, counts in [(own, 1.0), (taken_over, (since >= 0) * RECOVERY ** np.abs(since))]:
        weight = simulation.occupancy * counts
        kept = weight > 5 * NEGLIGIBLE
        returns = simulation.returns_to_go(discount)
        parts.append((simulation.s[kept], returns[kept], weight[kept] / weight[kept].sum()))
    states, returns, weights = map(np.concatenate, zip(*parts, strict=True))
    return states, returns, weights


@compiled
def _play(
    model: HistoryModel, policy: RecurrentPolicy, lanes: Lanes, key: PRNGKeyArray, handover: Array
) -> tuple:
    lanes, x = simulate(model, policy, lanes, None, key, handover)
    chance = jnp.exp(pick(x.log_logger, x.action))
    return lanes, (x.reward, x.survival, x.action, chance, x.strays, x.s, x.h)


class Reading(NamedTuple):
    """The model along the logged rows of some episodes, in the log's order."""

    s: Float[np.ndarray, "n S"]
    h: Float[np.ndarray, "n H"]
    reward: Float[np.ndarray, "n"]
    survival: Float[np.ndarray, "n"]
    chance: Float[np.ndarray, "n"]
    """That the logger had of the action taken."""
    next_s: Float[np.ndarray, "n S"]
    """Its mean over the rows that the model imagines next."""


def read(
    histories: Histories, model: HistoryModel, episodes: Episodes, rng: np.random.Generator
) -> Reading:
    memory, rows, parts = model.blank_memory(READING_LANES), [], []
    for index, counted in reading_windows(histories.log, episodes):
        key = jax.random.key(rng.integers(2**31))
        memory, found = _read(model, memory, histories.transitions(index.T), key)
        rows.append(index.T[counted.T])
        parts.append([x[counted.T] for x in jax.device_get(found)])
    order = np.concatenate(rows).argsort()
    return Reading(*(np.concatenate(x)[order] for x in zip(*parts, strict=True)))


@compiled
def _read(model: HistoryModel, memory: Memory, steps: Transition, key: PRNGKeyArray) -> tuple:
    def step(memory: Memory, now: tuple[Transition, PRNGKeyArray]) -> tuple[Memory, tuple]:
        real, key = now
        s, memory = model.perceive(memory, real.row)
        reward, survival, _ = model.outlook(h := model.act(s, real.action))

        def imagine(key: PRNGKeyArray) -> Array:
            return model.perceive(memory, model.sample_next(h, real.row, real.action, key))[0]

        next_s = jax.vmap(imagine)(jax.random.split(key, SAMPLES)).mean(0)
        chance = jnp.exp(pick(model.log_logger(s, real.row), real.action))
        return memory, (s, h, reward, survival, chance, next_s)

    return jax.lax.scan(step, memory, (steps, jax.random.split(key, len(steps.action))))
