"""The networks of the history model: the agent's LSTM and model step, and heads for a next row."""

from collections.abc import Sequence
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dyna_cpm.agent.networks.actor_critic import ActorCritic
from dyna_cpm.agent.networks.inputs import Inputs
from dyna_cpm.agent.networks.layers import embed, head, layer_norm_relu, linear
from dyna_cpm.agent.networks.partial_model import PartialModel
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Memory, Percept
from dyna_cpm.ope.neural.columns import Columns, Row

MAX_ONE_HOT = 32
"""A column with more codes is embedded instead."""
COMPONENTS = 32
"""Of the mixture over a next row that has numbers. Within one, the columns are independent."""
CODE_COMPONENTS = 4
LEAST_SPREAD = 0.02
SHIFT_RATE = 0.25
"""Slows what moves every component alike, which would otherwise fit the noise of many numbers."""


class Outlook(NamedTuple):
    """What the model expects of an action."""

    reward: Float[Array, "..."]
    survival: Float[Array, "..."]
    """The chance that the episode goes on."""
    log_outcome: Float[Array, "... 2 R"]
    """By whether it ends, and by the reward's bin."""


class Mixture(NamedTuple):
    """Over the early codes and the moving numbers of a row."""

    log_weights: Float[Array, "... M"]
    logits: Float[Array, "... M codes"]
    mean: Float[Array, "... M C"]
    spread: Float[Array, "... M C"]


class HistoryNetwork(hk.Module):
    def __init__(self, columns: Columns, settings: NetworkSettings):
        super().__init__(name="history")
        self._columns, self._shape, self._settings = columns, columns.shape, settings
        sizes = columns.shape.sizes
        self._small = [j for j, size in enumerate(sizes) if size <= MAX_ONE_HOT]
        self._large = [j for j, size in enumerate(sizes) if size > MAX_ONE_HOT]
        spec = EnvSpec(columns.shape.actions, 1, categories=tuple(sizes[j] for j in self._large))
        self._lstm = ActorCritic(spec, settings)
        backdoor = make_backdoor("none", spec, settings)
        self._model = PartialModel(backdoor, settings.model_width, relative_values=False)

    def unroll(self, memory: Memory, rows: Row) -> tuple[Float[Array, "T S"], Memory]:
        outcome = jnp.where(rows.time > 0, rows.previous_outcome, -1)
        parts = [rows.codes[:, np.array(self._large, int)], self._features(rows, self._small)]
        parts += [jax.nn.one_hot(outcome, self._shape.reward_bins), self._columns.clock(rows)]
        inputs = Inputs([jnp.concatenate(parts, axis=-1)], None)
        return self._lstm.unroll(memory, Percept(inputs, rows.time == 0, rows.previous_action))

    def logger_logits(self, s: Float[Array, "... S"]) -> Float[Array, "... A"]:
        return self._lstm.policy(s)

    def act(self, s: Float[Array, "... S"], action: Int[Array, "..."]) -> Float[Array, "... H"]:
        return self._model.start(s, action)

    def outlook(self, h: Float[Array, "... H"]) -> Outlook:
        rewards = self._columns.bin_rewards
        output = head(h, rewards.size + 1, "outcome")
        log_outcome = jax.nn.log_softmax(output[..., 1:]).reshape(*h.shape[:-1], *rewards.shape)
        chances = jnp.exp(log_outcome)
        reward = jnp.sum(chances * rewards, axis=(-2, -1))
        if not self._shape.bins_are_exact:
            reward += 0.3 * self._columns.reward_unit * output[..., 0]
        return Outlook(reward, chances[..., 0, :].sum(-1), log_outcome)

    def following(
        self, h: Float[Array, "... H"], outcome: Int[Array, "..."]
    ) -> Float[Array, "... H"]:
        """The features from which the next row is generated, given the reward's bin."""
        seen = jax.nn.one_hot(outcome, self._shape.reward_bins)
        return layer_norm_relu(linear(jnp.concatenate([h, seen], axis=-1), h.shape[-1], "hidden"))

    def mixture(self, g: Float[Array, "... H"], previous: Row) -> Mixture:
        shape, moving = self._shape, np.array(self._shape.moving, int)
        codes = sum(shape.sizes[j] for j in shape.early)
        components = COMPONENTS if shape.moving else CODE_COMPONENTS if len(shape.early) > 1 else 1
        size = codes + 2 * len(moving)
        shared, log_weights = jnp.split(head(g, size + components, "row"), [size], axis=-1)
        # Stored flat, and so not decayed as the matrices are.
        initializer = hk.initializers.RandomNormal(0.15)
        own = 3 * hk.get_parameter("components", [components * size], init=initializer)
        shared *= np.where(np.arange(size) < codes, 1.0, SHIFT_RATE)
        each = shared[..., None, :] + own.reshape(components, size)
        logits, shift, scale = jnp.split(each, [codes, codes + len(moving)], axis=-1)
        slope, intercept, spread = self._columns.trend[:, moving]
        slope += spread * hk.get_parameter("slope", [len(moving)], init=jnp.zeros)
        mean = (slope * previous.numbers[..., moving] + intercept)[..., None, :] + spread * shift
        spread *= LEAST_SPREAD + jax.nn.softplus(scale)
        return Mixture(jax.nn.log_softmax(log_weights), logits, mean, spread)

    def late_logits(self, g: Float[Array, "... H"], row: Row) -> Float[Array, "... codes"]:
        """Of the late codes of `row`, given its other columns."""
        shape, width = self._shape, g.shape[-1]
        others = self._features(row, [j for j in self._small if j not in shape.late])
        x = linear(jnp.concatenate([g, others], axis=-1), width, "input")
        for j in (j for j in self._large if j not in shape.late):
            x += embed(row.codes[..., j], shape.sizes[j], width, f"column_{j}")
        x = layer_norm_relu(linear(layer_norm_relu(x), width, "hidden"))
        return head(x, sum(shape.sizes[j] for j in shape.late), "logits")

    @hk.transparent
    def _features(self, row: Row, columns: Sequence[int]) -> Float[Array, "... F"]:
        """These columns of codes one-hot, then the numbers."""
        sizes = [self._shape.sizes[j] for j in columns]
        repeated = row.codes[..., np.repeat(np.array(columns, int), sizes)]
        one_hot = repeated == np.concatenate([[], *map(np.arange, sizes)]).astype(int)
        return jnp.concatenate([one_hot, row.numbers], axis=-1)
