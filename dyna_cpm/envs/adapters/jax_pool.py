"""Any environment as a pool, for players that decide on the host."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from dyna_cpm.core.types import Environment, Outcome
from dyna_cpm.envs.pools import HostEnv, Moves, Pool, PoolSettings


def open_pool(env: Environment | HostEnv, settings: PoolSettings) -> Pool:
    return env.open(settings) if isinstance(env, HostEnv) else JaxPool(env, settings)


class JaxPool(Pool):
    """Plays one episode for each `reset`."""

    def __init__(self, env: Environment, settings: PoolSettings):
        assert not settings.restarts
        super().__init__("", env.spec, settings)
        self._env, self._key = env, jax.random.key(settings.draw_seeds()[0])

    def reset(self) -> Any:
        size = self.settings.size
        self._key, self._states, observations = _reset(self._env, self._key, np.arange(size))
        self._running = np.ones(size, bool)
        return jax.device_get(observations)

    def step(self, actions: Int[np.ndarray, "N"]) -> Moves:
        actions, moved = actions.astype(np.int32), self._running
        self._key, self._states, outcome = _step(self._env, self._key, self._states, actions)
        seen, reward, terminated, truncated = jax.device_get(outcome)
        truncated = np.zeros_like(terminated) if truncated is None else truncated & ~terminated
        self._running = moved & ~terminated & ~truncated
        return Moves(
            seen, seen, np.where(moved, reward, 0), terminated & moved, truncated & moved, moved
        )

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
