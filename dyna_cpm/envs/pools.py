"""Pools: environments that a Python loop steps together, whatever runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.errors import EnvError, NonFiniteError, origin
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.normalizers import Moments, Normalizers
from dyna_cpm.envs.packing import SpecError, faults, pack


class Moves(NamedTuple):
    """One step of each of N environments."""

    last: Any
    """The observation that the step led to. After an ending it means nothing."""
    observation: Any
    """The one to act on next, which may begin a new episode."""
    reward: Float[np.ndarray, "N"]
    terminated: Bool[np.ndarray, "N"]
    truncated: Bool[np.ndarray, "N"]
    moved: Bool[np.ndarray, "N"]
    """False where the action was ignored: the environment restarted, waited or could not go on."""


@dataclass(frozen=True)
class PoolSettings:
    """What a pool is wanted for."""

    size: int
    seeds: tuple[int, ...]
    """The run's seed, and whatever else should give this pool random numbers of its own."""
    restarts: bool
    """Otherwise each environment plays one episode for each `reset`, past any limit that it can."""
    threads: bool = True
    render: bool = False
    steps_before: int = 0

    def draw_seeds(self) -> list[int]:
        return (np.random.SeedSequence(self.seeds).generate_state(self.size) >> 1).tolist()


class Pool(ABC):
    def __init__(self, name: str, spec: EnvSpec, settings: PoolSettings):
        self.name, self.spec, self.settings = name, spec, settings
        self.lengths = np.zeros(settings.size, int)
        """Steps into each episode."""
        self.normalizers, self._steps = Normalizers([]), settings.steps_before

    @abstractmethod
    def reset(self) -> Any:
        """The first observations of new episodes."""

    @abstractmethod
    def step(self, actions: Int[np.ndarray, "N"]) -> Moves: ...

    @abstractmethod
    def close(self) -> None: ...

    def render(self) -> np.ndarray | None:
        """The first environment's own picture of itself, if it draws one."""
        return None

    def _in_users_terms(self, actions: Int[np.ndarray, "N"]) -> np.ndarray:
        if (form := self.spec.action) is None:
            return actions
        chosen = [self.spec.actions[action] for action in actions]
        return np.array(chosen, form.dtype).reshape(-1, *form.shape)

    def _packed(self, arrays: list[np.ndarray], matters: np.ndarray, deciding: np.ndarray) -> tuple:
        with np.errstate(over="ignore", invalid="ignore"):
            packed = pack(self.spec, arrays, matters.shape)
            for fault, rows in faults(self.spec, packed, deciding).items():
                if (rows := rows & matters).any():
                    raise self._failure(SpecError(fault), int(rows.argmax()))
        return packed

    def _count(self, moves: Moves) -> Moves:
        if not (finite := np.isfinite(moves.reward)).all():
            place = self._place(int(finite.argmin()))
            raise NonFiniteError(f"The environment {self.name} gave a non-finite reward {place}.")
        self.lengths = np.where(moves.terminated | moves.truncated, 0, self.lengths + moves.moved)
        self._steps += int(moves.moved.sum())
        return moves

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._failure(error, None) from error

    def _failure(self, error: Exception, index: int | None) -> EnvError:
        if isinstance(error, SpecError):
            return EnvError(f"The environment {self.name} gave {error}, {self._place(index)}.")
        return EnvError(f"The environment {self.name} raised {origin(error)} {self._place(index)}.")

    def _place(self, index: int | None) -> str:
        phase = "" if self.settings.restarts else " of its evaluation"
        if index is None:
            return f"at step {self._steps + 1:,}{phase}"
        within = f"step {self.lengths[index] + 1:,} of an episode of copy {index}"
        return f"at step {self._steps + index + 1:,}{phase} ({within})"


class RestartedPool(Pool):
    """Of environments that do not restart by themselves."""

    def reset(self) -> Any:
        self._waiting, self.lengths[:] = np.zeros(self.settings.size, bool), 0
        return self._restart(~self._waiting)

    def step(self, actions: Int[np.ndarray, "N"]) -> Moves:
        moves = self._advance(actions, ~self._waiting)
        if self.settings.restarts:
            is_late = ~moves.terminated & (self.lengths + 1 >= self.spec.time_limit)
            moves = moves._replace(truncated=moves.truncated | is_late)
        over = self._count(moves).terminated | moves.truncated
        if self.settings.restarts and over.any():
            return moves._replace(observation=self._restart(over))
        self._waiting |= over
        return moves

    @abstractmethod
    def _advance(self, actions: Int[np.ndarray, "N"], which: Bool[np.ndarray, "N"]) -> Moves: ...

    @abstractmethod
    def _restart(self, which: Bool[np.ndarray, "N"]) -> Any:
        """Everyone's observation."""


@dataclass(frozen=True)
class HostEnv:
    """An environment that a Python loop steps."""

    spec: EnvSpec
    make_pool: Callable[[PoolSettings], Pool]
    size: int | None
    """How many copies a pool has, where that cannot be chosen."""
    example: Any
    """An observation."""
    moments: Sequence[Moments] = ()
    """For each agent, what the normalising wrappers learned in its training."""
    frozen: bool = False
    """Whether they then learn no more. In an evaluation they never do."""

    def open(self, settings: PoolSettings, agent: int = 0) -> Pool:
        pool = self.make_pool(settings)
        if self.moments:
            pool.normalizers.restore(self.moments[agent], self.frozen or not settings.restarts)
        return pool
