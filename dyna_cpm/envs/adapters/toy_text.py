"""Gymnasium's toy-text games, read from their transition tables."""

from typing import Any

import gymnasium
import numpy as np

from dyna_cpm.envs.mdp import Mdp


def has_table(name: str) -> bool:
    """Whether the table is the whole game. A fickle passenger, or a wrapper, acts outside it."""
    spec = gymnasium.registry.get(name)
    if spec is None or spec.additional_wrappers or spec.kwargs.get("fickle_passenger"):
        return False
    entry_point = str(spec.entry_point)
    return entry_point.startswith("gymnasium.envs.toy_text.") and "blackjack" not in entry_point


def toy_text_mdp(name: str) -> Mdp:
    """The MDP behind a registered toy-text game."""
    game: Any = gymnasium.make(name).unwrapped
    states, actions = len(game.P), len(game.P[0])
    most = max(len(outcomes) for row in game.P.values() for outcomes in row.values())
    table = np.zeros((states, actions, most, 4))
    for state, action in np.ndindex(states, actions):
        outcomes = game.P[state][action]
        table[state, action, : len(outcomes)] = outcomes
    probability, next_state, reward, ends = np.moveaxis(table, -1, 0)
    return Mdp(
        probability,
        next_state.astype(int),
        reward,
        ends.astype(bool),
        start=np.asarray(game.initial_state_distrib, float),
        horizon=gymnasium.spec(name).max_episode_steps,
    )
