"""The causal model of whole histories, with the observation and the intended action as z.

Given every z and action so far, only exploration decides the next action. So what this model
predicts stays true under any policy, even if the logger saw a cause that lasts and is not logged.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import pick
from dyna_cpm.agent.networks.actor_critic import blank_lstm
from dyna_cpm.agent.networks.roles import Roles, noting
from dyna_cpm.core import trees
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.types import NEVER_LOGIT, Memory
from dyna_cpm.ope.neural.columns import Columns, Row
from dyna_cpm.ope.neural.history_network import MAX_ONE_HOT, HistoryNetwork, Outlook

SPARSITY = 0.05
LOGGER_WEIGHT = 0.2
"""Of the loss that fits the logger's choices, which only tell where the log has evidence."""


class Transition(NamedTuple):
    row: Row
    action: Int[Array, "..."]
    reward: Float[Array, "..."]
    outcome: Int[Array, "..."]
    """The reward's bin."""
    terminated: Bool[Array, "..."]
    next_row: Row
    next_acts: Bool[Array, "..."]
    """A cut episode's last row holds no decision, and so none of the late codes."""
    weight: Float[Array, "..."]
    """0 where nothing was done."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HistoryModel:
    """Every array leads with an axis of lanes. s follows a row, and h an action."""

    columns: Columns
    settings: NetworkSettings = field(metadata={"static": True})
    params: hk.Params | None = None

    def init(self, example: Transition, key: PRNGKeyArray, roles: Roles | None = None) -> hk.Params:
        """`example` is one lane. `roles` is filled in."""

        def touch_every_layer(net: HistoryNetwork) -> None:
            with noting({} if roles is None else roles, acts=True):
                s, _ = net.unroll(blank_lstm(self.settings), example.row)
            net.logger_logits(s)
            net.outlook(h := net.act(s, example.action))
            net.mixture(g := net.following(h, example.outcome), example.row)
            if self.columns.shape.late:
                net.late_logits(g, example.next_row)

        return self._transform(touch_every_layer).init(key)

    def blank_memory(self, lanes: int) -> Memory:
        return trees.zeros(blank_lstm(self.settings), lanes)

    def unroll(self, memory: Memory, rows: Row) -> tuple[Float[Array, "B T S"], Memory]:
        return jax.vmap(lambda *lane: self._call(lambda net: net.unroll(*lane)))(memory, rows)

    def perceive(self, memory: Memory, row: Row) -> tuple[Float[Array, "B S"], Memory]:
        s, memory = self.unroll(memory, jax.tree.map(lambda x: x[:, None], row))
        return s[:, 0], memory

    def log_logger(self, s: Float[Array, "... S"], row: Row) -> Float[Array, "... A"]:
        """The logarithm of each action's chance in the log, given the history and z."""
        logits = self._call(lambda net: net.logger_logits(s))
        return jax.nn.log_softmax(jnp.where(self.columns.available(row), logits, NEVER_LOGIT))

    def act(self, s: Float[Array, "... S"], action: Int[Array, "..."]) -> Float[Array, "... H"]:
        return self._call(lambda net: net.act(s, action))

    def outlook(self, h: Float[Array, "... H"]) -> Outlook:
        return self._call(lambda net: net.outlook(h))

    def sample_next(
        self, h: Float[Array, "B H"], row: Row, action: Int[Array, "B"], key: PRNGKeyArray
    ) -> Row:
        """The next row, given that the episode goes on."""
        shape, moving = self.columns.shape, np.array(self.columns.shape.moving, int)
        uniform_key, normal_key = jax.random.split(key)
        draws = jax.random.uniform(uniform_key, (len(h), len(shape.sizes) + 2))
        outcome = choose(jax.nn.softmax(self.outlook(h).log_outcome[:, 0]), draws[:, -1])
        g = self._call(lambda net: net.following(h, outcome))
        log_weights, *components = self._call(lambda net: net.mixture(g, row))
        chosen = choose(jnp.exp(log_weights), draws[:, -2])
        logits, mean, spread = (x[jnp.arange(len(h)), chosen] for x in components)

        def with_codes(row: Row, logits: Array, columns: Sequence[int]) -> Row:
            codes = row.codes
            for alike, entries in _by_size(shape.sizes, columns):
                drawn = choose(jax.nn.softmax(logits[:, entries]), draws[:, alike])
                codes = codes.at[:, alike].set(drawn.astype(codes.dtype))
            return row._replace(codes=codes)

        numbers = row.numbers
        if shape.moving:
            numbers = numbers.at[:, moving].set(
                mean + spread * jax.random.normal(normal_key, mean.shape)
            )
        numbers = jnp.clip(numbers, *self.columns.limits)
        row = Row(row.codes, numbers, outcome.astype(jnp.int32), action, row.time + 1)
        row = with_codes(row, logits, shape.early)
        if shape.late:
            row = with_codes(row, self._call(lambda net: net.late_logits(g, row)), shape.late)
        return row

    def surprise(self, s: Float[Array, "... S"], real: Transition) -> Float[Array, "..."]:
        """The negative log-likelihood of what followed, and the squared error of the reward."""
        shape, h, following = self.columns.shape, self.act(s, real.action), real.next_row
        outlook = self.outlook(h)
        outcomes = outlook.log_outcome.reshape(*real.action.shape, -1)
        loss = -pick(outcomes, real.outcome + shape.reward_bins * real.terminated)
        loss += ((outlook.reward - real.reward) / self.columns.reward_unit) ** 2 / 2
        loss -= LOGGER_WEIGHT * pick(self.log_logger(s, real.row), real.action)

        def log_chance(logits: Array, codes: Array, columns: Sequence[int]) -> Array:
            total = jnp.zeros(logits.shape[:-1])
            for alike, entries in _by_size(shape.sizes, columns):
                total += pick(jax.nn.log_softmax(logits[..., entries]), codes[..., alike]).sum(-1)
            return total

        g = self._call(lambda net: net.following(h, real.outcome))
        log_weights, logits, mean, spread = self._call(lambda net: net.mixture(g, real.row))
        numbers = following.numbers[..., None, np.array(shape.moving, int)]
        each = log_weights + log_chance(logits, following.codes[..., None, :], shape.early)
        each -= jnp.sum(((numbers - mean) / spread) ** 2 / 2 + jnp.log(spread), axis=-1)
        log_row = jax.nn.logsumexp(each, axis=-1)
        if shape.late:
            late = self._call(lambda net: net.late_logits(g, following))
            log_row += real.next_acts * log_chance(late, following.codes, shape.late)
        return loss - jnp.where(real.terminated, 0.0, log_row)

    def _transform(self, function: Callable[[HistoryNetwork], Any]) -> hk.Transformed:
        return hk.transform(lambda: function(HistoryNetwork(self.columns, self.settings)))

    def _call(self, function: Callable[[HistoryNetwork], Any]) -> Any:
        return self._transform(function).apply(self.params, None)


