"""The LSTM actor-critic: percepts to agent states s, and s to pi(a|s) and V(s)."""

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.interfaces import Memory, Percept
from dyna_cpm.networks.encoders import Encoder
from dyna_cpm.networks.layers import VALUE_HEAD, activate, head, linear
from dyna_cpm.networks.lstm import unroll_lstm
from dyna_cpm.settings import NetworkSettings
from dyna_cpm.spec import EnvSpec


def blank_memory(settings: NetworkSettings) -> Memory:
    if not settings.memory:
        return ()
    return hk.LSTMState(jnp.zeros(settings.width), jnp.zeros(settings.width))


class ActorCritic(hk.Module):
    def __init__(self, spec: EnvSpec, settings: NetworkSettings):
        super().__init__(name="actor_critic")
        self._spec, self._settings = spec, settings

    def unroll(self, memory: Memory, percepts: Percept) -> tuple[Float[Array, "T S"], Memory]:
        """Agent states along prepared percepts. Features go around the LSTM and through it."""
        encoder = Encoder(self._spec, self._settings)
        features = hk.vmap(encoder, split_rng=False)(percepts.observation)
        if not self._settings.memory:
            return features, memory
        previous_action = jax.nn.one_hot(percepts.previous_action, self._spec.num_actions)
        inputs = jnp.concatenate([features, previous_action * ~percepts.first[:, None]], axis=-1)
        recalled, memory = unroll_lstm(memory, inputs, percepts.first)
        return features + recalled, memory

    def policy(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch A"]:
        hidden = activate(linear(s, self._settings.width, "hidden"))
        return head(hidden, self._spec.num_actions, "logits")

    def value(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch"]:
        return head(s, 1, VALUE_HEAD)[..., 0]
