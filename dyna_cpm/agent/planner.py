"""A search that has been checked against the model that it is to run in."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.agent.networks.agent import Agent, Architecture
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.runtime import free_memory
from dyna_cpm.core.settings import Experiment, Planner
from dyna_cpm.core.types import Memory, Percept, PolicyOutput
from dyna_cpm.search.expectimax import expectimax
from dyna_cpm.search.mcts import mcts

EXPECTIMAX_DEPTH, SIMULATIONS = 3, 50
DOUBT = 0.05
"""MCTS lets the prior decide among values closer than DOUBT / epsilon of their standard deviation.

A model knows an action that the policy avoids only from exploration, and its errors are large
where there was little.
"""
MAX_STEPS = 32
"""Of expectimax, whose program grows with each. Only a tree that never branches gets this far."""


@dataclass(frozen=True)
class Search:
    planner: Planner
    steps: int
    """Actions along a path. The paper's depth counts the chance nodes between them too."""
    simulations: int
    discount: float
    epsilon: float

    @classmethod
    def of(
        cls, architecture: Architecture, asked: Experiment, epsilon: float, at_once: int = 1
    ) -> "Search":
        """`asked` trains the model, exploring with `epsilon`, and holds the planner's settings."""
        assert asked.planner is not None
        trained = asked.simulation.model_depth
        if architecture.backdoor.vector_size:
            raise UserError(
                f"--planner branches on every z, and the backdoor '{asked.backdoor}' is not "
                "finite. Train with intended-action or a clustered one."
            )
        if not trained:
            raise UserError("--planner needs a model, and simulation.depth is 0. Train with one.")
        if not epsilon:
            raise UserError(
                "--planner tries every action, and at epsilon 0 the model learns only of those "
                "that the behavior takes. Train with exploration."
            )
        if asked.simulations is not None and asked.planner != "mcts":
            raise UserError("--simulations goes with --planner mcts. Leave it out.")
        own = 2 * trained - 1
        depth = asked.depth or (own if asked.planner == "mcts" else min(own, EXPECTIMAX_DEPTH))
        if trained == 1 and depth > 2:
            raise UserError(
                f"--depth is {depth}, but this model learns only one step. Use --depth 1, or "
                "train with a larger simulation.depth."
            )
        simulations = asked.simulations or SIMULATIONS
        search = cls(asked.planner, (depth + 1) // 2, simulations, asked.discount, epsilon)
        search.check_fits(architecture, at_once)
        return search

    def check_fits(self, architecture: Architecture, at_once: int) -> None:
        is_endless = self.planner == "expectimax" and self.steps > MAX_STEPS
        needed, free = at_once * self.memory(architecture), free_memory()
        if is_endless or needed > free:
            flag = "--simulations" if self.planner == "mcts" else "--depth"
            raise UserError(
                f"This search is too large for memory: {at_once:,} at once need at least "
                f"{needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free. Lower {flag}."
            )

    def describe(self, trained_steps: int) -> str:
        effort = f", with {self.simulations:,} simulations" * (self.planner == "mcts")
        beyond = f" The model was trained for only {trained_steps}." * (self.steps > trained_steps)
        return f"Acting by {self.planner}{effort}. Actions along a path: {self.steps}.{beyond}"

    def nodes(self, architecture: Architecture) -> float:
        """The network's evaluations in one search; for expectimax, those of the widest level."""
        actions = architecture.spec.num_actions
        if self.planner == "mcts":
            return max(self.simulations, actions)
        branches = float(actions * architecture.backdoor.indices)
        return actions * branches ** (min(self.steps, MAX_STEPS) - 1)

    def memory(self, architecture: Architecture) -> float:
        """Bytes for one search, with room for the copies that a compiled program makes."""
        indices, width = architecture.backdoor.indices, architecture.settings.model_width
        edges = indices * architecture.spec.num_actions if self.planner == "mcts" else 0
        return 4 * 4 * self.nodes(architecture) * (width + 2 * indices + 4 * edges)

    def run(
        self, agent: Agent, s: Float[Array, "S"], logits: Float[Array, "A"]
    ) -> tuple[Float[Array, "A"], Float[Array, ""]]:
        """The chosen action, one-hot, and the value that the search promises for it."""
        if self.planner == "expectimax":
            found = expectimax(agent, s, logits, self.discount, self.steps)
        else:
            resolution = DOUBT / self.epsilon * agent.weights.units.value
            found = mcts(agent, s, logits, self.discount, self.steps, self.simulations, resolution)
        action = jnp.argmax(found.preference)
        return jax.nn.one_hot(action, len(logits)), found.values[action]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Searching:
    """The policy that intends what a search in the agent's model finds."""

    policy: AgentPolicy
    search: Search = field(metadata={"static": True})

    def init(self) -> Memory:
        return self.policy.init()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        with jax.enable_x64(False):
            s, logits, memory = self.policy.perceive(memory, percept)
            return PolicyOutput(*self.search.run(self.policy.agent, s, logits)), memory
