"""The logs of the study `logs`. Each function draws one from a seed."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

# Imported here, since threads that import one package at once can deadlock.
import gymnasium.envs.classic_control
import gymnasium.envs.toy_text
import numpy as np

from dyna_cpm.app.studies.hidden_problems import hidden_coin
from dyna_cpm.app.studies.log_trials import Columns, Player, Problem
from dyna_cpm.app.studies.simulated_logs import as_log, partly_right
from dyna_cpm.app.studies.worlds import World
from dyna_cpm.envs.adapters.toy_text import toy_text_mdp
from dyna_cpm.envs.mdp import Mdp, TableBehavior

DISCOUNT = 0.99
CART_POLE_STEPS = 1000
CART_POLE_EPSILON = 0.3


def toy_text(game: str, episodes: int, seed: int) -> Problem:
    mdp = toy_text_mdp(game)
    behavior = partly_right(mdp, DISCOUNT, right=0.8, epsilon=0.2, seed=seed)
    return World(mdp, DISCOUNT).problem(behavior, episodes, "intended", seed)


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
    return World(mdp, 1.0).problem(mdp.behavior, 10_000, "actions", seed)


def cart_pole(seed: int) -> Problem:
    """The logger pushes towards the side to which the pole leans, which soon topples it."""

    @Player.of
    def logger(columns: Columns) -> np.ndarray:
        intent = np.eye(2)[(columns["obs_state"][:, 2] > 0).astype(int)]
        return TableBehavior(intent, CART_POLE_EPSILON).probabilities

    def value(player: Player) -> float:
        return float(np.sum(DISCOUNT ** _play_cart_pole(player, 1000, seed + 1)["step"]) / 1000)

    columns = _play_cart_pole(logger, 1000, seed)
    columns["intended_action"] = (columns["obs_state"][:, 2] > 0).astype(int)
    return Problem(as_log(columns), DISCOUNT, 2, value(logger), 1 / (1 - DISCOUNT), value)


def _play_cart_pole(player: Player, episodes: int, seed: int) -> Columns:
    env = gymnasium.make_vec("CartPole-v1", episodes, max_episode_steps=CART_POLE_STEPS)
    rng, running, parts = np.random.default_rng([seed, 1]), np.ones(episodes, bool), []
    observation, _ = env.reset(seed=seed)
    memory = action = None
    while running.any():
        policy, memory = player.decide(memory, {"obs_state": observation}, action)
        action = (rng.random(episodes) < policy[:, 1]).astype(int)
        following, reward, terminated, truncated, _ = env.step(action)
        row = (
            np.arange(episodes),
            np.full(episodes, len(parts)),
            observation,
            action,
            reward,
            terminated,
        )
        parts.append([x[running] for x in row])
        observation, running = following, running & ~(terminated | truncated)
    names = ["episode", "step", "obs_state", "action", "reward", "terminated"]
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


PROBLEMS: dict[str, Callable[[int], Problem]] = {
    "frozen_lake": partial(toy_text, "FrozenLake8x8-v1", 5000),
    "taxi": partial(toy_text, "Taxi-v4", 2000),
    "cliff_walking": partial(toy_text, "CliffWalkingSlippery-v1", 1000),
    "icu_sepsis": sepsis,
    "cart_pole": cart_pole,
    "lasting_cause": hidden_coin,
}
