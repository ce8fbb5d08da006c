"""The logs of the study `logs`. Each function draws one from a seed."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np

from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.envs.toy_text import toy_text_mdp
from dyna_cpm.spec import EnvSpec
from dyna_cpm.studies.log_trials import BatchPolicy, Problem
from dyna_cpm.studies.simulated_logs import as_log, partly_right, simulated_columns
from dyna_cpm.tabular.solvers import policy_values, start_value

DISCOUNT = 0.99
CART_POLE_STEPS = 1000
CART_POLE_EPSILON = 0.3


def toy_text(game: str, episodes: int, seed: int) -> Problem:
    mdp = toy_text_mdp(game)
    behavior = partly_right(mdp, DISCOUNT, right=0.8, epsilon=0.2, seed=seed)
    log = as_log(simulated_columns(mdp, behavior, episodes, "intended", seed))
    return Problem.tabular(log, mdp, behavior, DISCOUNT)


@cache
def _sepsis_mdp() -> Mdp:
    """The MDP of the package icu-sepsis, with the clinicians as its behavior."""
    package = importlib.util.find_spec("icu_sepsis")
    assert package and package.origin
    with np.load(Path(package.origin).parent / "envs" / "assets" / "dynamics.npz") as data:
        transitions, start, clinicians = data["tx_mat"], data["d_0"], data["expert_policy"]
        rewards = data["r_mat"]
    death, survival, after = 713, 714, 715
    clinicians[death:] = 1 / clinicians.shape[1]
    behavior = TableBehavior(clinicians / clinicians.sum(1, keepdims=True), 0.0)
    mdp = Mdp.from_dense(
        transitions, rewards[..., 0], start, [death, survival, after], 1.0, None, behavior
    )
    return replace(mdp, reward=np.take_along_axis(rewards, mdp.next_state, axis=-1))


def sepsis(seed: int) -> Problem:
    mdp = _sepsis_mdp()
    assert mdp.behavior
    log = as_log(simulated_columns(mdp, mdp.behavior, 10_000, "actions", seed))
    return Problem.tabular(log, mdp, mdp.behavior, 1.0)


def lasting_cause(seed: int) -> Problem:
    """The logger twice intends a hidden coin's face.

    Its first action shows in the next observation, and so seems to set the coin. Action 1 pays
    0.25 at first, and missing the coin pays 1 at last.
    """
    # State 2 * observation + coin. Observation 0 is the start, and 1 + a follows the action a.
    transitions, rewards, end = np.zeros((7, 2, 7)), np.zeros((7, 2)), 6
    for coin, action in np.ndindex(2, 2):
        transitions[coin, action, 2 * (1 + action) + coin] = 1.0
        rewards[coin, action] = 0.25 * action
        rewards[[2 + coin, 4 + coin], action] = float(action != coin)
    transitions[2:, :, end] = 1.0
    mdp = Mdp.from_dense(transitions, rewards, np.array([0.5, 0.5, 0, 0, 0, 0, 0]), [end], 1.0)
    behavior, shown = TableBehavior(np.eye(2)[np.arange(7) % 2], 0.3), np.arange(7) // 2

    def value(policy: np.ndarray) -> float:
        return start_value(mdp, policy_values(mdp, policy, 1.0))

    columns = simulated_columns(mdp, behavior, 5000, "intended", seed)
    states = np.char.lstrip(columns["obs_state"], "s").astype(int)
    log = as_log(columns | {"obs_state": np.char.add("s", shown[states].astype(str))})
    spec = EnvSpec(2, 2, num_states=4)
    return Problem(log, 1.0, value(behavior.probabilities), 0.75, lambda p: value(p(shown)), spec)


def cart_pole(seed: int) -> Problem:
    """The logger pushes towards the side to which the pole leans, which soon topples it."""

    def logger(observations: np.ndarray) -> np.ndarray:
        intent = np.eye(2)[(observations[:, 2] > 0).astype(int)]
        return TableBehavior(intent, CART_POLE_EPSILON).probabilities

    def value(policy: BatchPolicy) -> float:
        return float(np.sum(DISCOUNT ** _play_cart_pole(policy, 1000, seed + 1)["step"]) / 1000)

    columns = _play_cart_pole(logger, 1000, seed)
    columns["intended_action"] = (columns["obs_state"][:, 2] > 0).astype(int)
    spec = EnvSpec(2, CART_POLE_STEPS, (4,))
    return Problem(as_log(columns), DISCOUNT, value(logger), 1 / (1 - DISCOUNT), value, spec)


def _play_cart_pole(policy: BatchPolicy, episodes: int, seed: int) -> dict[str, np.ndarray]:
    env = gymnasium.make_vec("CartPole-v1", episodes, max_episode_steps=CART_POLE_STEPS)
    rng, running, parts = np.random.default_rng([seed, 1]), np.ones(episodes, bool), []
    observation, _ = env.reset(seed=seed)
    while running.any():
        action = (rng.random(episodes) < policy(observation)[:, 1]).astype(int)
        following, reward, ended, cut, _ = env.step(action)
        row = np.arange(episodes), np.full(episodes, len(parts)), observation, action, reward, ended
        parts.append([x[running] for x in row])
        observation, running = following, running & ~(ended | cut)
    names = ["episode", "step", "obs_state", "action", "reward", "terminated"]
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


PROBLEMS: dict[str, Callable[[int], Problem]] = {
    "frozen_lake": partial(toy_text, "FrozenLake8x8-v1", 5000),
    "taxi": partial(toy_text, "Taxi-v4", 2000),
    "cliff_walking": partial(toy_text, "CliffWalkingSlippery-v1", 1000),
    "icu_sepsis": sepsis,
    "cart_pole": cart_pole,
    "lasting_cause": lasting_cause,
}
