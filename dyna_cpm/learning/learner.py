"""The one update: every active loss, summed, then a step of Adam."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.interfaces import Step
from dyna_cpm.learning.batch import WINDOWS, Terms, batch_mean, entropy
from dyna_cpm.learning.dyna import Roots, dyna_losses
from dyna_cpm.learning.model import model_losses
from dyna_cpm.learning.real import real_losses
from dyna_cpm.networks.agent import Agent, Architecture, Weights
from dyna_cpm.networks.inputs import track_inputs
from dyna_cpm.networks.layers import VALUE_HEAD
from dyna_cpm.networks.units import Units
from dyna_cpm.settings import Experiment, SimulationSettings

FULL_RATE_INPUTS = 128
"""A layer with more inputs takes smaller steps, or its first updates would silence most units."""
UNIT_MEMORY = 300
"""Roughly how many recent batches the units reflect."""


class LearnerState(NamedTuple):
    weights: Weights
    optimizer: optax.OptState


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Learner:
    """Rates and loss weights are data: changing them compiles nothing, and seeds may differ."""

    architecture: Architecture = field(metadata={"static": True})
    discount: float = field(metadata={"static": True})
    simulation: SimulationSettings = field(metadata={"static": True})
    learns_from_real: bool = field(metadata={"static": True})
    loss: dict[str, Float[Array, ""]]
    optimizer: dict[str, Float[Array, ""]]

    @classmethod
    def of(cls, architecture: Architecture, e: Experiment) -> "Learner":
        rates = e.loss.model_dump(), e.optimizer.model_dump()
        return cls(architecture, e.discount, e.simulation, e.loss.real > 0, *rates)

    def init(self, key: PRNGKeyArray) -> LearnerState:
        weights = self.architecture.init(key)
        return LearnerState(weights, self._adam().init(weights.params))

    def update(
        self,
        state: LearnerState,
        windows: Step,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[LearnerState, Terms]:
        """Learns from a batch, after `count` earlier updates and the share `progress` of a run."""
        rate = 1 / jnp.minimum(count + 1, UNIT_MEMORY)
        weights = state.weights.in_units(_track_rewards(state.weights.units, windows, rate))
        seen = windows.percept.observation, windows.acted, count
        weights = weights._replace(
            inputs=track_inputs(self.architecture.spec, weights.inputs, *seen)
        )

        def total_loss(params: optax.Params) -> tuple[Array, tuple[Terms, Array]]:
            terms, targets = self.losses(weights._replace(params=params), windows, key)
            scale = self._loss_weights(progress)
            return jnp.stack([scale[name] * terms[name] for name in terms]).sum(), (terms, targets)

        gradient, (terms, targets) = jax.grad(total_loss, has_aux=True)(weights.params)
        direction, optimizer = self._adam().update(gradient, state.optimizer)
        warmup = jnp.minimum((count + 1) / self.optimizer["warmup"], 1.0)
        size, fade = self.optimizer["learning_rate"] * warmup, jnp.cos(jnp.pi * progress / 2)

        def descend(path: tuple, parameter: Array, direction: Array) -> Array:
            if path[-1].key == "w":
                direction *= min(1.0, FULL_RATE_INPUTS / len(parameter)) ** 0.7
                direction += self.optimizer["weight_decay"] * parameter
            # The values settle last, so that they are those of the policy that is saved.
            settles_last = self.learns_from_real and path[0].key.endswith(VALUE_HEAD)
            return parameter - size * (fade if settles_last else fade**2) * direction

        params = jax.tree.map_with_path(descend, weights.params, direction)
        units = _track_values(weights.units, targets, windows.acted[:, :-1], rate)
        return LearnerState(weights._replace(params=params).in_units(units), optimizer), terms

    def losses(
        self, weights: Weights, windows: Step, key: PRNGKeyArray
    ) -> tuple[Terms, Float[Array, "B T"]]:
        """The unweighted terms, and the critic's targets."""
        one_window = partial(self._window_losses, Agent(self.architecture, weights))
        keys = jax.random.split(key, (len(windows.acted), 2))
        return jax.vmap(one_window, out_axes=(None, 0), axis_name=WINDOWS)(windows, keys)

    def _window_losses(
        self, agent: Agent, window: Step, keys: PRNGKeyArray
    ) -> tuple[Terms, Float[Array, "T"]]:
        states, _ = agent.unroll(window.memory, window.percept)
        if window.support is None:
            options, known = window.decision.alternatives > 0, window.decision.probabilities > 0
        else:
            options = known = window.support
        logits, values = agent.policy(states, options), agent.value(states)
        terms = {"entropy": batch_mean(entropy(logits), window.acted)}
        targets = jax.lax.stop_gradient(values)
        if self.learns_from_real:
            units, decay = agent.weights.units, self.loss["trace_decay"]
            real, targets = real_losses(window, logits, values, units, self.discount, decay)
            terms |= real
        if not self.simulation.depth:
            return terms, targets[:-1]
        how = self.simulation, self.loss["depth_decay"], keys[0]
        terms |= model_losses(agent, window, states, targets, *how)
        roots = Roots(states, logits, values, window.decision.epsilon, window.acted, options, known)
        roots = jax.tree.map(lambda x: x[:-1], roots)
        simulated, root_targets = dyna_losses(agent, roots, self.discount, self.simulation, keys[1])
        return terms | simulated, targets[:-1] if self.learns_from_real else root_targets

    def _loss_weights(self, progress: Float[Array, ""]) -> Terms:
        loss = self.loss
        fading = (loss["entropy_start"] - loss["entropy_end"]) * (1 - progress) ** 3
        bonus = loss["entropy_end"] + fading
        return {
            "reward": loss["reward"],
            "end": loss["end"],
            "backdoor": loss["backdoor"],
            "bootstrap": loss["bootstrap"],
            "state": loss["state"],
            "real_value": loss["real"] * loss["value"],
            "real_policy": loss["real"] * loss["policy"],
            "root_value": loss["simulated"] * loss["value"],
            "root_policy": loss["simulated"] * loss["policy"],
            "inner_value": loss["simulated"] * loss["value"],
            "inner_policy": loss["simulated"] * loss["policy"],
            "entropy": -bonus * loss["policy"],
            "inner_entropy": -bonus * loss["policy"],
        }

    def _adam(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.optimizer["max_gradient_norm"])
        # On one flat vector it compiles to a few kernels instead of several for each array.
        return optax.flatten(optax.chain(clip, optax.scale_by_adam(b2=0.99)))


def _track_rewards(units: Units, windows: Step, rate: Float[Array, ""]) -> Units:
    square = jnp.mean(windows.reward**2)
    return units._replace(
        reward_square=units.reward_square + rate * (square - units.reward_square),
        lowest_reward=jnp.minimum(units.lowest_reward, windows.reward.min()),
        highest_reward=jnp.maximum(units.highest_reward, windows.reward.max()),
    )


def _track_values(
    units: Units, targets: Float[Array, "B T"], acted: Array, rate: Float[Array, ""]
) -> Units:
    deviation = jnp.where(acted, targets - units.value_mean, 0.0)
    return units._replace(
        value_mean=units.value_mean + rate * deviation.mean(),
        value_variance=units.value_variance
        + rate * (jnp.mean(deviation**2) - units.value_variance),
    )
