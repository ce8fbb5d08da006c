"""The environments of gymnax, Craftax, pgx and Jumanji, in the form that compiles into the loop."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from dm_env import StepType, specs
from jaxtyping import Array, PRNGKeyArray

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.adapters.spaces import spec_of
from dyna_cpm.envs.adapters.users_jax import UsersJaxEnv

GYMNAX_CLOCK, CRAFTAX_CLOCK = ("max_steps_in_episode", "time"), ("max_timesteps", "timestep")
"""The time limit among the parameters, and the time in a state."""


def from_gymnax(env: Any, params: Any) -> UsersJaxEnv:
    """Steps through `step`, which wrappers override, and undoes its reset where that matters."""
    limit_name, time_name = CRAFTAX_CLOCK if hasattr(params, CRAFTAX_CLOCK[0]) else GYMNAX_CLOCK
    limit = int(getattr(params, limit_name))

    def reset(key: PRNGKeyArray) -> tuple[Any, Any]:
        return env.reset(key, params)[::-1]

    def time_of(state: Any) -> Array:
        return getattr(state, time_name) if hasattr(state, time_name) else time_of(state.env_state)

    def step(state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        if len(jax.eval_shape(lambda: env.step(key, state, action, params))) == 6:
            _, state, reward, terminated, truncated, info = env.step(key, state, action, params)
            return state, Outcome(info["final_observation"], reward, terminated, truncated)
        # With five values a truncation looks like an ending, so the environment must not make it.
        later = params.replace(**{limit_name: limit + 1})
        observation, state, reward, terminated, _ = env.step(key, state, action, later)
        return state, Outcome(observation, reward, terminated, time_of(state) >= limit)

    # Several of gymnax's environments state another shape than they give.
    seen, stated = jax.eval_shape(reset, jax.random.key(0))[1], env.observation_space(params)
    observations = stated if hasattr(stated, "n") and jnp.shape(seen) == () else seen
    return UsersJaxEnv.checked(spec_of(observations, env.action_space(params), limit), reset, step)


def from_pgx(env: Any) -> UsersJaxEnv:
    """The parts are named as in pgx's state, so that a saved policy can be given that."""
    if env.num_players != 1:
        raise UserError(f"it has {env.num_players} players, and dyna-cpm plays games for one.")
    # MinAtar allows every action at every step.
    names = ["observation"] + ["legal_action_mask"] * (not env.id.startswith("minatar"))

    def seen(state: Any) -> dict[str, Array]:
        return {name: getattr(state, name) for name in names}

    def reset(key: PRNGKeyArray) -> tuple[Any, Any]:
        return (state := env.init(key)), seen(state)

    def step(state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        state = env.step(state, action, key)
        return state, Outcome(seen(state), state.rewards, state.terminated, state.truncated)

    observations = jax.eval_shape(reset, jax.random.key(0))[1]
    spec = spec_of(observations, specs.DiscreteArray(env.num_actions), None)
    return UsersJaxEnv.checked(spec, reset, step)


def from_jumanji(env: Any) -> UsersJaxEnv:
    """Its specs call some counters and positions categories, and pass their bounds. All are taken
    for numbers. Its time limits come with discount 0, and so are endings."""

    def reset(key: PRNGKeyArray) -> tuple[Any, Any]:
        # Its states hold keys as plain arrays.
        state, timestep = env.reset(jax.random.key_data(key))
        if jnp.size(timestep.reward) != 1:
            raise UserError(
                "it has a reward for each of several agents. Join them with Jumanji's "
                "MultiToSingleWrapper."
            )
        return state, timestep.observation

    def step(state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        state, timestep = env.step(state, action)
        last = timestep.step_type == StepType.LAST
        terminated = last & (timestep.discount == 0)
        return state, Outcome(timestep.observation, timestep.reward, terminated, last)

    observations = _by_name(jax.eval_shape(reset, jax.random.key(0))[1])
    spec = spec_of(observations, env.action_spec, getattr(env, "time_limit", None))
    return UsersJaxEnv.checked(replace(spec, has_traps=True), reset, step)


def _by_name(x: Any) -> Any:
    """Named tuples and dataclasses, as dictionaries."""
    names = [field.name for field in fields(x)] if is_dataclass(x) else getattr(x, "_fields", None)
    return x if names is None else {name: _by_name(getattr(x, name)) for name in names}
