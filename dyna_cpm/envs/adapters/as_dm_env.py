"""A built-in environment behind dm_env's interface."""

from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from dyna_cpm.core.errors import UserError
from dyna_cpm.envs.adapters.jax_pool import as_host_env
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.pools import PoolSettings


class BuiltInEnvironment(dm_env.Environment):
    """A LAST step has discount 0 at an ending, and 1 at the time limit."""

    def __init__(self, entry: EnvEntry, seed: int):
        self.built_in, self.time_limit = entry, entry.spec.time_limit
        self._pool = as_host_env(entry.build()).open(PoolSettings(1, (seed,), restarts=False))
        self._example = self._pool.reset()[0]
        self._length: int | None = None

    def reset(self) -> dm_env.TimeStep:
        self._length = 0
        return dm_env.restart(self._pool.reset()[0].copy())

    def step(self, action: Any) -> dm_env.TimeStep:
        if self._length is None:
            return self.reset()
        if np.shape(action) or action not in range(self.built_in.spec.num_actions):
            last = self.built_in.spec.num_actions - 1
            raise UserError(f"The action is {action!r}; it must be from 0 to {last}.")
        moves = self._pool.step(np.array([action]))
        reward, observation = float(moves.reward[0]), moves.last[0].copy()
        self._length += 1
        if not moves.terminated[0] and self._length < self.time_limit:
            return dm_env.transition(reward, observation)
        self._length = None
        return (dm_env.termination if moves.terminated[0] else dm_env.truncation)(
            reward, observation
        )

    def observation_spec(self) -> Any:
        if (states := self.built_in.spec.num_states) is not None:
            return specs.DiscreteArray(states, name="state")
        shape, dtype = self._example.shape, self._example.dtype
        return specs.BoundedArray(shape, dtype, 0, 255 if dtype == np.uint8 else 1, name="frame")

    def action_spec(self) -> Any:
        return specs.DiscreteArray(self.built_in.spec.num_actions, name="action")
