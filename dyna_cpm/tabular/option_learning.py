"""Learning about options: from whole executions, or from each step that fits them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.envs.over_options import NO_OPTION
from dyna_cpm.tabular.lifetime import Transition, explore
from dyna_cpm.tabular.options import Options
from dyna_cpm.tabular.temporal import Number, Table


class SmdpQLearning(NamedTuple):
    """Runs an option until it stops, then updates that one option where it began."""

    table: Table
    options: Options
    discount: Number
    epsilon: Number = 0.1
    option: Int[Array, ""] | int = NO_OPTION
    began: Int[Array, ""] | int = 0
    reward: Number = 0.0
    weight: Number = 1.0

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple["SmdpQLearning", Array]:
        chosen = explore(_on_offer(self.table, self.options, state), self.epsilon, draw)
        running = self.option, self.began, self.reward, self.weight
        option, began, reward, weight = (
            jnp.where(self.option == NO_OPTION, new, old)
            for new, old in zip((chosen, state, 0.0, 1.0), running, strict=True)
        )
        agent = self._replace(option=option, began=began, reward=reward, weight=weight)
        return agent, jnp.asarray(self.options.policy)[state, option]

    def learn(self, step: Transition, key: PRNGKeyArray) -> "SmdpQLearning":
        reward, weight = self.reward + self.weight * step.reward, self.weight * self.discount
        stopped = step.terminated | self.options.stops[step.next_state, self.option]
        later = ~step.terminated * _on_offer(self.table, self.options, step.next_state).max()
        table = self.table.towards((self.began, self.option), reward + weight * later, stopped)
        option = jnp.where(stopped | step.truncated, NO_OPTION, self.option)
        return self._replace(table=table, option=option, reward=reward, weight=weight)


class IntraOption(NamedTuple):
    """Takes random actions, and from each updates every option that would have taken it.

    It learns their values and their models without ever running one.
    """

    values: Table
    reward: Table
    arrival: Table
    options: Options
    discount: Number

    @classmethod
    def of(cls, options: Options, discount: float) -> "IntraOption":
        shape = options.policy.shape
        tables = Table.zeros(shape), Table.zeros(shape), Table.zeros((*shape, shape[0]))
        return cls(*tables, options, discount)

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple["IntraOption", Array]:
        return self, (draw * (self.options.policy.max() + 1)).astype(jnp.int32)

    def learn(self, step: Transition, key: PRNGKeyArray) -> "IntraOption":
        here, there, carried = step.state, step.next_state, self.discount * ~step.terminated
        fits: Bool[Array, "O"] = jnp.equal(self.options.policy[here], step.action)
        stops, afresh = self.options.stops[there], _on_offer(self.values, self.options, there).max()
        value = step.reward + carried * jnp.where(stops, afresh, self.values.values[there])
        reward = step.reward + carried * ~stops * self.reward.values[there]
        stopping = jax.nn.one_hot(there, len(self.options.stops))
        arrival = carried * jnp.where(stops[:, None], stopping, self.arrival.values[there])
        return self._replace(
            values=self.values.towards(here, value, fits),
            reward=self.reward.towards(here, reward, fits),
            arrival=self.arrival.towards(here, arrival, fits[:, None]),
        )


def _on_offer(table: Table, options: Options, state: Int[Array, ""]) -> Float[Array, "O"]:
    return jnp.where(options.available[state], table.values[state], -jnp.inf)
