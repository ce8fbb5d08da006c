"""A tabular MDP whose actions are options."""

from dataclasses import dataclass, field
from typing import Any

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

    So evaluation needs no change. Training takes `WholeOptions`.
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WholeOptions:
    """A step lasts until its option stops, or for as long as the time limit."""

    env: OverOptions

    @property
    def spec(self) -> EnvSpec:
        return self.env.spec

    def reset(self, key: PRNGKeyArray) -> tuple[State, Int[Array, ""]]:
        return self.env.reset(key)

    def step(
        self, state: State, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[State, Outcome]:
        def is_running(carry: tuple[State, Any]) -> Array:
            (_, option), so_far = carry
            return (option != NO_OPTION) & (so_far.duration < self.spec.time_limit)

        def go_on(carry: tuple[State, Any]) -> tuple[State, Outcome]:
            state, so_far = carry
            state, now = self.env.step(state, action, jax.random.fold_in(key, so_far.duration))
            return state, now._replace(
                reward=so_far.reward + self.env.discount**so_far.duration * now.reward,
                duration=so_far.duration + 1,
                score=so_far.score + now.reward,
            )

        state, first = self.env.step(state, action, jax.random.fold_in(key, 0))
        first = first._replace(duration=jnp.int32(1), score=first.reward)
        return jax.lax.while_loop(is_running, go_on, (state, first))
