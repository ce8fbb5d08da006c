"""The actor-critic as a policy."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from dyna_cpm.agent.networks.agent import Agent, Architecture, Weights
from dyna_cpm.core.types import Memory, Percept, PolicyOutput


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AgentPolicy:
    """pi(a|s) and V(s). The weights may lead with an axis of agents, to map over or select from."""

    architecture: Architecture = field(metadata={"static": True})
    weights: Weights

    @property
    def agent(self) -> Agent:
        return Agent(self.architecture, self.weights)

    def init(self) -> Memory:
        return self.architecture.blank_memory()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        with jax.enable_x64(False):
            s, logits, memory = self.perceive(memory, percept)
            return PolicyOutput(self.agent.intent(logits), self.agent.value(s)), memory

    def greedy_if(self, is_greedy: Bool[np.ndarray, "..."] | bool) -> "AgentPolicy":
        """For all the agents, or for each. Their values stay as they are."""
        flags = np.full(self.weights.is_greedy.shape, is_greedy)
        return replace(self, weights=self.weights._replace(is_greedy=jax.device_put(flags)))

    def at_random(self) -> "AgentPolicy":
        """Uniform over the allowed actions. It has the same form, and so compiles nothing new."""
        params = jax.device_get(self.weights.params)
        roles = {module: self.architecture.roles[module] for module in params}
        params = jax.tree.map(lambda x, role: x * (role.purpose != "policy"), params, roles)
        weights = jax.device_put(self.weights._replace(params=params))
        return replace(self, weights=weights).greedy_if(False)

    def perceive(
        self, memory: Memory, percept: Percept
    ) -> tuple[Float[Array, "S"], Float[Array, "A"], Memory]:
        s, memory = self.agent.perceive(memory, percept)
        return s, self.agent.policy(s, self.architecture.spec.allowed(percept.observation)), memory


def inherit(fresh: Weights, earlier: Weights) -> Weights:
    """The earlier agent's arrays, wherever they have the same name and shape."""
    known = dict(jax.tree.leaves_with_path(earlier))

    def either(path: tuple, new: Array) -> Array:
        return known[path] if path in known and known[path].shape == new.shape else new

    return jax.tree.map_with_path(either, fresh)
