"""Who chooses the actions that the agent learns from. Each behavior is a pytree."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.agent.planner import Search
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.settings import ActingSettings
from dyna_cpm.core.types import Memory, Percept
from dyna_cpm.envs.mdp import TableBehavior


class Own(NamedTuple):
    """The learning agent, its state, and the logits of its policy there."""

    agent: Agent
    s: Float[Array, "S"]
    logits: Float[Array, "A"]


class Behavior(Protocol):
    def blank_memory(self) -> Memory: ...

    def intend(
        self, memory: Memory, percept: Percept, own: Own | None
    ) -> tuple[Float[Array, "A"], Memory]:
        """m(z|s), and the new memory."""
        ...

    def exploration(self, progress: Float[Array, ""]) -> Float[Array, ""]:
        """Epsilon, when the share `progress` of the run is done."""
        ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OwnPolicy:
    """The learning agent itself, or its search, exploring less as the run goes on."""

    settings: ActingSettings = field(metadata={"static": True})
    search: Search | None = field(default=None, metadata={"static": True})

    def blank_memory(self) -> Memory:
        return ()

    def intend(
        self, memory: Memory, percept: Percept, own: Own | None
    ) -> tuple[Float[Array, "A"], Memory]:
        assert own is not None
        return self.search.run(*own)[0] if self.search else jax.nn.softmax(own.logits), memory

    def exploration(self, progress: Float[Array, ""]) -> Float[Array, ""]:
        start, end = self.settings.epsilon_start, self.settings.epsilon_end
        return start + (end - start) * jnp.minimum(progress / self.settings.epsilon_decay, 1.0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FixedIntent:
    """A table of intents by state, or one intent whatever is seen."""

    intent: Float[Array, "*states A"]
    epsilon: Float[Array, ""]

    @classmethod
    def from_table(cls, table: TableBehavior) -> "FixedIntent":
        return cls(*jax.device_put((table.intent.astype(np.float32), np.float32(table.epsilon))))

    def blank_memory(self) -> Memory:
        return ()

    def intend(
        self, memory: Memory, percept: Percept, own: Own | None
    ) -> tuple[Float[Array, "A"], Memory]:
        return self.intent[percept.observation] if self.intent.ndim == 2 else self.intent, memory

    def exploration(self, progress: Float[Array, ""]) -> Float[Array, ""]:
        return self.epsilon


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OtherAgent:
    """A trained agent, with its own weights and memory."""

    strategy: AgentPolicy
    epsilon: Float[Array, ""]

    def blank_memory(self) -> Memory:
        return self.strategy.architecture.blank_memory()

    def intend(
        self, memory: Memory, percept: Percept, own: Own | None
    ) -> tuple[Float[Array, "A"], Memory]:
        policy, _, memory = self.strategy.decide(memory, percept)
        return policy, memory

    def exploration(self, progress: Float[Array, ""]) -> Float[Array, ""]:
        return self.epsilon
