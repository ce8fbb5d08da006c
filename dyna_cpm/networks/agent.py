"""All the networks of one agent, as plain functions with their weights bound."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.interfaces import Backdoor, Memory, Percept, Prediction
from dyna_cpm.networks.actor_critic import ActorCritic, blank_memory
from dyna_cpm.networks.partial_model import PartialModel, SimulationHeads
from dyna_cpm.networks.units import Units, convert
from dyna_cpm.settings import NetworkSettings
from dyna_cpm.spec import EnvSpec


class Weights(NamedTuple):
    params: hk.Params
    units: Units

    def in_units(self, units: Units) -> "Weights":
        """The same predictions, expressed in other units."""
        return Weights(convert(self.params, self.units, units), units)


class _Modules(NamedTuple):
    actor_critic: ActorCritic
    model: PartialModel
    simulation: SimulationHeads


@dataclass(frozen=True)
class Architecture:
    """The shape of an agent, without its weights."""

    spec: EnvSpec
    settings: NetworkSettings
    backdoor: Backdoor

    def blank_memory(self) -> Memory:
        return blank_memory(self.settings)

    def init(self, key: PRNGKeyArray) -> Weights:
        def touch_every_layer(modules: _Modules) -> None:
            index = jnp.zeros((), jnp.int32)
            observations = jnp.zeros((1, *self.spec.observation_shape), jnp.int32)
            percepts = Percept(observations, jnp.ones(1, bool), index[None])
            (s,), _ = modules.actor_critic.unroll(self.blank_memory(), percepts)
            modules.actor_critic.policy(s)
            modules.actor_critic.value(s)
            h = modules.model.step(modules.model.start(s, index), index, index)
            modules.model.predict(h)
            modules.simulation.policy(h, index)
            modules.simulation.value(h)

        return Weights(
            self.transform(touch_every_layer).init(key), Units(*jnp.zeros(len(Units._fields)))
        )

    def transform(self, function: Callable[[_Modules], Any]) -> hk.Transformed:
        sizes = self.spec.num_actions, self.backdoor.size, self.settings.model_width
        return hk.transform(
            lambda: function(
                _Modules(
                    ActorCritic(self.spec, self.settings),
                    PartialModel(*sizes),
                    SimulationHeads(*sizes),
                )
            )
        )


@dataclass(frozen=True)
class Agent:
    """An architecture with weights. Rewards and values are in the environment's own units."""

    architecture: Architecture
    weights: Weights

    def unroll(self, memory: Memory, percepts: Percept) -> tuple[Float[Array, "T S"], Memory]:
        return self._call(lambda m: m.actor_critic.unroll(memory, percepts))

    def observe(self, memory: Memory, percept: Percept) -> tuple[Float[Array, "S"], Memory]:
        states, memory = self.unroll(memory, jax.tree.map(lambda x: x[None], percept))
        return states[0], memory

    def policy(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch A"]:
        """The logits of pi(a|s)."""
        return self._call(lambda m: m.actor_critic.policy(s))

    def value(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch"]:
        return self.weights.units.to_value(self._call(lambda m: m.actor_critic.value(s)))

    def start(self, s: Float[Array, "S"], action: Int[Array, ""]) -> Float[Array, "H"]:
        return self._call(lambda m: m.model.start(s, action))

    def step(
        self, h: Float[Array, "H"], z: Int[Array, ""], action: Int[Array, ""]
    ) -> Float[Array, "H"]:
        return self._call(lambda m: m.model.step(h, z, action))

    def predict(self, h: Float[Array, "H"]) -> Prediction:
        raw, units = self._call(lambda m: m.model.predict(h)), self.weights.units
        return raw._replace(reward=units.reward * raw.reward, anchor=units.to_value(raw.anchor))

    def simulation_policy(self, h: Float[Array, "H"], z: Int[Array, ""]) -> Float[Array, "A"]:
        """The learned part of the logits of pi_h(a|h, z)."""
        return self._call(lambda m: m.simulation.policy(h, z))

    def simulation_value(self, h: Float[Array, "H"]) -> Float[Array, "Z"]:
        """V_h(h, z) for each z."""
        return self.weights.units.to_value(self._call(lambda m: m.simulation.value(h)))

    def _call(self, function: Callable[[_Modules], Any]) -> Any:
        return self.architecture.transform(function).apply(self.weights.params, None)
