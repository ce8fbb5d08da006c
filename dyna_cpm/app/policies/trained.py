"""An agent from `train`, for use outside the training loop."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.agent.policy import AgentPolicy, batch_of
from dyna_cpm.app.policies.saved import SavedPolicy
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Memory, Percept
from dyna_cpm.data.decisions import TablePolicy
from dyna_cpm.data.env_terms import schema_of, to_env
from dyna_cpm.data.schema import Observations
from dyna_cpm.envs.packing import SpecError, as_array, faults, pack, take_apart
from dyna_cpm.tabular.options import Options


class TrainedPolicy(SavedPolicy):
    """An agent from `train`."""

    def __init__(self, strategy: AgentPolicy, seed: int | None = None):
        self._spec, self._blank = strategy.architecture.spec, strategy.architecture.blank_memory()
        super().__init__(self._spec.actions, seed)
        self.strategy, self._forward = strategy, partial(_forward, strategy)

    def on_tables(self) -> TablePolicy:
        spec, schema = self._spec, schema_of(self._spec)

        def step(memory: Memory, seen: Observations, available: np.ndarray, *past: Any) -> tuple:
            for feature in (f for f in schema.features if f.categories is not None):
                if (seen[feature.name] < 0).any():
                    raise UserError(f"{feature.name} holds a value that the agent never takes.")
            if not (spec.masked or available.all()):
                raise UserError("This policy was trained without action masks. Leave them out.")
            percepts = Percept(to_env(schema, spec, seen, available), *past)
            policy, _, memory = _forward_batch(self.strategy, memory, percepts)
            return np.asarray(policy, float), np.zeros(len(available), bool), memory

        has_memory = self.strategy.architecture.settings.memory
        return TablePolicy(schema, step, partial(batch_of, self._blank), has_memory, {})

    def _decide(
        self, memory: Any, observation: Any, mask: Any, previous: int | None
    ) -> tuple[np.ndarray, float, Any]:
        past = np.array([previous is None, previous or 0], np.int32)
        memory = self._blank if previous is None else memory
        output, memory = self._forward(memory, self._check(observation, mask), past)
        output = np.asarray(output, float)
        return output[:-1] / output[:-1].sum(), float(output[-1]), memory

    def _check(self, observation: Any, mask: Any) -> Any:
        if mask is not None and not self._spec.masked:
            raise UserError("This policy was trained without action masks. Leave action_mask out.")
        if self._spec.parts:
            return _packed(self._spec, observation, mask)
        if self._spec.num_states is not None:
            return np.int32(_index(observation, self._spec.num_states, "The observation"))
        array, shape = np.asarray(observation), self._spec.observation_shape
        if array.shape != shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise UserError(
                f"The observation must hold finite numbers in shape {shape}; this one holds "
                f"{array.dtype} in shape {array.shape}."
            )
        return array.astype(np.float32)


class OptionPolicy(SavedPolicy):
    """An agent from `train --options`. It gives the environment's own actions, one at a time."""

    def __init__(self, chooser: TrainedPolicy, options: Options, actions: int, seed: int | None):
        super().__init__(range(actions), seed)
        self._chooser, self._options, self._choices = chooser, options, options.choices

    def _decide(
        self, memory: Any, observation: Any, mask: Any, previous: int | None
    ) -> tuple[np.ndarray, float, Any]:
        """The probabilities are those of the option that is running, once it has been drawn."""
        inner, choice, option = memory or (None, None, None)
        chances, value, following = self._chooser._decide(inner, observation, mask, choice)
        state = int(np.asarray(observation).item())
        if option is None or self._options.stops[state, option]:
            inner, choice = following, int(self._rng.choice(len(chances), p=chances))
            option = self._choices[state, choice]
        action = self._options.policy[state, option]
        return np.eye(len(self.actions))[action], value, (inner, choice, option)


def _packed(spec: EnvSpec, observation: Any, mask: Any) -> tuple:
    try:
        values = zip(spec.parts, take_apart(spec, observation, mask), strict=True)
        packed = pack(spec, [as_array(part, value) for part, value in values])
        for fault, found in faults(spec, packed, np.True_).items():
            if found:
                raise SpecError(fault)
    except SpecError as error:
        hint = " Pass the mask as action_mask=." if spec.masked and mask is None else ""
        raise UserError(
            f"The policy was given {error}. It takes {spec.describe()}.{hint}"
        ) from None
    return packed


def _index(value: Any, count: int, name: str) -> int:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "iuf" or array.item() not in range(count):
        raise UserError(f"{name} is {value!r}; it must be a whole number from 0 to {count - 1}.")
    return int(array.item())


@jax.jit
def _forward(
    strategy: AgentPolicy, memory: Memory, observation: Array, past: Array
) -> tuple[Float[Array, "A+1"], Memory]:
    """The probabilities and then the value, in one array: a transfer costs more than the sums."""
    policy, value, memory = strategy.decide(memory, Percept(observation, past[0] > 0, past[1]))
    return jax.numpy.append(policy, value), memory


_forward_batch = jax.jit(jax.vmap(AgentPolicy.decide, (None, 0, 0)))
