"""The LSTM actor-critic: percepts to agent states s, and s to pi(a|s) and V(s)."""

from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from dyna_cpm.agent.networks.encoders import DefaultEncoder, Encoder
from dyna_cpm.agent.networks.history import History, unroll_history
from dyna_cpm.agent.networks.layers import head, layer_norm_relu, linear
from dyna_cpm.agent.networks.lstm import unroll_lstm
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.sizes import shows_motion, shrunk
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Memory, Percept

CLOCK_SCALES = np.array([32, 128, 512, 2048], np.float32)
"""Steps. An LSTM trained on short windows cannot tell how far a long episode has gone."""


class Recall(NamedTuple):
    hidden: Float[Array, "S"]
    cell: Float[Array, "S"]
    age: Int[Array, ""] | None
    """Steps since the episode began, for an agent with a clock."""
    history: History | None = None
    picture: Shaped[Array, "rows columns channels"] | None = None
    """The last large one, as shrunk."""


def blank_lstm(settings: NetworkSettings) -> Memory:
    """With its clock, but with nothing that an environment's spec would shape."""
    if not settings.memory:
        return ()
    age = jnp.zeros((), jnp.int32) if settings.clock else None
    return Recall(jnp.zeros(settings.width, "float32"), jnp.zeros(settings.width, "float32"), age)


def blank_memory(spec: EnvSpec, settings: NetworkSettings) -> Memory:
    if not settings.memory:
        return ()
    blank = blank_lstm(settings)
    if settings.history:
        blank = blank._replace(history=History.blank(spec, settings.history))
    if settings.large_pictures and shows_motion(spec.observation_shape):
        blank = blank._replace(picture=jnp.zeros(shrunk(spec.observation_shape), spec.types[0]))
    return blank


class ActorCritic(hk.Module):
    def __init__(
        self, spec: EnvSpec, settings: NetworkSettings, encoder: type[Encoder] | None = None
    ):
        super().__init__(name="actor_critic")
        self._spec, self._settings, self._encoder = spec, settings, encoder

    def unroll(self, memory: Memory, percepts: Percept) -> tuple[Float[Array, "T S"], Memory]:
        """Agent states along prepared percepts. Features go around the LSTM and through it."""
        encoder = (self._encoder or DefaultEncoder)(self._spec, self._settings)
        features = hk.vmap(encoder.features, split_rng=False)(percepts.observation)
        if not self._settings.memory:
            return features, memory
        if (age := memory.age) is not None:
            row = jnp.arange(len(features))
            ages = row - jax.lax.cummax(jnp.where(percepts.first, row, -age))
            clock = jnp.exp(-ages[:, None] / CLOCK_SCALES)
            features, age = features + head(clock, self._settings.width, "clock"), ages[-1] + 1
        if (history := memory.history) is not None:
            past, history = unroll_history(self._spec, history, percepts)
            mixed = head(past, self._settings.width, "past", "history")
            features += layer_norm_relu(mixed + linear(features, self._settings.width, "now"))
        previous_action = jax.nn.one_hot(percepts.previous_action, self._spec.num_actions)
        inputs = jnp.concatenate([features, previous_action * ~percepts.first[:, None]], axis=-1)
        recalled, state = unroll_lstm(hk.LSTMState(*memory[:2]), inputs, percepts.first)
        return features + recalled, Recall(*state, age, history, memory.picture)

    def policy(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch A"]:
        hidden = layer_norm_relu(linear(s, self._settings.width, "hidden"))
        return head(hidden, self._spec.num_actions, "logits", "policy")

    def value(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch"]:
        return head(s, 1, "value_head", "value")[..., 0]

    def novelty_value(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch"]:
        return head(s, 1, "novelty")[..., 0]
