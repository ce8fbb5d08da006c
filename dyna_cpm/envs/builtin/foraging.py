"""Two worlds of three dead-end corridors, from Singh, Lewis, Sorg and Barto's work on rewards.

Cell 3 * row + column; the rows join in the left column. Actions 0 to 3 are moves, and 4 eats.
"""

from itertools import combinations, product

import numpy as np
from jaxtyping import Int

from dyna_cpm.envs.mdp import Mdp

EAT, CARRY = 4, 5
ENDS = [2, 5, 8]
ARRIVALS = [
    [
        cell - 3 if cell in (3, 6) else cell,
        cell + 3 if cell in (0, 3) else cell,
        cell - (cell % 3 > 0),
        cell + (cell % 3 < 2),
    ]
    for cell in range(9)
]
SLIP, BAIT_FITNESS = 0.1, 0.04
HUNGRY, HAD_BAIT, HAD_FISH = range(3)


def foraging(worm_is_visible: bool) -> tuple[Mdp, Int[np.ndarray, "S"]]:
    """Eating the worm pays 1, and one appears at another end. Also gives what each state shows."""
    states = [s for s in product(range(9), ENDS, range(2)) if not s[2] or s[0] in {*ENDS} - {s[1]}]
    index = {state: number for number, state in enumerate(states)}
    moves, rewards = np.zeros((len(states), 5, len(states))), np.zeros((len(states), 5))
    for (cell, worm, _), row in index.items():
        for way, arrival in enumerate(ARRIVALS[cell]):
            moves[row, :EAT, index[arrival, worm, 0]] += (1 - SLIP) * np.eye(4)[way] + SLIP / 4
        rewards[row, EAT] = cell == worm
        after = [(cell, x, 1) for x in ENDS if x != cell] if cell == worm else [(cell, worm, 0)]
        moves[row, EAT, [index[state] for state in after]] = 1 / len(after)
    start = np.array([cell == 3 for cell, *_ in states]) / len(ENDS)
    seen = [(cell, worm if worm_is_visible else worm == cell, fed) for cell, worm, fed in states]
    return Mdp.from_moves(moves, rewards, start), np.unique(seen, axis=0, return_inverse=True)[1]


def foraging_beliefs() -> Mdp:
    """With the worm hidden, a belief is the ends that may hold it. Its optimum is Bayes's."""
    beliefs = [frozenset(x) for size in (1, 2) for x in combinations(ENDS, size)]
    index = {state: number for number, state in enumerate(product(range(9), beliefs))}
    moves, rewards = np.zeros((len(index), 5, len(index))), np.zeros((len(index), 5))
    for (cell, ends), row in index.items():
        for (way, arrival), worm in product(enumerate(ARRIVALS[cell]), ends):
            left = frozenset({worm} if arrival == worm else ends - {arrival})
            chances = (1 - SLIP) * np.eye(4)[way] + SLIP / 4
            moves[row, :EAT, index[arrival, left]] += chances / len(ends)
        rewards[row, EAT] = eats = ends == {cell}
        moves[row, EAT, index[cell, frozenset(ENDS) - ends if eats else ends]] = 1.0
    return Mdp.from_moves(moves, rewards, np.eye(len(index))[0])


def fish_or_bait() -> tuple[Mdp, Int[np.ndarray, "S"]]:
    """Bait can be eaten, or carried to the fish. Also gives the hunger in each state."""
    fish, _, bait = ENDS
    index = {state: number for number, state in enumerate(product(range(9), range(2), range(3)))}
    moves, rewards = np.zeros((len(index), 6, len(index))), np.zeros((len(index), 6))
    for (cell, carrying, _), row in index.items():
        after = [(arrival, carrying, HUNGRY) for arrival in (*ARRIVALS[cell], cell, cell)]
        if cell == bait:
            after[EAT], after[CARRY] = (cell, carrying, HAD_BAIT), (cell, 1, HUNGRY)
            rewards[row, EAT] = BAIT_FITNESS
        elif cell == fish and carrying:
            after[EAT], rewards[row, EAT] = (cell, 0, HAD_FISH), 1.0
        moves[row, range(6), [index[state] for state in after]] = 1.0
    start = np.eye(len(index))[index[3, 0, HUNGRY]]
    return Mdp.from_moves(moves, rewards, start), np.array([hunger for *_, hunger in index])
