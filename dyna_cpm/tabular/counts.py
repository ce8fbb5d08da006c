"""The model that an agent fits by counting, and the bonuses that can be read from it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dyna_cpm.core.settings import Bonus
from dyna_cpm.tabular.lifetime import Transition

ENDING, UNUSED = -1, -2
UNTRIED_BONUS = 10.0
"""Until a large reward is seen, the unit may be one step's cost, and the way there is long."""


class Counts(NamedTuple):
    """Each pair has room for K outcomes, filled as they are seen."""

    outcomes: Int[Array, "S A K"]
    counts: Float[Array, "S A K"]
    reward: Float[Array, "S A"]
    """The mean."""
    deviation: Float[Array, "S A"]
    """The sum of the rewards' squared deviations."""
    last_taken: Float[Array, "S A"]
    clock: Float[Array, ""]
    largest_reward: Float[Array, ""]
    """In magnitude."""

    @classmethod
    def empty(cls, states: int, actions: int, outcomes: int) -> "Counts":
        room, pairs = (states, actions, outcomes), jnp.zeros((states, actions))
        unused, zero = jnp.full(room, UNUSED, jnp.int32), jnp.zeros(())
        return cls(unused, jnp.zeros(room), pairs, pairs, pairs - 1e9, zero, zero)

    def after(self, step: Transition, weight: Float[Array, ""] | float = 1.0) -> "Counts":
        """A `weight` of 0 leaves the step out."""
        pair, outcome = (
            (step.state, step.action),
            jnp.where(step.terminated, ENDING, step.next_state),
        )
        known = self.outcomes[pair]
        slot = *pair, jnp.argmax((known == outcome) | (known == UNUSED))
        error = weight * (step.reward - self.reward[pair])
        mean = self.reward[pair] + error / (self.counts[pair].sum() + 1)
        return Counts(
            self.outcomes.at[slot].set(jnp.where(weight > 0, outcome, self.outcomes[slot])),
            self.counts.at[slot].add(weight),
            self.reward.at[pair].set(mean),
            self.deviation.at[pair].add(error * (step.reward - mean)),
            self.last_taken.at[pair].set(jnp.where(weight > 0, self.clock, self.last_taken[pair])),
            self.clock + weight,
            jnp.maximum(self.largest_reward, weight * jnp.abs(step.reward)),
        )

    @property
    def visits(self) -> Float[Array, "S A"]:
        return self.counts.sum(-1)

    @property
    def chances(self) -> Float[Array, "S A K"]:
        return self.counts / jnp.maximum(self.visits, 1)[..., None]

    @property
    def unit(self) -> Float[Array, ""]:
        return jnp.where(self.largest_reward > 0, self.largest_reward, 1.0)

    def arrivals(self, values: Float[Array, "S"]) -> Float[Array, "S A K"]:
        """The value of each outcome."""
        return jnp.where(self.outcomes >= 0, values[jnp.maximum(self.outcomes, 0)], 0.0)

    def expected(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """In the mean MDP, in which an untried action stays where it is."""
        later = jnp.sum(self.chances * self.arrivals(values), axis=-1)
        return jnp.where(self.visits > 0, later, values[:, None])


def _posterior_spread(model: Counts) -> Float[Array, "S A"]:
    """The root of the summed posterior variances, under a prior worth one unknown outcome."""
    weight = model.visits + 1
    of_moves = (1 - jnp.sum((model.counts / weight[..., None]) ** 2, axis=-1)) / (weight + 1)
    return jnp.sqrt(of_moves) + jnp.sqrt(model.deviation / model.unit**2 + 1) / weight


def _if_tried(model: Counts, bonus: Float[Array, "S A"]) -> Float[Array, "S A"]:
    return jnp.where(model.visits > 0, bonus, UNTRIED_BONUS)


BONUSES: dict[Bonus, Callable[[Counts], Float[Array, "S A"]]] = {
    "recency": lambda model: 1 - 1 / jnp.maximum(model.clock - model.last_taken, 1),
    "inverse-count": lambda model: _if_tried(model, 1 / (model.visits + 1)),
    "inverse-root": lambda model: _if_tried(model, (model.visits + 1) ** -0.5),
    "variance": lambda model: _if_tried(model, _posterior_spread(model)),
}
