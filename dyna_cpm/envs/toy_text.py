"""Gymnasium's toy-text games, read from their transition tables."""

from typing import Any

import gymnasium
import numpy as np

from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.errors import UserError, suggest


def toy_text_mdp(name: str) -> Mdp:
    """The MDP behind a registered toy-text game."""
    games = [
        game for game, spec in gymnasium.registry.items() if ".toy_text." in str(spec.entry_point)
    ]
    with_tables = [game for game in games if not game.startswith("Blackjack")]
    if name not in with_tables:
        cause = "has no transition table" if name in gymnasium.registry else "is not registered"
        raise UserError(f"The Gymnasium environment '{name}' {cause}. {suggest(name, with_tables)}")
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
