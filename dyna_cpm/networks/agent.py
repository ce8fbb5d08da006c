"""All the networks of one agent, as plain functions with their weights bound."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.interfaces import Backdoor, Memory, Percept, Prediction
from dyna_cpm.networks.actor_critic import ActorCritic, blank_memory
from dyna_cpm.networks.inputs import InputStatistics, initial_statistics, prepare
from dyna_cpm.networks.partial_model import PartialModel, SimulationHeads
from dyna_cpm.networks.units import Units, convert
from dyna_cpm.settings import NetworkSettings
from dyna_cpm.spec import EnvSpec

NEVER_LOGIT = -1e9


class Weights(NamedTuple):
    params: hk.Params
    units: Units
    inputs: InputStatistics

    def in_units(self, units: Units) -> "Weights":
        """The same predictions, expressed in other units."""
        return Weights(convert(self.params, self.units, units), units, self.inputs)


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
        statistics = initial_statistics(self.spec, self.settings)

        def touch_every_layer(modules: _Modules) -> None:
            index = jnp.zeros((), jnp.int32)
            observations = [jnp.zeros((1, *shape), jnp.int32) for shape in self.spec.shapes]
            percepts = Percept(observations, jnp.ones(1, bool), index[None])
            percepts = self.prepare(statistics, percepts)
            (s,), _ = modules.actor_critic.unroll(self.blank_memory(), percepts)
            modules.actor_critic.policy(s)
            modules.actor_critic.value(s)
            h = modules.model.step(modules.model.start(s, index), index, index)
            modules.model.predict(h)
            if self.settings.predicts_state:
                modules.model.expected_state(h, len(s))
            modules.simulation.policy(h, index)
            modules.simulation.value(h)

        params = self.transform(touch_every_layer).init(key)
        return Weights(params, Units(*jnp.zeros(len(Units._fields))), statistics)

    def prepare(self, statistics: InputStatistics, percepts: Percept) -> Percept:
        each = jax.vmap(partial(prepare, self.spec, self.settings, statistics))
        return percepts._replace(observation=each(percepts.observation))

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
        percepts = self.architecture.prepare(self.weights.inputs, percepts)
        return self._call(lambda m: m.actor_critic.unroll(memory, percepts))

    def decide(
        self, memory: Memory, percept: Percept
    ) -> tuple[Float[Array, "A"], Float[Array, ""], Memory]:
        """pi(a|s), V(s) and the new memory, for one step."""
        (s,), memory = self.unroll(memory, jax.tree.map(lambda x: x[None], percept))
        logits = self.policy(s, self.architecture.spec.allowed(percept.observation))
        return jax.nn.softmax(logits), self.value(s), memory

    def policy(
        self, s: Float[Array, "*batch S"], allowed: Bool[Array, "*batch A"] | None = None
    ) -> Float[Array, "*batch A"]:
        """The logits of pi(a|s)."""
        logits = self._call(lambda m: m.actor_critic.policy(s))
        return logits if allowed is None else jnp.where(allowed, logits, NEVER_LOGIT)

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

    def expected_state(self, h: Float[Array, "*batch H"]) -> Float[Array, "*batch S"]:
        """The mean of the agent's next state. Predicting it only shapes h and s."""
        return self._call(lambda m: m.model.expected_state(h, self.architecture.settings.width))

    def simulation_policy(self, h: Float[Array, "H"], z: Int[Array, ""]) -> Float[Array, "A"]:
        """The learned part of the logits of pi_h(a|h, z)."""
        return self._call(lambda m: m.simulation.policy(h, z))

    def simulation_value(self, h: Float[Array, "H"]) -> Float[Array, "Z"]:
        """V_h(h, z) for each z."""
        return self.weights.units.to_value(self._call(lambda m: m.simulation.value(h)))

    def _call(self, function: Callable[[_Modules], Any]) -> Any:
        return self.architecture.transform(function).apply(self.weights.params, None)
