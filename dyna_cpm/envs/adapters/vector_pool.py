"""A Gymnasium vector environment as a pool, under each of its auto-reset modes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from jaxtyping import Int

from dyna_cpm.core.spec import MASK, EnvSpec
from dyna_cpm.envs.adapters.singles import MASK_METHOD
from dyna_cpm.envs.adapters.spaces import spec_of
from dyna_cpm.envs.normalizers import Normalizers
from dyna_cpm.envs.packing import as_array, take_apart
from dyna_cpm.envs.pools import Moves, Pool, PoolSettings


def vector_spec(env: Any) -> EnvSpec:
    first, info = env.reset(seed=0)
    told_mask = MASK in _by_key(info) or _all_have(env, MASK_METHOD)
    spaces = env.single_observation_space, env.single_action_space
    return spec_of(*spaces, _time_limit(env), told_mask, first)


def _time_limit(env: Any) -> int | None:
    """The registry's figure in `env.spec` is not updated by a limit given to `make_vec`."""
    if _all_have(env, "_max_episode_steps"):
        return max(env.unwrapped.call("get_wrapper_attr", "_max_episode_steps"))
    return getattr(env.unwrapped, "max_episode_steps", None) or getattr(env, "time_limit", None)


class VectorPool(Pool):
    def __init__(
        self,
        name: str,
        spec: EnvSpec,
        settings: PoolSettings,
        make: Callable[[int], Any],
        owned: bool,
    ):
        super().__init__(name, spec, settings)
        self._seed, self._owned = settings.draw_seeds()[0], owned
        with self._blamed():
            env = self._env = make(self._seed)
            self._has_mask_method = _all_have(env, MASK_METHOD)
            # The attribute is the object's own; `metadata` may belong to its class.
            stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
            self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
        self._restarting, self.normalizers = np.zeros(settings.size, bool), Normalizers([env])

    def reset(self) -> tuple:
        self._restarting[:], self.lengths[:] = False, 0
        with self._blamed():
            arrays, self._seed = self._read(*self._env.reset(seed=self._seed)), None
        return self._packed(arrays, ~self._restarting, ~self._restarting)

    def step(self, actions: Int[np.ndarray, "N"]) -> Moves:
        with self._blamed():
            seen, reward, terminated, truncated, info = self._env.step(
                self._in_users_terms(actions)
            )
            reward, terminated = np.array(reward, np.float32), np.array(terminated, bool)
            truncated, moved = np.array(truncated, bool) & ~terminated, ~self._restarting
            last = following = self._read(seen, info)
            over = terminated | truncated
            if self._mode == AutoresetMode.NEXT_STEP:
                self._restarting = over
            elif self._mode == AutoresetMode.SAME_STEP and truncated.any():
                last = self._finals(following, _by_key(info), truncated)
            elif self._mode == AutoresetMode.DISABLED and over.any():
                fresh = self._read(*self._env.reset(options={"reset_mask": over}))
                pairs = zip(fresh, last, strict=True)
                following = [np.where(over, new.T, old.T).T for new, old in pairs]
        observation = self._packed(following, ~(self._restarting & terminated), ~self._restarting)
        final = observation if last is following else self._packed(last, ~terminated, ~over)
        return self._count(Moves(final, observation, reward, terminated, truncated, moved))

    def render(self) -> np.ndarray | None:
        with self._blamed():
            return self._env.render()[0] if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.normalizers.thaw()
        if self._owned:
            self._env.close()

    def _read(self, observations: Any, info: dict[str, Any]) -> list[np.ndarray]:
        mask = self._env.unwrapped.call(MASK_METHOD) if self._has_mask_method else _masks(info)
        parts, size = self.spec.parts, self.settings.size
        values = zip(parts, take_apart(self.spec, observations, mask), strict=True)
        return [as_array(part, value, (size,)).copy() for part, value in values]

    def _finals(
        self, arrays: list[np.ndarray], info: dict[str, Any], truncated: np.ndarray
    ) -> list:
        """`arrays`, with each cut episode's last observation in place of the next one's first."""
        arrays, masks = [array.copy() for array in arrays], _masks(info["final_info"])
        # A method tells only the new episode's mask, which then has to stand in.
        masks = arrays[-1] if self._has_mask_method else masks
        for index in np.flatnonzero(truncated):
            mask = None if masks is None else masks[index]
            values = take_apart(self.spec, info["final_obs"][index], mask)
            for array, part, value in zip(arrays, self.spec.parts, values, strict=True):
                array[index] = as_array(part, value)
        return arrays


def _all_have(env: Any, attribute: str) -> bool:
    call = getattr(env.unwrapped, "call", None)
    return call is not None and all(call("has_wrapper_attr", attribute))


def _by_key(info: Any) -> dict[str, Any]:
    """Undoes the wrapper DictInfoToList, for the keys that matter here."""
    if not isinstance(info, list):
        return info
    keys = [key for key in (MASK, "final_obs") if any(key in own for own in info)]
    found: dict[str, Any] = {k: np.fromiter((own.get(k) for own in info), object) for k in keys}
    if "final_obs" in found:
        found["final_info"] = _by_key([own.get("final_info", {}) for own in info])
    return found


def _masks(info: dict[str, Any]) -> np.ndarray | None:
    """Masks given as lists arrive as objects, with None for an environment that gave none."""
    masks = _by_key(info).get(MASK)
    if masks is None or masks.dtype != object:
        return masks
    blank = np.zeros_like(next(mask for mask in masks if mask is not None))
    return np.array([blank if mask is None else mask for mask in masks])
