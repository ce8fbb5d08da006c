"""Episodes simulated in the history model, and the policy gradient that learns from them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import entropy, pick
from dyna_cpm.agent.networks.layers import head, layer_norm_relu, linear
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.types import Memory, Metrics
from dyna_cpm.ope.neural.columns import Row
from dyna_cpm.ope.neural.fitting import Descent
from dyna_cpm.ope.neural.history_model import HistoryModel
from dyna_cpm.ope.neural.recurrent_policy import RecurrentPolicy, Seen

WINDOW = 16
EXPLORATION = 0.2
"""The share of simulated actions that are uniform, so that the critic learns of them all."""
TRACE_DECAY = 0.85
ENTROPY_START, ENTROPY_END = 0.5, 0.02
PRICE_RATE, SURCHARGE = 0.03, 10.0
"""In spreads of the return, for each unit of excess over a limit: what an update adds to a price,
and what is charged at once. Without the second, prices and policy chase each other in circles."""


class Lanes(NamedTuple):
    """Simulated episodes under way, each at a row that neither network has read yet."""

    row: Row
    model_memory: Memory
    policy_memory: Memory

    @classmethod
    def begin(cls, model: HistoryModel, policy: RecurrentPolicy, starts: Row) -> "Lanes":
        return cls(starts, *(x.blank_memory(len(starts.time)) for x in (model, policy)))


class Imagined(NamedTuple):
    """B lanes of T steps."""

    seen: Seen
    s: Float[Array, "B T S"]
    log_logger: Float[Array, "B T A"]
    action: Int[Array, "B T"]
    h: Float[Array, "B T H"]
    reward: Float[Array, "B T"]
    survival: Float[Array, "B T"]
    goes_on: Bool[Array, "B T"]
    strays: Bool[Array, "B T"]
    """The next row lies outside the log's range."""


class Restarts(NamedTuple):
    """Makes a simulation explore, and end its episodes as often as the model and discount say."""

    starts: Row
    discount: float


def simulate(
    model: HistoryModel,
    policy: RecurrentPolicy,
    lanes: Lanes,
    restarts: Restarts | None,
    key: PRNGKeyArray,
    handover: Int[Array, "B"] | int = 0,
) -> tuple[Lanes, Imagined]:
    """Without `restarts` no episode ends, and the caller weighs each step by `survival`.

    The logger acts until the time `handover`.
    """
    columns = model.columns

    def step(lanes: Lanes, key: PRNGKeyArray) -> tuple[Lanes, Imagined]:
        row, (key, row_key) = lanes.row, jax.random.split(key)
        draws = jax.random.uniform(key, (3, len(row.time)))
        seen = Seen(
            columns.observation(row), columns.available(row), row.time == 0, row.previous_action
        )
        once = jax.tree.map(lambda x: x[:, None], seen)
        logits, _, policy_memory = policy.unroll(lanes.policy_memory, once)
        s, model_memory = model.perceive(lanes.model_memory, row)
        log_logger, chances = model.log_logger(s, row), policy.probabilities(logits[:, 0])
        chances = jnp.where((row.time < handover)[:, None], jnp.exp(log_logger), chances)
        action = choose(chances if restarts is None else _exploring(chances, seen), draws[0])
        action = action.astype(jnp.int32)
        reward, survival, _ = model.outlook(h := model.act(s, action))
        following, goes_on = model.sample_next(h, row, action, row_key), survival >= 0
        strays = columns.has_strayed(following)
        if restarts is not None:
            goes_on = draws[1] < restarts.discount * survival
            drawn = (draws[2] * len(restarts.starts.time)).astype(jnp.int32)
            fresh = jax.tree.map(lambda x: x[drawn], restarts.starts)
            either = partial(jax.vmap(jnp.where), goes_on & ~strays)
            following = jax.tree.map(either, following, fresh)
        imagined = Imagined(seen, s, log_logger, action, h, reward, survival, goes_on, strays)
        return Lanes(following, model_memory, policy_memory), imagined

    lanes, imagined = jax.lax.scan(step, lanes, jax.random.split(key, WINDOW))
    return lanes, jax.tree.map(lambda x: x.swapaxes(0, 1), imagined)


class Objective(NamedTuple):
    discount: float
    caution: float
    """An action costs this many spreads of a step's outcome, over the root of its logged chance."""
    reward_noise: float
    """The spread of real rewards around the model's."""
    straying_value: float
    """Of a row outside the log's range, of which the model knows nothing."""
    rate: float
    limits: Float[np.ndarray, "A"] | None = None
    """The most that each action may be used."""


@hk.without_apply_rng
@hk.transform
def critic(h: Float[Array, "... H"]) -> Float[Array, "..."]:
    """The value of the next row, if there is one. Unlike the policy it knows z."""
    return head(layer_norm_relu(linear(h, h.shape[-1], "hidden")), 1, "value")[..., 0]


