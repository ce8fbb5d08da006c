"""How an agent decides: by its policy, or by a search in its model."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.agent.networks.agent import Agent, Architecture, Weights
from dyna_cpm.agent.planner import Search
from dyna_cpm.core.types import Memory, Percept


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AgentPolicy:
    """A pytree. Its weights may lead with a seed axis, to map over or to `select` from."""

    architecture: Architecture = field(metadata={"static": True})
    weights: Weights
    search: Search | None = field(default=None, metadata={"static": True})

    def decide(
        self, memory: Memory, percept: Percept
    ) -> tuple[Float[Array, "A"], Float[Array, ""], Memory]:
        """The chance of each action, the value that it expects, and the new memory."""
        agent = Agent(self.architecture, self.weights)
        s, memory = agent.perceive(memory, percept)
        logits = agent.policy(s, self.architecture.spec.allowed(percept.observation))
        if self.search is None:
            return jax.nn.softmax(logits), agent.value(s), memory
        return *self.search.run(agent, s, logits), memory

    @property
    def seeds(self) -> int:
        return len(self.weights.units.value_mean)

    def select(self, seeds: int | slice) -> "AgentPolicy":
        return replace(self, weights=jax.device_put(jax.device_get(self.weights).select(seeds)))


def batch_of(memory: Memory, size: int) -> Memory:
    """Blank memories on the host."""
    return jax.tree.map(lambda x: np.zeros((size, *x.shape), x.dtype), memory)
