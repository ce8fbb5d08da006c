"""A tabular MDP as a JAX environment."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from dyna_cpm.core.sampling import choose
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.mdp import Mdp


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TabularEnv:
    """The tables are arguments of the compiled program, so MDPs of one shape share it."""

    probability: Float[Array, "S A K"]
    next_state: Int[Array, "S A K"]
    reward: Float[Array, "S A K"]
    ends: Bool[Array, "S A K"]
    start: Float[Array, "S"]
    spec: EnvSpec = field(metadata={"static": True})

    @classmethod
    def from_mdp(cls, mdp: Mdp) -> "TabularEnv":
        return cls(
            jax.device_put(mdp.probability.astype(np.float32)),
            jax.device_put(mdp.next_state.astype(np.int32)),
            jax.device_put(mdp.reward.astype(np.float32)),
            jax.device_put(mdp.ends),
            jax.device_put(mdp.start.astype(np.float32)),
            mdp.spec,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Int[Array, ""], Int[Array, ""]]:
        state = choose(self.start, jax.random.uniform(key)).astype(jnp.int32)
        return state, state

    def step(
        self, state: Int[Array, ""], action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Int[Array, ""], Outcome]:
        outcome = state, action, choose(self.probability[state, action], jax.random.uniform(key))
        next_state = self.next_state[outcome]
        return next_state, Outcome(next_state, self.reward[outcome], self.ends[outcome])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PartlySeen:
    """A tabular MDP that shows `shows[s]` in place of s."""

    env: TabularEnv
    shows: Shaped[Array, "S ..."]
    spec: EnvSpec = field(metadata={"static": True})

    def reset(self, key: PRNGKeyArray) -> tuple[Int[Array, ""], Shaped[Array, "..."]]:
        state, _ = self.env.reset(key)
        return state, self.shows[state]

    def step(
        self, state: Int[Array, ""], action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Int[Array, ""], Outcome]:
        state, outcome = self.env.step(state, action, key)
        return state, outcome._replace(observation=self.shows[state])