def model_loss(
    model: HistoryModel, params: hk.Params, memory: Memory, windows: Transition
) -> tuple[Float[Array, ""], Memory]:
    model = replace(model, params=params)
    s, memory = model.unroll(memory, windows.row)
    losses = jnp.where(windows.weight > 0, model.surprise(s, windows), 0.0)
    return jnp.mean(windows.weight * losses) + SPARSITY * _lasso(model, windows), memory


def _lasso(model: HistoryModel, windows: Transition) -> Float[Array, ""]:
    """A group lasso on each number that the LSTM reads, so that it can ignore idle ones."""
    assert model.params is not None
    roles: Roles = {}
    jax.eval_shape(
        lambda: model.init(jax.tree.map(lambda x: x[0], windows), jax.random.key(0), roles)
    )
    (layer,) = (
        model.params[x] for x in roles if any(r.purpose == "input" for r in roles[x].values())
    )
    sizes = [size for size in model.columns.shape.sizes if size <= MAX_ONE_HOT]
    numbers = layer["w"][sum(sizes) :][: model.columns.shape.numbers]
    # Layer normalisation makes the weights' scale free, so only their proportions count.
    scale = jnp.sqrt(jnp.sum(layer["w"] ** 2))
    return jnp.sum(jnp.sqrt(jnp.sum(numbers**2, axis=-1) + 1e-8)) / scale


def _by_size(
    sizes: Sequence[int], columns: Sequence[int]
) -> Iterator[tuple[Int[np.ndarray, "K"], Int[np.ndarray, "K size"]]]:
    """The columns of each size, and where their logits are among those of all `columns`."""
    own = np.array([sizes[j] for j in columns], int)
    offsets = np.cumsum(own) - own
    for size in np.unique(own):
        yield np.array(columns)[own == size], offsets[own == size, None] + np.arange(size)
