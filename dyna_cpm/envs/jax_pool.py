"""Any environment as a pool, for players that decide on the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from dyna_cpm.envs.pools import HostEnv, Moves, Opening, Pool
from dyna_cpm.interfaces import Environment, Outcome


def open_pool(env: Environment | HostEnv, opening: Opening) -> Pool:
    return env.open(opening) if isinstance(env, HostEnv) else JaxPool(env, opening)


class JaxPool(Pool):
    """Plays one episode for each `reset`."""

    def __init__(self, env: Environment, opening: Opening):
        assert not opening.restarts
        super().__init__("", env.spec, opening)
        self._env, self._key = env, jax.random.key(opening.draw_seeds()[0])

    def reset(self) -> Any:
        size = self.opening.size
        self._key, self._states, observations = _reset(self._env, self._key, np.arange(size))
        self._running = np.ones(size, bool)
        return jax.device_get(observations)

    def step(self, actions: Int[np.ndarray, "N"]) -> Moves:
        actions, moved = actions.astype(np.int32), self._running
        self._key, self._states, outcome = _step(self._env, self._key, self._states, actions)
        seen, reward, ended, cut = jax.device_get(outcome)
        cut = np.zeros_like(ended) if cut is None else cut & ~ended
        self._running = moved & ~ended & ~cut
        return Moves(seen, seen, np.where(moved, reward, 0), ended & moved, cut & moved, moved)

    def close(self) -> None:
        """There is nothing to release."""


@jax.jit
def _reset(env: Environment, key: PRNGKeyArray, copies: Array) -> tuple[PRNGKeyArray, Any, Any]:
    keys = jax.random.split(key, len(copies) + 1)
    return keys[0], *jax.vmap(env.reset)(keys[1:])


@jax.jit
def _step(
    env: Environment, key: PRNGKeyArray, states: Any, actions: Array
) -> tuple[PRNGKeyArray, Any, Outcome]:
    keys = jax.random.split(key, len(actions) + 1)
    return keys[0], *jax.vmap(env.step)(states, jnp.asarray(actions), keys[1:])
