"""One dm_env or Gymnasium environment, behind the few calls that a pool makes."""

from typing import Any, NamedTuple, Protocol

import dm_env
import numpy as np

from dyna_cpm.core.spec import MASK, EnvSpec
from dyna_cpm.envs.adapters.spaces import spec_of
from dyna_cpm.envs.normalizers import layers
from dyna_cpm.envs.packing import SpecError

MASK_METHOD = "action_masks"


class Answer(NamedTuple):
    observation: Any
    mask: Any = None
    reward: Any = 0.0
    terminated: bool = False
    truncated: bool = False


class Single(Protocol):
    env: Any

    def __init__(self, env: Any, seed: int): ...

    def read_spec(self) -> EnvSpec: ...

    def reset(self) -> Answer: ...

    def step(self, action: Any) -> Answer: ...

    def lift_time_limit(self, lifted: bool) -> None: ...

    def render(self) -> np.ndarray | None: ...


class DmSingle:
    def __init__(self, env: Any, seed: int):
        self.env, self._action_type = env, getattr(env.action_spec(), "dtype", np.dtype(int)).type

    def read_spec(self) -> EnvSpec:
        limit = getattr(self.env, "time_limit", None)
        return spec_of(self.env.observation_spec(), self.env.action_spec(), limit)

    def reset(self) -> Answer:
        return Answer(_timestep(self.env.reset()).observation)

    def step(self, action: Any) -> Answer:
        kind, reward, discount, observation = _timestep(self.env.step(self._action_type(action)))
        if kind == dm_env.StepType.FIRST:
            raise SpecError("a FIRST step in the middle of an episode")
        is_last = kind == dm_env.StepType.LAST
        if discount != 1 and not (is_last and discount == 0):
            raise SpecError(
                f"the discount {discount} (give 0 on a LAST step that ends an episode and 1 on "
                "any other step, and set --discount)"
            )
        return Answer(observation, None, reward, is_last and discount == 0, is_last)

    def lift_time_limit(self, lifted: bool) -> None:
        """dm_env has no way to."""

    def render(self) -> None:
        return None


class GymnasiumSingle:
    def __init__(self, env: Any, seed: int):
        from gymnasium.wrappers import TimeLimit

        self.env, self._seed = env, seed
        self._has_mask_method = env.has_wrapper_attr(MASK_METHOD)
        self._limiters = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
        # One with a step of its own may do more than count, and is left to cut.
        self._liftable = [x for x in self._limiters if type(x).step is TimeLimit.step]

    def read_spec(self) -> EnvSpec:
        limit = min((layer._max_episode_steps for layer in self._limiters), default=None)
        limit = limit or getattr(self.env.unwrapped, "time_limit", None)
        first, spaces = self.reset(), (self.env.observation_space, self.env.action_space)
        return spec_of(*spaces, limit, first.mask is not None, first.observation)

    def reset(self) -> Answer:
        answer, self._seed = self.env.reset(seed=self._seed), None
        if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)):
            raise SpecError("no pair of an observation and an info dict from reset")
        return Answer(answer[0], self._mask(answer[1]))

    def step(self, action: Any) -> Answer:
        answer = self.env.step(action)
        if len(answer) != 5:
            raise SpecError(f"{len(answer)} values from step, where Gymnasium asks for 5")
        observation, reward, terminated, truncated, info = answer
        return Answer(observation, self._mask(info), reward, terminated, truncated)

    def lift_time_limit(self, lifted: bool) -> None:
        for layer in self._liftable:
            if lifted:
                layer.step = layer.env.step
            else:
                vars(layer).pop("step", None)

    def render(self) -> np.ndarray | None:
        return self.env.render() if self.env.render_mode == "rgb_array" else None

    def _mask(self, info: dict[str, Any]) -> Any:
        return self.env.get_wrapper_attr(MASK_METHOD)() if self._has_mask_method else info.get(MASK)


def _timestep(answer: Any) -> dm_env.TimeStep:
    if not isinstance(answer, dm_env.TimeStep):
        raise SpecError(f"a {type(answer).__name__} in place of a dm_env.TimeStep")
    return answer
