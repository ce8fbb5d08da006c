"""A hidden MDP and what a log shows of it, so that any policy's true value can be computed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from jaxtyping import Float, Int

from dyna_cpm.app.studies.log_trials import Columns, Player, Problem
from dyna_cpm.app.studies.simulated_logs import Kind, as_log, simulated_columns
from dyna_cpm.core.sampling import choose
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.ope.arrays import distinct_rows, ratio
from dyna_cpm.ope.assist import assisting
from dyna_cpm.tabular.solvers import (
    action_values,
    continuation,
    optimal_values,
    policy_values,
    start_value,
)

PLAYED_EPISODES = 4096
NEGLIGIBLE = 1e-3
MAX_STEPS = 2000

States = Int[np.ndarray, "N"]


def state_labels(states: States) -> Columns:
    return {"obs_state": np.char.add("s", states.astype(str))}


@dataclass(frozen=True, eq=False)
class World:
    mdp: Mdp
    discount: float
    show: Callable[[States], Columns] = state_labels
    blur: float = 0.0
    """The spread of the noise that is added to each column of numbers."""
    reward_noise: float = 0.0

    def problem(
        self, behavior: TableBehavior, episodes: int, kind: Kind, seed: int, assist: bool = False
    ) -> Problem:
        """With `assist` the behavior's intent must be one action in each state."""
        rng = np.random.default_rng([seed, 2])
        columns = simulated_columns(self.mdp, behavior, episodes, kind, seed)
        states = np.char.lstrip(columns.pop("obs_state"), "s").astype(int)
        columns["reward"] = columns["reward"] + self.reward_noise * rng.normal(size=len(states))
        log, world = as_log(columns | self._observe(states, rng)), self
        if assist:
            proposals = behavior.intent.argmax(1)
            world = replace(self, show=lambda s: self.show(s) | {"intended_action": proposals[s]})
        return Problem(
            assisting(log) if assist else log,
            self.discount,
            self.mdp.num_actions,
            self._value(behavior.probabilities),
            start_value(self.mdp, self._best.max(1)),
            world.real_value,
            None if assist else self._value(self._blind_copy(behavior.probabilities)),
        )

    def real_value(self, player: Player) -> float:
        """Exact, or else the optimum less the exact regret of each choice in many episodes."""
        mdp, rng = self.mdp, np.random.default_rng(0)
        if not (player.has_memory or self.blur):
            return self._value(player.decide(None, self.show(np.arange(mdp.num_states)), None)[0])
        draws = (np.arange(PLAYED_EPISODES) + 0.5) / PLAYED_EPISODES
        states, alive = np.searchsorted(mdp.start.cumsum(), draws), np.ones(PLAYED_EPISODES)
        memory, actions, regret = None, None, 0.0
        for _ in range(MAX_STEPS):
            policy, memory = player.decide(memory, self._observe(states, rng), actions)
            best = self._best[states]
            regret += np.mean(alive * (best.max(1) - np.sum(policy * best, axis=1)))
            actions = choose(policy, rng.random(len(states)))
            going_on = (mdp.probability * ~mdp.ends)[states, actions]
            alive *= self.discount * going_on.sum(1)
            states = mdp.next_state[states, actions, choose(going_on, rng.random(len(states)))]
            if alive.mean() < NEGLIGIBLE:
                break
        return start_value(mdp, self._best.max(1)) - float(regret)

    @cached_property
    def _best(self) -> Float[np.ndarray, "S A"]:
        endless = replace(self.mdp, horizon=None)
        return action_values(endless, optimal_values(endless, self.discount), self.discount)

    def _value(self, policy: Float[np.ndarray, "S A"]) -> float:
        return start_value(self.mdp, policy_values(self.mdp, policy, self.discount))

    def _observe(self, states: States, rng: np.random.Generator) -> Columns:
        shown = self.show(states)
        noisy = (name for name, values in shown.items() if values.dtype.kind == "f")
        return shown | {k: shown[k] + self.blur * rng.normal(size=len(states)) for k in noisy}

    def _blind_copy(self, policy: Float[np.ndarray, "S A"]) -> Float[np.ndarray, "S A"]:
        """In each state, what `policy` does on average over the states that look alike."""
        states = self.mdp.num_states
        codes = [
            np.unique(x, return_inverse=True)[1] for x in self.show(np.arange(states)).values()
        ]
        kind = distinct_rows(np.column_stack(codes))[1]
        rows = [*map(scipy.sparse.coo_array, policy[:, None])]
        mix = scipy.sparse.block_diag(rows, "csr") @ continuation(self.mdp)
        visits = arriving = self.mdp.start
        for _ in range(MAX_STEPS // 10):
            arriving = self.discount * arriving @ mix
            visits = visits + arriving
        sums = np.stack([np.bincount(kind, visits * column) for column in policy.T], axis=1)
        copy = ratio(sums, sums.sum(1, keepdims=True))[kind]
        return np.where(copy.any(1, keepdims=True), copy, policy)
