"""All the networks of one agent, as plain functions with their weights bound."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.networks.actor_critic import ActorCritic, blank_memory
from dyna_cpm.agent.networks.encoders import Encoder
from dyna_cpm.agent.networks.frames import FrameFit, FrameModel
from dyna_cpm.agent.networks.inputs import (
    InputStatistics,
    as_numbers,
    initial_statistics,
    prepare,
)
from dyna_cpm.agent.networks.partial_model import PartialModel, SimulationHeads
from dyna_cpm.agent.networks.pictures import shrink
from dyna_cpm.agent.networks.popart import PopArt, convert
from dyna_cpm.agent.networks.roles import Roles, noting
from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.backdoors.inference import Inference, RealView, action_chances, infer, real_view
from dyna_cpm.core.arrays import greedy
from dyna_cpm.core.settings import FrameSettings, NetworkSettings
from dyna_cpm.core.sizes import is_large
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import NEVER_LOGIT, Decision, Memory, Moment, Percept, Prediction, View

FOLLOW_INTENT_LOGIT = 3.0


class Weights(NamedTuple):
    params: hk.Params
    units: PopArt
    inputs: InputStatistics
    is_greedy: Bool[Array, ""]
    """The agent takes its likeliest action, and its values are those of doing so."""

    def in_units(self, units: PopArt, roles: Roles) -> "Weights":
        """The same predictions, expressed in other units."""
        return self._replace(params=convert(self.params, roles, self.units, units), units=units)


class _Modules(NamedTuple):
    actor_critic: ActorCritic
    model: PartialModel
    simulation: SimulationHeads
    frames: FrameModel


@dataclass(frozen=True)
class Architecture:
    """The shape of an agent, without its weights."""

    spec: EnvSpec
    settings: NetworkSettings
    backdoor: Backdoor
    frames: FrameSettings = FrameSettings()  # noqa: RUF009
    encoder: type[Encoder] | None = None
    _roles: Roles = field(default_factory=dict, init=False, compare=False, repr=False)

    def blank_memory(self) -> Memory:
        return blank_memory(self.spec, self.settings)

    def init(self, key: PRNGKeyArray) -> Weights:
        generates = bool(self.frames.steps or self.backdoor.layer_size)
        statistics = initial_statistics(self.spec, self.settings, generates)
        roles: Roles = {}
        blank = Weights({}, PopArt(*jnp.zeros(len(PopArt._fields))), statistics, jnp.array(False))
        params = self.transform(partial(self._touch_every_layer, blank, roles, key)).init(key)
        self._roles.update(roles)
        return blank._replace(params=params)

    @property
    def roles(self) -> Roles:
        if not self._roles:
            jax.eval_shape(lambda: self.init(jax.random.key(0)))
        return self._roles

    def _touch_every_layer(
        self, blank: Weights, roles: Roles, key: PRNGKeyArray, modules: _Modules
    ) -> None:
        backdoor, index = self.backdoor, jnp.zeros((), jnp.int32)
        observations = [jnp.zeros((1, *shape), jnp.int32) for shape in self.spec.shapes]
        percepts = Percept(observations, jnp.ones(1, bool), index[None])
        inputs = self.inputs(blank, self.blank_memory(), percepts)
        with noting(roles, acts=True):
            (s,), _ = modules.actor_critic.unroll(*inputs)
            modules.actor_critic.policy(s)
            modules.actor_critic.value(s)
        z = View(index, jnp.zeros(backdoor.vector_size) if backdoor.vector_size else None)
        with noting(roles, acts=False):
            h = modules.model.step(modules.model.start(s, index), z, index)
            modules.model.predict(h)
            if self.settings.predicts_state:
                modules.model.expected_state(h, len(s))
            modules.simulation.policy(h, z)
            modules.simulation.value(h)
            if backdoor.layer_size:
                modules.model.layer_parameters(h, index)
                modules.model.backdoor_weights()
            if self.frames.steps:
                modules.frames(h, jnp.zeros(self.spec.observation_shape), key)
        if self.settings.novelty:
            with noting(roles, acts=False):
                modules.actor_critic.novelty_value(s)

    def shrink(self, percepts: Percept) -> Percept:
        """With large pictures as the replay keeps them. Doing it again changes nothing."""
        if not self.settings.large_pictures:
            return percepts
        arrays, tree = jax.tree.flatten(percepts.observation)
        pairs = zip(arrays, self.spec.shapes, self.spec.types, strict=True)
        arrays = [shrink(x, shape, kind) if is_large(shape) else x for x, shape, kind in pairs]
        return percepts._replace(observation=tree.unflatten(arrays))

    def inputs(self, weights: Weights, memory: Memory, percepts: Percept) -> tuple[Memory, Percept]:
        """A sequence as the actor-critic reads it, and the memory with its last picture."""
        percepts, before = self.prepare(weights.inputs, self.shrink(percepts)), None
        if memory and memory.picture is not None:
            pictures = percepts.observation.arrays[0]
            before = jnp.concatenate([memory.picture[None], pictures[:-1]])
            before = jnp.where(percepts.first[:, None, None, None], pictures, before)
            memory = memory._replace(picture=pictures[-1].astype(memory.picture.dtype))
        arrays = list(percepts.observation.arrays)
        for place, background in (weights.inputs.backgrounds or {}).items():
            index = int(place)
            arrays[index] = background.standardise(arrays[index], None if index else before)
        reward = percepts.previous_reward
        reward = jnp.full(percepts.first.shape, jnp.nan) if reward is None else reward
        return memory, percepts._replace(
            observation=percepts.observation._replace(arrays=arrays),
            previous_reward=reward / weights.units.reward,
        )

    def prepare(self, statistics: InputStatistics, percepts: Percept) -> Percept:
        each = jax.vmap(partial(prepare, self.spec, self.settings, statistics))
        return percepts._replace(observation=each(percepts.observation))

    def transform(self, function: Callable[[_Modules], Any]) -> hk.Transformed:
        sizes = self.backdoor, self.settings.model_width, self.settings.relative_values
        return hk.transform(
            lambda: function(
                _Modules(
                    ActorCritic(self.spec, self.settings, self.encoder),
                    PartialModel(*sizes),
                    SimulationHeads(*sizes),
                    FrameModel(self.spec.observation_shape, self.frames),
                )
            )
        )


@dataclass(frozen=True)
class Agent:
    """An architecture with weights. Rewards and values are in the environment's own units.

    With `relative_values`, h ends with V(s) of its root, and the model predicts how that changes:
    the gaps between actions are then not lost in the error of fitting V(s) once for each.
    """

    architecture: Architecture
    weights: Weights

    def unroll(self, memory: Memory, percepts: Percept) -> tuple[Float[Array, "T S"], Memory]:
        inputs = self.architecture.inputs(self.weights, memory, percepts)
        return self._call(lambda m: m.actor_critic.unroll(*inputs))

    def perceive(self, memory: Memory, percept: Percept) -> tuple[Float[Array, "S"], Memory]:
        (s,), memory = self.unroll(memory, jax.tree.map(lambda x: x[None], percept))
        return s, memory

    def policy(
        self, s: Float[Array, "*batch S"], allowed: Bool[Array, "*batch A"] | None = None
    ) -> Float[Array, "*batch A"]:
        """The logits of pi(a|s)."""
        logits = self._call(lambda m: m.actor_critic.policy(s))
        return logits if allowed is None else jnp.where(allowed, logits, NEVER_LOGIT)

    def intent(self, logits: Float[Array, "*batch A"]) -> Float[Array, "*batch A"]:
        """m(z|s), as the agent follows pi."""
        return jnp.where(self.weights.is_greedy, greedy(logits), jax.nn.softmax(logits))

    def value(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch"]:
        return self.weights.units.to_value(self._call(lambda m: m.actor_critic.value(s)))

    def novelty_value(self, s: Float[Array, "*batch S"]) -> Float[Array, "*batch"]:
        return self._call(lambda m: m.actor_critic.novelty_value(s))

    def start(self, s: Float[Array, "S"], action: Int[Array, ""]) -> Float[Array, "H"]:
        h = self._call(lambda m: m.model.start(s, action))
        if not self.architecture.settings.relative_values:
            return h
        return jnp.append(h, jax.lax.stop_gradient(self.value(s)))

    def step(self, h: Float[Array, "H"], z: View, action: Int[Array, ""]) -> Float[Array, "H"]:
        following = self._call(lambda m: m.model.step(self._features(h), z, action))
        return jnp.concatenate([following, h[len(following) :]])

    def predict(self, h: Float[Array, "H"]) -> Prediction:
        raw, unit = (
            self._call(lambda m: m.model.predict(self._features(h))),
            self.weights.units.reward,
        )
        return raw._replace(reward=unit * raw.reward, anchor=self._value_at(h, raw.anchor))

    def expected_state(self, h: Float[Array, "*batch H"]) -> Float[Array, "*batch S"]:
        """The mean of the agent's next state. Predicting it only shapes h and s."""
        width = self.architecture.settings.width
        return self._call(lambda m: m.model.expected_state(self._features(h), width))

    def real_views(
        self, percepts: Percept, decisions: Decision, states: Float[Array, "T S"], key: PRNGKeyArray
    ) -> RealView:
        """What the backdoor sees along real steps."""
        architecture, statistics, rows = self.architecture, self.weights.inputs, len(states)
        inputs = architecture.prepare(statistics, percepts).observation
        numbers = jax.vmap(partial(as_numbers, architecture.spec, statistics))(inputs)
        states = jax.lax.stop_gradient(states)
        moments = Moment(decisions.as_drawn, percepts.observation, numbers, states)
        own = self._call(lambda m: m.model.backdoor_weights())
        noise = jax.random.uniform(key, (rows,)), jax.random.split(jax.random.fold_in(key, 1), rows)
        return jax.vmap(partial(real_view, architecture.backdoor, own))(moments, *noise)

    def infer_z(self, h: Float[Array, "H"], view: RealView) -> Inference:
        """The z of a real step at which the model's state is h."""
        logits, parameters_of = self.predict(h).backdoor_logits, partial(self._layer_parameters, h)
        return infer(self.architecture.backdoor, view, logits, parameters_of)

    def imagine(self, h: Float[Array, "H"], index: Int[Array, ""], key: PRNGKeyArray) -> View:
        backdoor = self.architecture.backdoor
        if not backdoor.vector_size:
            return View(index)
        return View(index, backdoor.draw(self._layer_parameters(h, index), key))

    def inner_policy(
        self, h: Float[Array, "H"], z: View, epsilon: Float[Array, ""], follow_intent: bool = True
    ) -> Float[Array, "A"]:
        """pi_h: do what z says, plus a learned residual, among the actions that can follow z."""
        chances = partial(action_chances, self.architecture.backdoor, z)
        logits = self._call(lambda m: m.simulation.policy(self._features(h), z))
        if follow_intent:
            logits += FOLLOW_INTENT_LOGIT * chances(jnp.zeros(()))
        return jnp.where(chances(epsilon) > 0, logits, NEVER_LOGIT)

    def simulation_value(self, h: Float[Array, "H"]) -> Float[Array, "Z"]:
        """V_h(h, z) for each z."""
        return self._value_at(h, self._call(lambda m: m.simulation.value(self._features(h))))

    def frame(
        self, h: Float[Array, "H"], real: Float[Array, "*frame"] | None, key: PRNGKeyArray
    ) -> FrameFit:
        """Reconstructs a `real` frame, or without one draws a sample of p(frame|h)."""
        return self._call(lambda m: m.frames(self._features(h), real, key))

    def _layer_parameters(self, h: Float[Array, "H"], index: Int[Array, ""]) -> Float[Array, "P"]:
        return self._call(lambda m: m.model.layer_parameters(self._features(h), index))

    def _features(self, h: Float[Array, "*batch H"]) -> Float[Array, "*batch W"]:
        return h[..., : self.architecture.settings.model_width]

    def _value_at(self, h: Float[Array, "H"], output: Float[Array, "Z"]) -> Float[Array, "Z"]:
        if self.architecture.settings.relative_values:
            return h[-1] + self.weights.units.value * output
        return self.weights.units.to_value(output)

    def _call(self, function: Callable[[_Modules], Any]) -> Any:
        return self.architecture.transform(function).apply(self.weights.params, None)
