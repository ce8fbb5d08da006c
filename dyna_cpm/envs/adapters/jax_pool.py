"""An environment that compiles, as a pool, for policies that decide on the host."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from dyna_cpm.core import trees
from dyna_cpm.core.protocols import Environment
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.pools import HostEnv, Moves, PoolSettings, RestartedPool


def as_host_env(env: Environment | HostEnv) -> HostEnv:
    if isinstance(env, HostEnv):
        return env
    example = trees.zeros(jax.eval_shape(env.reset, jax.random.key(0))[1])
    return HostEnv(env.spec, partial(JaxPool, env), None, example)


class JaxPool(RestartedPool):
    def __init__(self, env: Environment, settings: PoolSettings):
        super().__init__("", env.spec, settings)
        self._env, self._key = env, jax.random.key(settings.draw_seeds()[0])
        self._now: Any = None

    def close(self) -> None:
        """There is nothing to release."""

    def _advance(self, actions: Int[np.ndarray, "N"], which: np.ndarray) -> Moves:
        self._key, states, outcome = _step(self._env, self._key, self._now[0], np.int32(actions))
        self._now = states, outcome.observation
        seen, reward, terminated, truncated, *_ = jax.device_get(outcome)
        truncated = which & ~terminated & (truncated is not None and truncated)
        return Moves(seen, seen, np.where(which, reward, 0), which & terminated, truncated, which)

    def _restart(self, which: np.ndarray) -> Any:
        self._key, self._now = _reset(
            self._env, self._key, which, None if which.all() else self._now
        )
        return jax.device_get(self._now[1])


@jax.jit
def _reset(env: Environment, key: PRNGKeyArray, which: Array, now: Any) -> tuple[PRNGKeyArray, Any]:
    def one(key: PRNGKeyArray, is_over: Array, now: Any) -> tuple[Any, Any]:
        fresh = env.reset(key)
        return fresh if now is None else jax.tree.map(partial(jnp.where, is_over), fresh, now)

    keys = jax.random.split(key, len(which) + 1)
    return keys[0], jax.vmap(one)(keys[1:], which, now)


@jax.jit
def _step(
    env: Environment, key: PRNGKeyArray, states: Any, actions: Array
) -> tuple[PRNGKeyArray, Any, Outcome]:
    keys = jax.random.split(key, len(actions) + 1)
    return keys[0], *jax.vmap(env.step)(states, actions, keys[1:])
