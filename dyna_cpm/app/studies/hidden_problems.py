"""Logs of several steps that mislead an estimate without memory. Each function draws one."""

from dataclasses import replace

import numpy as np

from dyna_cpm.app.studies.log_trials import Columns, Problem
from dyna_cpm.app.studies.sepsis import TREATMENTS, sepsis_world
from dyna_cpm.app.studies.simulated_logs import Kind, partly_right
from dyna_cpm.app.studies.worlds import States, World
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.tabular.solvers import action_values, optimal_values

INCUMBENTS = ("expert", "never ventilates", "half right")


def sepsis(
    seed: int,
    *,
    hidden: bool = True,
    kind: Kind = "intended",
    epsilon: float = 0.3,
    episodes: int = 5000,
    incumbents: tuple[str, ...] = INCUMBENTS,
    assist: bool = False,
) -> Problem:
    """The seed also picks one of the `incumbents`, in turn."""
    world, incumbent = sepsis_world(hidden), incumbents[seed % len(incumbents)]
    q = action_values(world.mdp, optimal_values(world.mdp, world.discount), world.discount)
    if incumbent == "never ventilates":
        q = np.where([treatment.ventilation for treatment in TREATMENTS], -np.inf, q)
    behavior = TableBehavior(np.eye(len(TREATMENTS))[q.argmax(1)], epsilon)
    if incumbent == "half right":
        behavior = partly_right(world.mdp, world.discount, 0.5, epsilon, seed)
    return world.problem(behavior, episodes, kind, seed, assist)


def lasting_cause(seed: int) -> Problem:
    """A random MDP with a hidden type that seldom changes, and that the logger sees."""
    rng = np.random.default_rng([seed, 3])
    types, shown, actions = (int(rng.integers(*ends)) for ends in [(2, 4), (3, 7), (2, 5)])
    steps = rng.dirichlet(np.full(shown, 0.4), (types, shown, actions))
    change = rng.choice([0.0, 0.1])
    stays = (1 - change) * np.eye(types) + change / types
    moves = rng.uniform(0.7, 0.88) * np.einsum("tsan,tu->tsaun", steps, stays)
    size = types * shown
    rewards = (
        rng.normal(size=(types, 1, actions)) / 2 + rng.normal(size=(types, shown, actions)) / 2
    )
    start = np.full(size, 1 / size)
    mdp = Mdp.from_moves(moves.reshape(size, actions, size), rewards.reshape(size, -1), start)
    world = World(mdp, 1.0, lambda s: {"obs_state": np.char.add("s", (s % shown).astype(str))})
    behavior = partly_right(mdp, 1.0, rng.uniform(0.3, 1), rng.choice([0.2, 0.3, 0.5]), seed)
    kind = "intended" if seed % 2 else "probabilities"
    return replace(world, reward_noise=0.5).problem(behavior, 3000, kind, seed)


def hidden_coin(seed: int) -> Problem:
    """The logger twice intends a hidden coin's face.

    Its first action shows in the next observation, and so seems to set the coin. Action 1 pays
    0.25 at first, and missing the coin pays 1 at last.
    """
    # State 2 * observation + coin. Observation 0 is the start, and 1 + a follows the action a.
    moves, rewards = np.zeros((6, 2, 6)), np.zeros((6, 2))
    for coin, action in np.ndindex(2, 2):
        moves[coin, action, 2 * (1 + action) + coin] = 1.0
        rewards[coin, action] = 0.25 * action
        rewards[[2 + coin, 4 + coin], action] = float(action != coin)
    mdp = Mdp.from_moves(moves, rewards, np.array([0.5, 0.5, 0, 0, 0, 0]))
    world = World(mdp, 1.0, lambda s: {"obs_state": np.char.add("s", (s // 2).astype(str))})
    behavior = TableBehavior(np.eye(2)[np.arange(6) % 2], 0.3)
    return replace(world.problem(behavior, 5000, "intended", seed), optimal_value=0.75)


def long_hidden_cause(seed: int, steps: int = 30, episodes: int = 2000) -> Problem:
    """Action 1 pays a hidden sign, which the logger mostly follows. The last action is shown."""
    time, sign, last = np.indices((steps, 2, 2)).reshape(3, -1)
    size = len(time)
    moves, going_on = np.zeros((size, 2, size)), np.flatnonzero(time < steps - 1)
    for action in range(2):
        moves[going_on, action, (4 * (time + 1) + 2 * sign + action)[going_on]] = 1.0
    rewards = np.outer(2.0 * sign - 1, [0, 1])
    mdp = Mdp.from_moves(moves, rewards, ((time == 0) & (last == 0)) / 2)
    words = np.where(time == 0, "none", np.array(["zero", "one"])[last])
    world = World(mdp, 1.0, lambda s: {"obs_previous": words[s]})
    problem = world.problem(TableBehavior(np.eye(2)[sign], 0.2), episodes, "propensity", seed)
    return replace(problem, probe=1)


def mixed_lengths(seed: int) -> Problem:
    """Most episodes are over at once, and a few are long. The logger intends a cost that it alone
    sees, drawn anew at each step, and action 1 adds 0.2 to it."""
    is_loyal, cost = np.indices((2, 2)).reshape(2, -1)
    moves = np.where(is_loyal, 0.96, 0.2)[:, None] * (is_loyal[:, None] == is_loyal) / 2
    rewards = -(cost[:, None] + 0.2 * np.arange(2))
    mdp = Mdp.from_moves(np.stack([moves, moves], 1), rewards, np.where(is_loyal, 0.1, 0.4))
    world = World(mdp, 1.0, lambda s: {"obs_kind": np.array(["casual", "loyal"])[is_loyal[s]]})
    problem = world.problem(TableBehavior(np.eye(2)[cost], 0.3), 2000, "intended", seed)
    return replace(problem, probe=1)


def first_visit(seed: int, steps: int = 4, episodes: int = 3000) -> Problem:
    """Only the first row shows which action will pay on the last, and the logger remembers it."""
    page, cue = np.indices((steps, 2)).reshape(2, -1)
    moves = np.eye(2 * steps, k=2)
    rewards = (page == steps - 1)[:, None] * np.eye(2)[cue]
    mdp = Mdp.from_moves(np.stack([moves, moves], 1), rewards, (page == 0) / 2)
    words = np.array([f"page-{p}" if p else f"landing-{c}" for p, c in zip(page, cue, strict=True)])
    world = World(mdp, 1.0, lambda s: {"obs_page": words[s]}, reward_noise=0.3)
    problem = world.problem(TableBehavior(np.eye(2)[cue], 0.4), episodes, "intended", seed)
    return replace(problem, imitable_value=None)


def customers(seed: int, features: int = 24, states: int = 12, actions: int = 4) -> Problem:
    """A few states, which six noisy measurements reveal among irrelevant ones."""
    rng = np.random.default_rng([seed, 4])
    moves = 0.88 * rng.dirichlet(np.full(states, 0.25), (states, actions))
    rewards = rng.normal(size=(states, 1)) + 0.4 * rng.normal(size=(states, actions))
    centres = 3 * rng.normal(size=(features, states)) * (rng.permutation(features) < 6)[:, None]
    mdp = replace(Mdp.from_moves(moves, rewards, np.full(states, 1 / states)), horizon=60)

    def show(states: States) -> Columns:
        return {f"obs_x{index}": centre[states] for index, centre in enumerate(centres)}

    world = World(mdp, 1.0, show, blur=1.0, reward_noise=1.0)
    return world.problem(partly_right(mdp, 1.0, 0.4, 0.3, seed), 3000, "intended", seed)
