"""The LSTM actor-critic on a log's observations, and how it copies another policy."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.networks.actor_critic import ActorCritic, blank_lstm
from dyna_cpm.agent.networks.inputs import Inputs
from dyna_cpm.core import trees
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import NEVER_LOGIT, Memory, Percept

VALUE_WEIGHT = 0.5


class Seen(NamedTuple):
    """All that the policy is told at a step."""

    observation: Float[Array, "... D"]
    available: Bool[Array, "... A"]
    first: Bool[Array, "..."]
    previous_action: Int[Array, "..."]


class Example(NamedTuple):
    seen: Seen
    probabilities: Float[Array, "... A"]
    value: Float[Array, "..."]
    weight: Float[Array, "..."]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RecurrentPolicy:
    """Every array leads with an axis of lanes."""

    spec: EnvSpec = field(metadata={"static": True})
    settings: NetworkSettings = field(metadata={"static": True})
    units: Float[Array, "2"]
    """The mean and the spread of values."""
    greedy: Bool[Array, ""]
    """Whether it takes its likeliest action, or draws one."""
    params: hk.Params | None = None
    prices: Float[Array, "A"] | None = None
    """Taken from its logits."""

    def init(self, key: PRNGKeyArray) -> hk.Params:
        nothing = jnp.zeros(1, jnp.int32)
        observation = jnp.zeros((1, *self.spec.observation_shape))
        seen = Seen(observation, jnp.ones((1, self.spec.num_actions), bool), nothing == 0, nothing)
        return self._transform().init(key, blank_lstm(self.settings), seen)

    def blank_memory(self, lanes: int) -> Memory:
        return trees.zeros(blank_lstm(self.settings), lanes)

    def unroll(
        self, memory: Memory, seen: Seen
    ) -> tuple[Float[Array, "B T A"], Float[Array, "B T"], Memory]:
        """Logits, values and the new memory."""
        apply = self._transform().apply
        return jax.vmap(lambda *lane: apply(self.params, None, *lane))(memory, seen)

    def probabilities(self, logits: Float[Array, "... A"]) -> Float[Array, "... A"]:
        likeliest = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])
        return jnp.where(self.greedy, likeliest, jax.nn.softmax(logits))

    def value_loss(self, value: Array, target: Array) -> Float[Array, "..."]:
        return VALUE_WEIGHT * ((value - target) / self.units[1]) ** 2 / 2

    def _transform(self) -> hk.Transformed:
        def unroll(memory: Memory, seen: Seen) -> tuple[Array, Array, Memory]:
            net = ActorCritic(self.spec, self.settings)
            inputs = Inputs([seen.observation], None)
            s, memory = net.unroll(memory, Percept(inputs, seen.first, seen.previous_action))
            logits = net.policy(s) if self.prices is None else net.policy(s) - self.prices
            logits = jnp.where(seen.available, logits, NEVER_LOGIT)
            return logits, self.units[0] + self.units[1] * net.value(s), memory

        return hk.transform(unroll)


def imitation_loss(
    policy: RecurrentPolicy, params: hk.Params, memory: Memory, windows: Example
) -> tuple[Float[Array, ""], Memory]:
    logits, value, memory = replace(policy, params=params).unroll(memory, windows.seen)
    losses = -jnp.sum(windows.probabilities * jax.nn.log_softmax(logits), axis=-1)
    losses += 0.1 * policy.value_loss(value, windows.value)
    return jnp.mean(windows.weight * losses), memory
