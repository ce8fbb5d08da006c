"""An agent from `train`, for use outside the training loop."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.agent.planner import Searching
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.policies.saved import Past, SavedPolicy
from dyna_cpm.core import trees
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.protocols import Policy
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.spec import EnvSpec, Shape
from dyna_cpm.core.types import Memory, Percept
from dyna_cpm.data.decisions import TablePolicy
from dyna_cpm.data.env_terms import schema_of, to_env
from dyna_cpm.data.schema import Observations
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.packing import SpecError, as_array, check_shape, faults, pack, take_apart
from dyna_cpm.rollout.policies import step_each
from dyna_cpm.tabular.options import Options


def saved_policy(
    policy: AgentPolicy | Searching,
    experiment: Experiment,
    mdp: Mdp | None,
    seed: int | None = None,
    deterministic: bool = False,
) -> SavedPolicy:
    trained = TrainedPolicy(policy, seed, deterministic)
    if not (experiment.options and mdp):
        return trained
    return OptionPolicy(trained, Options.of(mdp, experiment.discount), mdp.num_actions, seed)


class TrainedPolicy(SavedPolicy):
    """An agent from `train`."""

    def __init__(self, policy: AgentPolicy | Searching, seed: int | None, deterministic: bool):
        self.pure, self._blank = policy, policy.init()
        """As the library has it."""
        self.agent = policy.policy if isinstance(policy, Searching) else policy
        self._spec = self.agent.architecture.spec
        super().__init__(self._spec.actions, seed, deterministic)

    def _blank_batch(self, episodes: int) -> Memory:
        return trees.zeros(self._blank, episodes)

    def _decide_batch(
        self, memory: Any, observations: Any, mask: Any, past: Past
    ) -> tuple[Any, Any, Any]:
        percepts = Percept(self._check(observations, mask, past.first.shape), *past)
        (intent, value, _), memory = step_each(self.pure, memory, percepts)
        if not trees.is_traced(intent):
            intent, value = np.asarray(intent), np.asarray(value)
        return intent, value, memory

    def _on_tables(self) -> TablePolicy:
        spec, schema = self._spec, schema_of(self._spec)

        def step(memory: Memory, seen: Observations, available: np.ndarray, *past: Any) -> tuple:
            for feature in (f for f in schema.features if f.categories is not None):
                if (seen[feature.name] < 0).any():
                    raise UserError(f"{feature.name} holds a value that the agent never takes.")
            if not (spec.masked or available.all()):
                raise UserError("This policy was trained without action masks. Leave them out.")
            percepts = Percept(to_env(schema, spec, seen, available), *past)
            output, memory = step_each(self.pure, memory, percepts)
            return np.asarray(output.intent, float), np.zeros(len(available), bool), memory

        has_memory = self.agent.architecture.settings.memory
        return TablePolicy(schema, step, self._blank_batch, has_memory, {})

    def _decide(
        self, memory: Any, observation: Any, mask: Any, past: Past
    ) -> tuple[np.ndarray, float, Any]:
        memory, seen = self._blank if past.first else memory, self._check(observation, mask)
        output, memory = _forward(self.pure, memory, seen, np.array(past, np.float32))
        output = np.asarray(output, float)
        return output[:-1] / output[:-1].sum(), float(output[-1]), memory

    def _check(self, observation: Any, mask: Any, leading: Shape = ()) -> Any:
        """Under `jit` only the shapes can be checked."""
        spec = self._spec
        if mask is not None and not spec.masked:
            raise UserError("This policy was trained without action masks. Leave action_mask out.")
        try:
            if spec.parts:
                return _packed(spec, take_apart(spec, observation, mask), leading)
            return _plain(spec, observation, leading)
        except SpecError as error:
            hint = " Pass the mask as action_mask=." if spec.masked and mask is None else ""
            raise UserError(
                f"The policy was given {error}. It takes {spec.describe()}.{hint}"
            ) from None


class OptionPolicy(SavedPolicy):
    """An agent from `train --options`. It gives the environment's own actions, one at a time."""

    def __init__(self, chooser: TrainedPolicy, options: Options, actions: int, seed: int | None):
        super().__init__(range(actions), seed, chooser.deterministic)
        self._chooser, self._options, self._choices = chooser, options, options.choices

    def _decide(
        self, memory: Any, observation: Any, mask: Any, past: Past
    ) -> tuple[np.ndarray, float, Any]:
        """The probabilities are those of the option that is running, once it has been drawn."""
        inner, choice, option = memory or (None, None, None)
        past = past._replace(first=choice is None, action=choice or 0, reward=np.nan)
        chances, value, following = self._chooser._decide(inner, observation, mask, past)
        chances, state = self._as_followed(chances), int(np.asarray(observation).item())
        if option is None or self._options.stops[state, option]:
            inner, choice = following, int(self._rng.choice(len(chances), p=chances))
            option = self._choices[state, choice]
        action = self._options.policy[state, option]
        return np.eye(len(self.actions))[action], value, (inner, choice, option)


def _packed(spec: EnvSpec, values: list[Any], leading: Shape) -> tuple:
    pairs = list(zip(spec.parts, values, strict=True))
    if trees.is_traced(values):
        for part, value in pairs:
            check_shape(part, jnp.shape(value), leading)
        return pack(spec, [*map(jnp.asarray, values)], leading, jnp)
    packed = pack(spec, [as_array(part, value, leading) for part, value in pairs], leading)
    for fault, found in faults(spec, packed, np.ones(leading, bool)).items():
        if found.any():
            raise SpecError(fault)
    return packed


def _plain(spec: EnvSpec, observation: Any, leading: Shape) -> Any:
    """Of a built-in environment: one array, or the number of a state."""
    is_traced, states = trees.is_traced(observation), spec.num_states
    array, shape = observation if is_traced else np.asarray(observation), spec.observation_shape
    array = array.reshape(leading) if states and array.size == math.prod(leading) else array
    is_right = array.shape == (*leading, *shape) and array.dtype.kind in "biuf"
    if is_right and not is_traced:
        is_right = np.isfinite(array).all()
    if is_right and not is_traced and states:
        is_right = np.all((array % 1 == 0) & (array >= 0) & (array < states))
    if not is_right and states:
        raise SpecError(f"{observation!r}, which is not a whole number from 0 to {states - 1}")
    if not is_right:
        raise SpecError(f"{array.dtype} in shape {array.shape}, or numbers that are not finite")
    return array.astype(np.int32 if states else np.float32)


@jax.jit
def _forward(
    policy: Policy, memory: Memory, observation: Array, past: Array
) -> tuple[Float[Array, "A+1"], Memory]:
    """The probabilities and then the value, in one array: a transfer costs more than the sums."""
    percept = Percept(observation, past[0] > 0, past[1].astype(jnp.int32), past[2])
    output, memory = policy.step(memory, percept)
    return jnp.append(output.intent, output.value), memory
