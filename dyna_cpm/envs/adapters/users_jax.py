"""A user's pure JAX environment, as one that compiles into the loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.adapters.spaces import spec_of
from dyna_cpm.envs.packing import SpecError, check_shape, pack, take_apart

Reset = Callable[[PRNGKeyArray], tuple[Any, Any]]
Step = Callable[[Any, Array, PRNGKeyArray], tuple[Any, Outcome]]


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class UsersJaxEnv:
    """Packs the observations, and keeps the state as plain arrays that a checkpoint can hold."""

    spec: EnvSpec
    users_reset: Reset
    users_step: Step
    state_shapes: Any

    @classmethod
    def checked(cls, spec: EnvSpec, reset: Reset, step: Step) -> "UsersJaxEnv":
        key = jax.random.key(0)
        env = cls(spec, reset, step, None)
        # A Python number in the first state takes its type from the first step.
        shapes = jax.eval_shape(lambda: step(reset(key)[0], env._in_users_terms(0), key)[0])
        env = replace(env, state_shapes=shapes)
        jax.eval_shape(lambda: env.step(env.reset(key)[0], jnp.int32(0), key))
        return env

    def reset(self, key: PRNGKeyArray) -> tuple[list[Array], tuple]:
        state, observation = self.users_reset(key)
        return self._plain(state), self._packed(observation)

    def step(
        self, state: list[Array], action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[list[Array], Outcome]:
        shapes, structure = jax.tree.flatten(self.state_shapes)
        pairs = zip(state, shapes, strict=True)
        leaves = [jax.random.wrap_key_data(x) if _is_key(shape) else x for x, shape in pairs]
        users_state = jax.tree.unflatten(structure, leaves)
        users_state, outcome = self.users_step(users_state, self._in_users_terms(action), key)
        observation, reward, terminated, truncated = outcome[:4]
        return self._plain(users_state), Outcome(
            self._packed(observation),
            _scalar(reward, jnp.float32, "reward"),
            _scalar(terminated, bool, "flag"),
            None if truncated is None else _scalar(truncated, bool, "flag"),
        )

    def _in_users_terms(self, action: Array | int) -> Array:
        if (form := self.spec.action) is None:
            return jnp.asarray(action, jnp.int32)
        return jnp.asarray(np.array(self.spec.actions, form.dtype))[action].reshape(form.shape)

    def _plain(self, state: Any) -> list[Array]:
        leaves, shapes = jax.tree.leaves(state), jax.tree.leaves(self.state_shapes)
        if [jnp.shape(x) for x in leaves] != [shape.shape for shape in shapes]:
            raise SpecError("states whose shapes change from step to step")
        return [
            jax.random.key_data(x) if _is_key(shape) else jnp.asarray(x, shape.dtype)
            for x, shape in zip(leaves, shapes, strict=True)
        ]

    def _packed(self, observation: Any) -> tuple:
        arrays = [jnp.asarray(value) for value in take_apart(self.spec, observation)]
        for part, array in zip(self.spec.parts, arrays, strict=True):
            check_shape(part, array.shape)
        types = [jax.dtypes.canonicalize_dtype(part.dtype) for part in self.spec.parts]
        return pack(self.spec, [x.astype(t) for x, t in zip(arrays, types, strict=True)], xp=jnp)


def from_pure_jax(env: Any) -> UsersJaxEnv:
    def reset(key: PRNGKeyArray) -> tuple[Any, Any]:
        state, seen = env.reset(key)
        return state, seen.observation if isinstance(seen, dm_env.TimeStep) else seen

    def step(state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Outcome]:
        state, *rest = env.step(state, action, key)
        if isinstance(timestep := rest[0], dm_env.TimeStep):
            last = timestep.step_type == dm_env.StepType.LAST
            terminated = last & (timestep.discount == 0)
            return state, Outcome(timestep.observation, timestep.reward, terminated, last)
        if len(rest) not in (3, 4):
            raise SpecError(
                "neither (state, timestep) nor (state, observation, reward, terminated) from step"
            )
        return state, Outcome(*rest)

    limit = getattr(env, "time_limit", None)
    spec = spec_of(_stated(env, "observation"), _stated(env, "action"), limit)
    return UsersJaxEnv.checked(spec, reset, step)


def _stated(env: Any, what: str) -> Any:
    stated = getattr(env, f"{what}_spec", getattr(env, f"{what}_space", None))
    if stated is None:
        raise UserError(f"it has no {what}_spec(). Add one that returns dm_env specs.")
    return stated() if callable(stated) else stated


def _is_key(shape: jax.ShapeDtypeStruct) -> bool:
    return jnp.issubdtype(shape.dtype, jax.dtypes.prng_key)


def _scalar(value: Any, dtype: Any, name: str) -> Array:
    if jnp.size(value) != 1:
        raise SpecError(f"a {name} of shape {jnp.shape(value)}, which is not one number")
    return jnp.asarray(value, dtype).reshape(())
