"""The four rooms of Sutton, Precup and Singh (1999), with an option for each way out of a room."""

from dataclasses import replace
from typing import Literal

import numpy as np
import scipy

from dyna_cpm.envs.builtin.env_options import EnvOptions
from dyna_cpm.envs.mdp import Mdp, Subgoal

HALLWAYS = [(3, 6), (6, 2), (7, 9), (10, 6)]
OPEN = np.pad(np.ones((11, 11), bool), 1)
OPEN[:, 6] = OPEN[6, :6] = OPEN[7, 6:] = False
OPEN[tuple(np.transpose(HALLWAYS))] = True
STATE = np.where(OPEN, OPEN.cumsum().reshape(OPEN.shape) - 1, -1)
"""By (row, column), in reading order."""
GOALS = {"G1": (7, 9), "G2": (9, 9)}
STEPS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
"""Up, down, left, right."""


class RoomsOptions(EnvOptions):
    goal: Literal["G1", "G2"] = "G1"


def four_rooms(goal: str = "G1") -> Mdp:
    """Any action in the goal pays 1 and ends the episode."""
    cells = np.argwhere(OPEN)
    beside = STATE[tuple(np.moveaxis(cells[:, None] + STEPS, -1, 0))]
    arrivals = np.eye(len(cells))[np.where(beside >= 0, beside, STATE[OPEN][:, None])]
    moves = np.where(np.eye(4), 2 / 3, 1 / 9) @ arrivals
    rewards = np.zeros(moves.shape[:2])
    rewards[STATE[GOALS[goal]]] = 1.0

    doors, subgoals = [int(STATE[cell]) for cell in HALLWAYS], []
    rooms = scipy.ndimage.label(OPEN & ~np.isin(STATE, doors))[0]  # pyright: ignore
    for room in range(1, 5):
        inside = STATE[rooms == room].tolist()
        first, second = (door for door in doors if door in beside[inside])
        subgoals += [Subgoal(inside, [first], [second]), Subgoal(inside, [second], [first])]
    mdp = Mdp.from_moves(moves, rewards, np.eye(len(cells))[0], 0.9)
    return replace(mdp, ends=mdp.reward > 0, subgoals=tuple(subgoals))