class Imagining(NamedTuple):
    """The source of Dyna's batches: the policy's memory, and a simulated window after it."""

    model: HistoryModel
    restarts: Restarts
    first: Row

    def init(self, policy: RecurrentPolicy, key: PRNGKeyArray) -> Lanes:
        return Lanes.begin(self.model, policy, self.first)

    def sample(
        self, state: Lanes, policy: RecurrentPolicy, count: Array, progress: Array, key: Array
    ) -> tuple[Lanes, tuple[Memory, Imagined], Metrics]:
        later, imagined = simulate(self.model, policy, state, self.restarts, key)
        return later, (state.policy_memory, imagined), {}


class PolicyGradient(NamedTuple):
    """Its state is the descent of the policy and the critic, and what each action costs: the
    Lagrange multipliers of its limit."""

    model: HistoryModel
    blank: RecurrentPolicy
    objective: Objective

    def init(self, key: PRNGKeyArray) -> tuple[Descent, Float[Array, "A"]]:
        (policy_key, critic_key), h = (
            jax.random.split(key),
            jnp.zeros(self.model.settings.model_width),
        )
        params = self.blank.init(policy_key), critic.init(critic_key, h)
        return Descent.start(params), jnp.zeros(self.blank.spec.num_actions)

    def policy(self, state: tuple) -> RecurrentPolicy:
        return replace(self.blank, params=state[0].params[0])

    def update(
        self, state: tuple, batch: tuple, count: Array, progress: Array, key: Array
    ) -> tuple:
        (descent, prices), (_, policy, objective) = state, self
        gradient_of = jax.grad(_loss, has_aux=True)
        gradient, usage = gradient_of(descent.params, *self, prices, *batch, progress)
        if objective.limits is not None:
            excess = policy.units[1] * (usage - objective.limits)
            prices = jnp.maximum(prices + PRICE_RATE * excess, 0)
        rate = objective.rate * jnp.cos(jnp.pi * progress / 2)
        return (descent.step(gradient, rate, 0.0), prices), {}


def _loss(
    params: tuple[hk.Params, hk.Params],
    model: HistoryModel,
    policy: RecurrentPolicy,
    objective: Objective,
    prices: Float[Array, "A"],
    memory: Memory,
    imagined: Imagined,
    progress: Float[Array, ""],
) -> tuple[Float[Array, ""], Float[Array, "A"]]:
    """The all-action policy gradient and the critic's error against Retrace returns.

    Also gives each action's share of the decisions.
    """
    seen, (mean, unit) = imagined.seen, policy.units
    logits, own_value, _ = replace(policy, params=params[0]).unroll(memory, seen)
    chances = stop_gradient(jax.nn.softmax(logits))

    usage = chances.mean((0, 1))
    if objective.limits is not None:
        prices = jnp.maximum(prices + SURCHARGE * unit * (usage - objective.limits), 0)

    def later(params: hk.Params, h: Array) -> Array:
        return mean + unit * critic.apply(params, h)

    every_h = model.act(imagined.s[..., None, :], jnp.arange(logits.shape[-1]))
    reward, survival, _ = model.outlook(every_h)
    q = reward - prices + objective.discount * survival * later(stop_gradient(params[1]), every_h)
    value, predicted = jnp.sum(chances * q, axis=-1), later(params[1], imagined.h)
    expected = stop_gradient(predicted)

    ratio = pick(chances, imagined.action) / pick(_exploring(chances, seen), imagined.action)
    trace = TRACE_DECAY * jnp.minimum(ratio, 1.0) * imagined.goes_on

    def back_up(following: Array, now: tuple) -> tuple[Array, Array]:
        value, trace, expected, strays = now
        following = jnp.where(strays, objective.straying_value, following)
        return value + trace * (following - expected), following

    steps = (x[:, :-1].T for x in (value, trace, expected, imagined.strays))
    targets = jax.lax.scan(back_up, value[:, -1], tuple(steps), reverse=True)[1].T
    counted = imagined.goes_on[:, :-1]
    critic_loss = jnp.mean(counted * ((predicted[:, :-1] - targets) / unit) ** 2 / 2)

    # Pessimism: the model's error about an action grows as the log's chance of it shrinks.
    by_row = counted * (value[:, 1:] - expected[:, :-1]) ** 2
    by_ending = imagined.survival * (1 - imagined.survival) * expected**2
    noise = jnp.sqrt(objective.reward_noise**2 + by_row.mean() + by_ending.mean()) + 1e-6 * unit
    doubt = objective.caution * jnp.exp(-imagined.log_logger / 2)
    score = jnp.where(seen.available, q / noise - jnp.minimum(doubt, 3.0), 0.0)
    advantage = score - jnp.sum(chances * score, axis=-1, keepdims=True)
    spread = jnp.sqrt(jnp.mean(jnp.sum(chances * advantage**2, axis=-1))) + 0.02
    temperature = ENTROPY_START * (ENTROPY_END / ENTROPY_START) ** progress
    gain = jnp.sum(jax.nn.softmax(logits) * advantage / spread, axis=-1)
    policy_loss = -jnp.mean(gain + temperature * entropy(logits))
    loss = policy_loss + critic_loss + jnp.mean(policy.value_loss(own_value, value))
    return loss, usage


def _exploring(chances: Float[Array, "... A"], seen: Seen) -> Float[Array, "... A"]:
    uniform = seen.available / seen.available.sum(-1, keepdims=True)
    return (1 - EXPLORATION) * chances + EXPLORATION * uniform
