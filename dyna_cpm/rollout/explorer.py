"""A behavior that explores a tabular MDP for an internal reward.

The bonus stays in here. Rows hold the task's rewards alone, and so does all that is learned from
them or reported.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from dyna_cpm.core.types import Memory, Percept, PolicyOutput, Step
from dyna_cpm.tabular.counts import Counts
from dyna_cpm.tabular.lifetime import Transition, greedy
from dyna_cpm.tabular.optimism import Planning


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Explorer:
    """All the actors share one counted model, and intend what is best in it."""

    planning: Planning

    def init(self) -> Memory:
        return ()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        return PolicyOutput(greedy(self.planning.values[percept.observation])), memory

    def after(self, steps: Step, last_states: Int[Array, "actors"]) -> "Explorer":
        """Counts a round of steps, [T, actors], and plans again."""
        states = steps.percept.observation
        following = jnp.concatenate([states[1:], last_states[None]])
        rows = Transition(
            states, steps.decision.action, steps.reward, following, steps.terminated, ~steps.valid
        )

        def count(model: Counts, row: Transition) -> tuple[Counts, None]:
            return model.after(row, 1.0 - row.truncated), None

        model, _ = jax.lax.scan(count, self.planning.model, jax.tree.map(jnp.ravel, rows))
        return replace(self, planning=self.planning._replace(model=model).planned())
