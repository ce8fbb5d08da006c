"""The sepsis simulator of Oberst and Sontag (2019), as exact tables.

A patient has four vital signs and may be diabetic. The actions are the eight combinations of
antibiotics, ventilation and vasopressors. Three abnormal signs are death, and pay -1. None, with
no treatment running, is discharge, and pays 1.
"""

import itertools
from dataclasses import replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dyna_cpm.app.studies.log_trials import Columns
from dyna_cpm.app.studies.worlds import States, World
from dyna_cpm.envs.mdp import Mdp

DISCOUNT, TIME_LIMIT = 0.95, 20
SHAPE = {"diabetic": 2, "treatment": 8, "heart": 3, "pressure": 3, "oxygen": 2, "glucose": 5}
NORMAL = {"heart": 1, "pressure": 1, "oxygen": 1, "glucose": 2}
ON_ARRIVAL = {"heart": [0.25, 0.5, 0.25], "pressure": [0.25, 0.5, 0.25], "oxygen": [0.2, 0.8]}
GLUCOSE_ON_ARRIVAL = [[0.05, 0.15, 0.6, 0.15, 0.05], [0.01, 0.05, 0.15, 0.6, 0.19]]
"""Without diabetes and with it."""
DIABETIC_SHARE = 0.2

Kernel = Float[np.ndarray, "levels levels"]


class Treatment(NamedTuple):
    antibiotics: int
    ventilation: int
    vasopressors: int


TREATMENTS = [Treatment(*bits) for bits in itertools.product(range(2), repeat=3)]
STATES = dict(zip(SHAPE, np.indices(list(SHAPE.values())).reshape(len(SHAPE), -1), strict=True))


def sepsis_world(hidden: bool) -> World:
    """`hidden` leaves diabetes and glucose out of the log."""

    def show(states: States) -> Columns:
        names = [name for name in NORMAL if not hidden or name != "glucose"]
        columns = {name: STATES[name][states] for name in names + ["diabetic"] * (not hidden)}
        running = np.array(TREATMENTS)[STATES["treatment"][states]].T
        columns |= dict(zip(Treatment._fields, running, strict=True))
        return {f"obs_{name}": values for name, values in columns.items()}

    return World(_mdp(), DISCOUNT, show)


@cache
def _mdp() -> Mdp:
    vitals = 3 * 3 * 2 * 5
    transitions = np.zeros((2, 8, vitals, 8, 2, 8, vitals))
    for diabetic, before, now in np.ndindex(2, 8, 8):
        kernels = _kernels(bool(diabetic), TREATMENTS[before], TREATMENTS[now])
        transitions[diabetic, before, :, now, diabetic, now] = reduce(np.kron, kernels)

    abnormal = np.sum([STATES[name] != level for name, level in NORMAL.items()], axis=0)
    is_untreated = STATES["treatment"] == 0
    payoff = np.select([abnormal >= 3, is_untreated & (abnormal == 0)], [-1.0, 1.0])
    start = np.array(GLUCOSE_ON_ARRIVAL)[STATES["diabetic"], STATES["glucose"]]
    for name, chances in ON_ARRIVAL.items():
        start *= np.array(chances)[STATES[name]]
    start *= is_untreated & (payoff == 0)
    shares = np.array([1 - DIABETIC_SHARE, DIABETIC_SHARE]) / np.bincount(STATES["diabetic"], start)

    size, ends = len(start), np.flatnonzero(payoff).tolist()
    table, start = transitions.reshape(size, 8, size), start * shares[STATES["diabetic"]]
    mdp = Mdp.from_dense(table, np.zeros((size, 8)), start, ends, DISCOUNT, TIME_LIMIT)
    return replace(mdp, reward=payoff[mdp.next_state] * (payoff == 0)[:, None, None])


def _kernels(diabetic: bool, before: Treatment, now: Treatment) -> list[Kernel]:
    """Of the heart rate, blood pressure, oxygen and glucose. A sign that nothing acts on drifts."""
    heart, pressure, oxygen = _drift(3, 0.1), np.eye(3), _drift(2, 0.1)
    if now.antibiotics:
        heart = pressure = _moves(3, (2, 1, 0.5))
    elif before.antibiotics:
        heart = pressure = _moves(3, (1, 2, 0.1))
    elif not (now.vasopressors or before.vasopressors):
        pressure = _drift(3, 0.1)

    if now.ventilation:
        oxygen = _moves(2, (0, 1, 0.7))
    elif before.ventilation:
        oxygen = _moves(2, (1, 0, 0.1))

    # Without diabetes, the published simulator sends every upward drift of glucose to level 1.
    falls = [(level, level - 1, 0.1) for level in range(1, 5)]
    rises = [(level, 1, 0.1) for level in (0, 2, 3, 4)]
    glucose = _drift(5, 0.3) if diabetic else _moves(5, *falls, *rises)
    if now.vasopressors and diabetic:
        pressure = pressure @ _moves(3, (0, 1, 0.5), (0, 2, 0.4), (1, 2, 0.9))
        glucose = _moves(5, *((level, level + 1, 0.5) for level in range(4)))
    elif now.vasopressors:
        pressure, glucose = pressure @ _moves(3, (0, 1, 0.7), (1, 2, 0.7)), np.eye(5)
    elif before.vasopressors:
        chance = 0.05 if diabetic else 0.1
        pressure = pressure @ _moves(3, (1, 0, chance), (2, 1, chance))
    return [heart, pressure, oxygen, glucose]


def _moves(levels: int, *moves: tuple[int, int, float]) -> Kernel:
    """Each move is from a level, to a level, with a chance. Otherwise the sign stays."""
    kernel = np.zeros((levels, levels))
    for source, target, chance in moves:
        kernel[source, target] += chance
    return kernel + np.diag(1 - kernel.sum(1))


def _drift(levels: int, chance: float) -> Kernel:
    steps = chance * (np.eye(levels, k=1) + np.eye(levels, k=-1))
    return steps + np.diag(1 - steps.sum(1))
