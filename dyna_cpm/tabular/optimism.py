"""Agents that plan in a counted model. They differ only in the *outlook* that a backup takes."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.settings import Bonus
from dyna_cpm.tabular.counts import BONUSES, Counts
from dyna_cpm.tabular.lifetime import Transition, explore
from dyna_cpm.tabular.temporal import Number

MAX_DISCOUNT = 0.99
"""For planning: at 1, the value of an untried action would grow without end."""
Values = Float[Array, "S"]
ActionValues = Float[Array, "S A"]


class Outlook(Protocol):
    def after(self, model: Counts, step: Transition) -> "Outlook": ...

    def back_up(self, model: Counts, values: Values, discount: Number) -> ActionValues: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class InternalReward:
    """The mean MDP, with a weighted sum of the task's reward and a bonus."""

    bonus: Bonus = field(metadata={"static": True})
    weight: Number
    """In units of the largest reward seen."""
    task_weight: Number = 1.0

    def after(self, model: Counts, step: Transition) -> "InternalReward":
        return self

    def back_up(self, model: Counts, values: Values, discount: Number) -> ActionValues:
        bonus = self.weight * model.unit * BONUSES[self.bonus](model)
        return self.task_weight * model.reward + bonus + discount * model.expected(values)


class RMax(NamedTuple):
    """Brafman and Tennenholtz (2002): a pair is as good as can be until it is known."""

    known_after: Number = 5.0

    def after(self, model: Counts, step: Transition) -> "RMax":
        return self

    def back_up(self, model: Counts, values: Values, discount: Number) -> ActionValues:
        plain = model.reward + discount * model.expected(values)
        return jnp.where(model.visits >= self.known_after, plain, model.unit / (1 - discount))


class Mbie(NamedTuple):
    """Strehl and Littman (2005): the best model within a confidence interval of the counts."""

    reward_width: Number = 0.3
    moves_width: Number = 0.1

    def after(self, model: Counts, step: Transition) -> "Mbie":
        return self

    def back_up(self, model: Counts, values: Values, discount: Number) -> ActionValues:
        root = jnp.sqrt(jnp.maximum(model.visits, 1))
        moved, arrivals = jnp.minimum(self.moves_width / root, 1.0), model.arrivals(values)
        # That much chance goes from the worst outcomes to the best state.
        order = jnp.argsort(arrivals, axis=-1)
        chances, arrivals = (jnp.take_along_axis(x, order, -1) for x in (model.chances, arrivals))
        kept = jnp.clip(chances.cumsum(-1) - moved[..., None], 0.0, chances)
        later = jnp.sum(kept * arrivals, axis=-1) + moved * jnp.maximum(values.max(), 0)
        hoped = model.reward + self.reward_width * model.unit / root + discount * later
        return jnp.where(model.visits > 0, hoped, model.unit / (1 - discount))


class Boss(NamedTuple):
    """Asmuth et al. (2009): the best of M models from the posterior, pair by pair.

    The prior is worth one step, to a random state for a random reward. In place of drawing all
    models anew now and then, each keeps its random numbers and follows the counts.
    """

    chances: Float[Array, "M S A K+1"]
    noise: Float[Array, "M S A K+1"]
    strays: Int[Array, "M S A"]
    luck: Float[Array, "M S A"]

    @classmethod
    def of(cls, model: Counts, samples: int, key: PRNGKeyArray) -> "Boss":
        """For an empty model."""
        keys, shape = jax.random.split(key, 3), (samples, *model.reward.shape)
        noise = jax.random.normal(keys[0], (*shape, model.counts.shape[-1] + 1))
        return cls(
            jnp.zeros_like(noise).at[..., -1].set(1.0),
            noise,
            jax.random.randint(keys[1], shape, 0, shape[1]),
            jax.random.uniform(keys[2], shape, minval=-1.0),
        )

    def after(self, model: Counts, step: Transition) -> "Boss":
        weights = jnp.append(model.counts[step.state, step.action], 1.0)
        # A Dirichlet from gamma draws, each Wilson and Hilferty's cube of a normal one.
        ninth, pair = 1 / (9 * jnp.maximum(weights, 1)), (slice(None), step.state, step.action)
        draws = weights * jnp.maximum(1 - ninth + jnp.sqrt(ninth) * self.noise[pair], 1e-3) ** 3
        return self._replace(
            chances=self.chances.at[pair].set(draws / draws.sum(-1, keepdims=True))
        )

    def back_up(self, model: Counts, values: Values, discount: Number) -> ActionValues:
        seen = model.reward[..., None] + discount * model.arrivals(values)
        unseen = model.unit * self.luck + discount * values[self.strays]
        drawn = jnp.sum(self.chances[..., :-1] * seen, axis=-1) + self.chances[..., -1] * unseen
        return drawn.max(0)


class Planning(NamedTuple):
    """Acts greedily, after `sweeps` of value iteration at each step."""

    outlook: Outlook
    model: Counts
    values: ActionValues
    discount: Number
    sweeps: Int[Array, ""] | int = 4
    remembers: Number = 1.0
    """With 0 each plan starts from nothing, and so looks only `sweeps` steps ahead."""

    @classmethod
    def of(cls, outlook: Outlook, model: Counts, discount: float) -> "Planning":
        return cls(outlook, model, jnp.zeros_like(model.reward), min(discount, MAX_DISCOUNT))

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple["Planning", Array]:
        return self, explore(self.values[state], 0.0, draw)

    def learn(self, step: Transition, key: PRNGKeyArray) -> "Planning":
        model = self.model.after(step)
        return self._replace(model=model, outlook=self.outlook.after(model, step)).planned()

    def planned(self) -> "Planning":
        def sweep(_: Array, values: ActionValues) -> ActionValues:
            return self.outlook.back_up(self.model, values.max(-1), self.discount)

        start = self.remembers * self.values
        return self._replace(values=jax.lax.fori_loop(0, self.sweeps, sweep, start))
