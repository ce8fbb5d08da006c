"""The one update: every active loss, summed, then a step of Adam."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import WINDOWS, Terms, batch_mean, entropy
from dyna_cpm.agent.learning.dyna import Roots, dyna_losses
from dyna_cpm.agent.learning.frames import Geco, frame_losses
from dyna_cpm.agent.learning.imitation import imitation_losses
from dyna_cpm.agent.learning.model import Overshoot, model_losses, overshoot, targets_in
from dyna_cpm.agent.learning.novelty import Novelty
from dyna_cpm.agent.learning.optimizer import Rates, adam, descend
from dyna_cpm.agent.learning.real import novelty_losses, real_losses
from dyna_cpm.agent.networks.agent import Agent, Architecture, Weights
from dyna_cpm.agent.networks.inputs import track_inputs
from dyna_cpm.agent.networks.popart import PopArt
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.settings import Experiment, SimulationSettings
from dyna_cpm.core.types import Step

UNIT_MEMORY = 300
"""Roughly how many recent batches the units reflect."""
EXPLORING_ENTROPY = 0.1
"""Added while novelty counts. It keeps alive the actions that seldom do anything."""
UNTOLD_EVERY = 8
"""One window in this many hides its rewards from the agent, which may be used without them."""

ExtraLoss = Callable[[Agent, Step, Float[Array, "T+1 A"], Overshoot | None, PRNGKeyArray], Terms]
"""From one window, pi's logits along it and any model's states, to named terms."""
Bonus = Float[Array, "*batch T"] | None


class LearnerState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    geco: Geco | None = None
    novelty: Novelty | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DynaLearner:
    """Rates and loss weights are data: changing them compiles nothing, and seeds may differ."""

    architecture: Architecture = field(metadata={"static": True})
    discount: float = field(metadata={"static": True})
    simulation: SimulationSettings = field(metadata={"static": True})
    learns_from_real: bool = field(metadata={"static": True})
    loss: dict[str, Float[Array, ""]]
    optimizer: Rates
    extra_losses: tuple[ExtraLoss, ...] = field(default=(), metadata={"static": True})
    """Each of their terms has weight 1, unless `loss` names it."""
    updates_before: int = field(default=0, metadata={"static": True})
    """What inherited running statistics count for."""
    settling: float = field(default=0.0, metadata={"static": True})
    """The last share of a run, in which the policy stays as it is and the critic catches up."""

    @classmethod
    def of(cls, architecture: Architecture, e: Experiment) -> "DynaLearner":
        extras = [(imitation_losses, e.loss.imitation), (frame_losses, architecture.frames.steps)]
        return cls(
            architecture,
            e.discount,
            e.simulation,
            learns_from_real=e.loss.real > 0,
            loss=e.loss.model_dump(),
            optimizer=e.optimizer.model_dump(),
            extra_losses=tuple(losses for losses, is_wanted in extras if is_wanted),
            updates_before=UNIT_MEMORY if e.init else 0,
            settling=e.settling,
        )

    def policy(self, state: LearnerState) -> AgentPolicy:
        return AgentPolicy(self.architecture, state.weights)

    def init(self, key: PRNGKeyArray) -> LearnerState:
        weights, frames = self.architecture.init(key), self.architecture.frames
        geco = Geco.start(frames.tolerance) if frames.steps else None
        explores = self.learns_from_real and self.architecture.settings.novelty
        novelty = Novelty.start() if explores else None
        return LearnerState(weights, adam(self.optimizer).init(weights.params), geco, novelty)

    def update(
        self,
        state: LearnerState,
        batch: Step,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[LearnerState, Terms]:
        """Learns from a batch, after `count` earlier updates and the share `progress` of a run."""
        age, roles = count + self.updates_before, self.architecture.roles
        # Settling has a clock of its own. Every other schedule ends as it begins.
        settled = 1 - (1 - progress) / (self.settling or 1.0)
        progress = jnp.minimum(progress / (1 - self.settling), 1.0)
        rate = (progress < 1) / jnp.minimum(age + 1, UNIT_MEMORY)
        weights = state.weights.in_units(_track_rewards(state.weights.units, batch, rate), roles)
        seen = batch.percept.observation, batch.valid, age
        inputs = track_inputs(self.architecture.spec, weights.inputs, *seen)
        inputs = jax.tree.map(partial(jnp.where, progress < 1), inputs, weights.inputs)
        weights = weights._replace(inputs=inputs)
        novelty, bonus = self._count(state, weights, batch)
        batch = _partly_untold(batch, count)

        def total_loss(params: optax.Params) -> tuple[Array, tuple[Terms, Array]]:
            terms, targets = self.losses(weights._replace(params=params), batch, key, bonus)
            scale = self._loss_weights(progress, state.geco, novelty)
            weighted = [scale.get(name, 1.0) * term for name, term in terms.items()]
            return jnp.stack(weighted).sum(), (terms, targets)

        gradient, (terms, targets) = jax.grad(total_loss, has_aux=True)(weights.params)
        direction, optimizer = adam(self.optimizer).update(gradient, state.optimizer)
        when = count, progress, self.learns_from_real, settled
        params = descend(weights.params, direction, roles, self.optimizer, *when)
        units = _track_values(weights.units, targets, batch.valid[:, :-1], rate)
        weights = weights._replace(params=params).in_units(units, roles)
        tolerance = self.architecture.frames.tolerance
        geco = state.geco and state.geco.after(terms["frame_error"], tolerance)
        return LearnerState(weights, optimizer, geco, novelty), terms

    def losses(
        self, weights: Weights, windows: Step, key: PRNGKeyArray, bonus: Bonus = None
    ) -> tuple[Terms, Float[Array, "B T"]]:
        """The unweighted terms, and the critic's targets."""
        one_window = partial(self._window_losses, Agent(self.architecture, weights))
        keys = jax.random.split(key, (len(windows.valid), 2))
        return jax.vmap(one_window, out_axes=(None, 0), axis_name=WINDOWS)(windows, keys, bonus)

    def _count(
        self, state: LearnerState, weights: Weights, batch: Step
    ) -> tuple[Novelty | None, Bonus]:
        if state.novelty is None:
            return None, None
        percepts = jax.vmap(partial(self.architecture.prepare, weights.inputs))(batch.percept)
        return state.novelty.after(self.architecture.spec, batch, percepts.observation)

    def _window_losses(
        self, agent: Agent, window: Step, keys: PRNGKeyArray, bonus: Bonus
    ) -> tuple[Terms, Float[Array, "T"]]:
        states, _ = agent.unroll(window.memory, window.percept)
        action_mask, known = window.decision.alternatives > 0, window.decision.probabilities > 0
        logits, values = agent.policy(states, action_mask), agent.value(states)
        terms = {"entropy": batch_mean(entropy(logits), window.valid)}
        targets = jax.lax.stop_gradient(values)
        if self.learns_from_real:
            decay = self.loss["trace_decay"]
            real, targets = real_losses(agent, window, logits, values, self.discount, decay)
            terms |= real
            if bonus is not None:
                terms |= novelty_losses(window, logits, agent.novelty_value(states), bonus, decay)
        along = None
        if self.simulation.depth:
            depths = self.simulation.model_depth, self.loss["depth_decay"], self.discount
            along = overshoot(agent, window, states, targets_in(window, *depths), keys[0])
            terms |= model_losses(agent, window, states, along, targets, self.simulation)
        for losses in self.extra_losses:
            terms |= losses(agent, window, logits, along, jax.random.fold_in(keys[0], 2))
        if along is None:
            return terms, targets[:-1]
        roots = Roots(
            states, logits, values, window.decision.epsilon, window.valid, action_mask, known
        )
        roots = jax.tree.map(lambda x: x[:-1], roots)
        simulated, root_targets = dyna_losses(agent, roots, self.discount, self.simulation, keys[1])
        return terms | simulated, targets[:-1] if self.learns_from_real else root_targets

    def _loss_weights(
        self, progress: Float[Array, ""], geco: Geco | None, novelty: Novelty | None
    ) -> Terms:
        loss = self.loss
        exploring = loss["novelty"] * (1 - progress) * (novelty.need if novelty else 0.0)
        fading = (loss["entropy_start"] - loss["entropy_end"]) * (1 - progress) ** 3
        bonus = loss["entropy_end"] + fading + EXPLORING_ENTROPY * exploring
        return loss | {
            "inner_imitation": loss["imitation"] * loss["backdoor"],
            "frame_error": loss["frame"],
            "frame_kl": loss["frame"] * (geco.beta if geco else 0.0),
            "real_value": loss["real"] * loss["value"],
            "real_policy": loss["real"] * loss["policy"],
            "drift": loss["inertia"] * loss["policy"],
            "novelty_value": exploring * loss["value"],
            "novelty_policy": exploring * loss["policy"],
            "root_value": loss["simulated"] * loss["value"] * (progress < 1),
            "root_policy": loss["simulated"] * loss["policy"],
            "inner_value": loss["simulated"] * loss["value"],
            "inner_policy": loss["simulated"] * loss["policy"],
            "entropy": -bonus * loss["policy"],
            "inner_entropy": -bonus * loss["policy"],
        }


def _partly_untold(windows: Step, count: Int[Array, ""]) -> Step:
    if windows.percept.previous_reward is None:
        return windows
    is_hidden = (jnp.arange(len(windows.valid)) + count) % UNTOLD_EVERY == 0
    rewards = jnp.where(is_hidden[:, None], jnp.nan, windows.percept.previous_reward)
    return windows._replace(percept=windows.percept._replace(previous_reward=rewards))


def _track_rewards(units: PopArt, windows: Step, rate: Float[Array, ""]) -> PopArt:
    square = jnp.mean(windows.reward**2)
    return units._replace(
        reward_square=units.reward_square + rate * (square - units.reward_square),
        lowest_reward=jnp.minimum(units.lowest_reward, windows.reward.min()),
        highest_reward=jnp.maximum(units.highest_reward, windows.reward.max()),
    )


def _track_values(
    units: PopArt, targets: Float[Array, "B T"], valid: Array, rate: Float[Array, ""]
) -> PopArt:
    deviation = jnp.where(valid, targets - units.value_mean, 0.0)
    return units._replace(
        value_mean=units.value_mean + rate * deviation.mean(),
        value_variance=units.value_variance
        + rate * (jnp.mean(deviation**2) - units.value_variance),
    )
