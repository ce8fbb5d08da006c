"""Temporal differences: TD(0), Q-learning and Dyna-Q."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.sampling import choose
from dyna_cpm.tabular.counts import ENDING, Counts
from dyna_cpm.tabular.lifetime import Transition, explore

Number = Float[Array, ""] | float


class Table(NamedTuple):
    """Estimates whose n-th update takes a step of `rate` / n^`decay`."""

    values: Float[Array, "..."]
    updates: Float[Array, "..."]
    rate: Number
    decay: Number

    @classmethod
    def zeros(cls, shape: tuple[int, ...], rate: Number = 1.0, decay: Number = 0.6) -> "Table":
        return cls(jnp.zeros(shape), jnp.zeros(shape), rate, decay)

    def towards(self, place: tuple | Array, target: Array, applies: Array | bool = True) -> "Table":
        count = self.updates[place] + applies
        step = applies * self.rate / jnp.maximum(count, 1) ** self.decay
        values = self.values.at[place].add(step * (target - self.values[place]))
        return self._replace(values=values, updates=self.updates.at[place].set(count))


class Td(NamedTuple):
    """Evaluates a fixed policy."""

    table: Table
    policy: Float[Array, "S A"]
    discount: Number

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple["Td", Int[Array, ""]]:
        return self, choose(self.policy[state], draw)

    def learn(self, step: Transition, key: PRNGKeyArray) -> "Td":
        target = step.reward + self.discount * ~step.terminated * self.table.values[step.next_state]
        return self._replace(table=self.table.towards(step.state, target))


class QLearning(NamedTuple):
    table: Table
    discount: Number
    epsilon: Number = 0.1
    internal_reward: Float[Array, "S"] | None = None
    """For arriving in each state. It takes the place of the task's reward."""

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple["QLearning", Array]:
        return self, explore(self.table.values[state], self.epsilon, draw)

    def learn(self, step: Transition, key: PRNGKeyArray) -> "QLearning":
        own = self.internal_reward
        reward = step.reward if own is None else own[step.next_state]
        target = (
            reward + self.discount * ~step.terminated * self.table.values[step.next_state].max()
        )
        return self._replace(table=self.table.towards((step.state, step.action), target))


class DynaQ(NamedTuple):
    """After each real step, Q-learning on steps drawn from the model, from pairs tried before."""

    learner: QLearning
    model: Counts
    tried: Int[Array, "S*A"]
    """The pairs, in the order in which they were first tried."""
    pairs: Int[Array, ""]
    planning_steps: int = 10

    @classmethod
    def of(cls, learner: QLearning, model: Counts) -> "DynaQ":
        return cls(
            learner, model, jnp.zeros(model.reward.size, jnp.int32), jnp.zeros((), jnp.int32)
        )

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple["DynaQ", Int[Array, ""]]:
        return self, self.learner.act(state, draw)[1]

    def learn(self, step: Transition, key: PRNGKeyArray) -> "DynaQ":
        model, actions = self.model.after(step), self.model.reward.shape[1]
        tried = self.tried.at[self.pairs].set(step.state * actions + step.action, mode="drop")
        pairs = self.pairs + (model.counts[step.state, step.action].sum() == 1)

        def rehearse(number: Array, learner: QLearning) -> QLearning:
            draws = jax.random.uniform(jax.random.fold_in(key, number), (2,))
            pair = jnp.divmod(tried[(draws[0] * pairs).astype(jnp.int32)], actions)
            outcome = model.outcomes[pair][choose(model.counts[pair], draws[1])]
            imagined = Transition(
                *pair, model.reward[pair], outcome, outcome == ENDING, step.truncated
            )
            return learner.learn(imagined, key)

        learner = jax.lax.fori_loop(0, self.planning_steps, rehearse, self.learner.learn(step, key))
        return self._replace(learner=learner, model=model, tried=tried, pairs=pairs)
