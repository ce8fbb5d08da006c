"""A log as the loop's source of experience."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.experience.sources import Metrics
from dyna_cpm.interfaces import Step
from dyna_cpm.networks.agent import Agent
from dyna_cpm.settings import ReplaySettings
from dyna_cpm.spec import EnvSpec


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Logged:
    """The rows, one fold of episodes after another. The agent at index k never sees fold k."""

    steps: Step
    cell: Int[Array, "N"]
    available: Bool[Array, "N A"]
    supported: Bool[Array, "M A"]
    bounds: Int[Array, "K+1"]
    """Where each fold begins, and where the rows end. The arrays may be padded beyond that."""
    spec: EnvSpec = field(metadata={"static": True})
    replay: ReplaySettings = field(metadata={"static": True})

    def init(self, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> Int[Array, ""]:
        return index

    def draw(
        self,
        state: Int[Array, ""],
        agent: Agent,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Int[Array, ""], Step, Metrics]:
        # The other folds form a ring that starts where this one ends.
        total, after = self.bounds[-1], self.bounds[state + 1]
        size = total - (after - self.bounds[state])
        start = jax.random.randint(key, (self.replay.windows, 1), 0, size)
        row = (after + (start + jnp.arange(self.replay.window_length + 1)) % size) % total
        available = self.available[row]
        support = self.supported[self.cell[row]] & available
        windows = jax.tree.map(lambda x: x[row], self.steps)
        # With nothing supported the guard will follow the logger, whose choice stands in for it.
        taken = jax.nn.one_hot(windows.decision.action, self.spec.num_actions, dtype=bool)
        fallback = jnp.where(windows.acted[..., None], taken, available)
        support = jnp.where(support.any(-1, keepdims=True), support, fallback)
        return state, windows._replace(support=support), {}
