"""A pool of separate dm_env or Gymnasium environments."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from jaxtyping import Int

from dyna_cpm.core.errors import EnvError
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.adapters.singles import Answer, Single
from dyna_cpm.envs.normalizers import Normalizers
from dyna_cpm.envs.packing import SpecError, as_array, take_apart
from dyna_cpm.envs.pools import Moves, PoolSettings, RestartedPool

SLOW_STEP = 3e-4
"""Seconds. Quicker steps gain less from threads than it costs to hand them over."""
SLOW_ROUNDS = 3
MAX_THREADS = 64


class SinglesPool(RestartedPool):
    """Steps its environments in threads once they prove slow, with the same results."""

    def __init__(
        self,
        name: str,
        spec: EnvSpec,
        settings: PoolSettings,
        make: Callable[[int], Single],
        owned: bool,
    ):
        super().__init__(name, spec, settings)
        with self._blamed():
            self._envs = [make(seed) for seed in settings.draw_seeds()]
        for env in self._envs:
            env.lift_time_limit(not settings.restarts)
        self._owned, self._slow_rounds, self._threads = owned, 0, None
        self._arrays = [np.zeros((settings.size, *p.shape), p.dtype) for p in spec.parts]
        self.normalizers = Normalizers([single.env for single in self._envs])

    def _advance(self, actions: Int[np.ndarray, "N"], which: np.ndarray) -> Moves:
        moved, chosen = which.copy(), self._in_users_terms(actions)
        chosen = chosen.tolist() if chosen.ndim == 1 else chosen
        reward = np.zeros(len(moved), np.float32)
        terminated, truncated = np.zeros((2, len(moved)), bool)

        def step_one(index: int) -> None:
            try:
                answer = self._envs[index].step(chosen[index])
                reward[index], terminated[index] = _number(answer.reward), answer.terminated
                if not answer.terminated:
                    self._keep(index, answer)
                    truncated[index] = answer.truncated
            except Exception:
                # An environment owes nothing past its time limit: one that fails there is cut.
                if self.settings.restarts or self.lengths[index] < self.spec.time_limit:
                    raise
                truncated[index], moved[index] = True, False

        began = time.perf_counter()
        self._each(step_one, moved)
        self._pace((time.perf_counter() - began) / max(moved.sum(), 1))
        goes_on = ~terminated & ~truncated & (self.lengths + 1 < self.spec.time_limit)
        last = self._packed(self._arrays, moved & ~terminated, goes_on)
        return Moves(last, last, reward, terminated, truncated, moved)

    def render(self) -> np.ndarray | None:
        with self._blamed():
            return self._envs[0].render()

    def close(self) -> None:
        self.normalizers.thaw()
        if self._threads is not None:
            self._threads.shutdown()
        for env in self._envs:
            env.lift_time_limit(False)
            if self._owned and hasattr(env.env, "close"):
                env.env.close()

    def _restart(self, which: np.ndarray) -> tuple:
        self._each(lambda index: self._keep(index, self._envs[index].reset()), which)
        return self._packed(self._arrays, which, which)

    def _keep(self, index: int, answer: Answer) -> None:
        values = take_apart(self.spec, answer.observation, answer.mask)
        for array, part, value in zip(self._arrays, self.spec.parts, values, strict=True):
            array[index] = as_array(part, value)

    def _each(self, job: Callable[[int], None], which: np.ndarray) -> None:
        def blamed(index: int) -> None:
            try:
                job(index)
            except Exception as error:
                hint = " It ran in a thread; acting.threads = false would prevent that."
                failure = f"{self._failure(error, index)}{hint if self._threads else ''}"
                raise EnvError(failure) from error

        list((self._threads.map if self._threads else map)(blamed, np.flatnonzero(which).tolist()))

    def _pace(self, seconds: float) -> None:
        self._slow_rounds = self._slow_rounds + 1 if seconds > SLOW_STEP else 0
        may_start = self.settings.threads and self._threads is None and len(self._envs) > 1
        if may_start and self._slow_rounds >= SLOW_ROUNDS:
            self._threads = ThreadPoolExecutor(min(len(self._envs), MAX_THREADS))


def _number(reward: Any) -> float:
    if isinstance(reward, float | int):
        return reward
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise SpecError(f"the reward {reward!r}, which is not one number")
    return array.item()
