"""A tabular MDP whose actions are options."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.tabular import TabularEnv

NO_OPTION = -1
State = tuple[Int[Array, ""], Int[Array, ""]]
"""The MDP's state, and the option that is running."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OverOptions:
    """A step is one of the MDP's, and ignores its action while an option is running.

    So evaluation needs no change, and training joins an option's steps into one row.
    """

    env: TabularEnv
    choices: Int[Array, "S J"]
    policy: Int[Array, "S O"]
    stops: Bool[Array, "S O"]
    discount: float = field(metadata={"static": True})
    spec: EnvSpec = field(metadata={"static": True})

    def reset(self, key: PRNGKeyArray) -> tuple[State, Int[Array, ""]]:
        state, _ = self.env.reset(key)
        return (state, jnp.int32(NO_OPTION)), state

    def step(
        self, state: State, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[State, Outcome]:
        place, running = state
        option = jnp.where(running == NO_OPTION, self.choices[place, action], running)
        place, outcome = self.env.step(place, self.policy[place, option], key)
        over = self.stops[place, option] | outcome.terminated
        return (place, jnp.where(over, NO_OPTION, option)), outcome
