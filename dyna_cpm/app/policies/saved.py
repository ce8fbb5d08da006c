"""What every saved policy offers to a program of the user's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np
from jaxtyping import Bool, Float

from dyna_cpm.core.arrays import greedy, namespace
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.sampling import choose
from dyna_cpm.data.decided_tables import with_decisions
from dyna_cpm.data.decisions import TablePolicy
from dyna_cpm.data.layout import Layout, Renames, Source
from dyna_cpm.data.schema import as_mapping

ONLY_STEPS = "A policy over options decides only one step at a time. Use its act method."


class PolicyDecision(NamedTuple):
    action: Any
    probabilities: Float[np.ndarray, "A"]
    """In the order of the policy's `actions`."""
    value: Any
    """The discounted return that the policy expects from here."""


class PolicyMemory(NamedTuple):
    """What a policy carries from one step of an episode to the next."""

    state: Any
    action: Any
    """The last one's place in `actions`."""


class Past(NamedTuple):
    """The rest of a `Percept`."""

    first: Any
    action: Any
    reward: Any


class SavedPolicy(ABC):
    """Draws from the learned probabilities, or takes the likeliest. It adds no exploration."""

    def __init__(self, actions: Sequence[Any], seed: int | None, deterministic: bool):
        self.actions, self.deterministic = list(actions), deterministic
        self._memory: PolicyMemory | None = None
        self._episode_column, self._episode = "episode", None
        self._rng = np.random.default_rng(seed)

    def act(self, timestep: Any, action_mask: Any = None, reward: float | None = None) -> Any:
        """The action for one episode at a time, from a dm_env.TimeStep or a plain observation.

        Memory resets on a first step, on `reset`, and when a row's `episode` changes.
        """
        row = as_mapping(timestep) if not hasattr(timestep, "step_type") else None
        episode = row.get(self._episode_column) if isinstance(row, Mapping) else None
        if episode is not None and episode != self._episode:
            self._memory, self._episode = None, episode
        decision, self._memory = self.step(self._memory, timestep, None, action_mask, reward)
        return decision.action

    def reset(self) -> None:
        """The next observation that `act` is given begins an episode."""
        self._memory = None

    def decide(self, table: Source, *, columns: Renames = None, decimal: str | None = None) -> Any:
        """The table, with `action` and `prob_<action>` added. A file gives a polars DataFrame.

        Args:
            table: A pandas, polars or Arrow table, or a file, with the observation columns.
            columns: Its own names for episode, step and action, if not those of the log.
            decimal: Its decimal mark, where a file leaves it in doubt.
        """
        return with_decisions(
            self.on_tables(), table, Layout.of(columns, decimal=decimal), self._rng
        )

    def on_tables(self) -> TablePolicy:
        policy = self._on_tables()

        def step(*rows: Any) -> tuple:
            probabilities, *rest = policy.step(*rows)
            return self._as_followed(probabilities), *rest

        return policy._replace(step=step)

    def initial_memory(self, episodes: int) -> PolicyMemory:
        """For `step_batch`. An action of -1 marks an episode that has yet to begin."""
        return PolicyMemory(self._blank_batch(episodes), np.full(episodes, -1, np.int32))

    def step_batch(
        self,
        memory: PolicyMemory,
        observations: Any,
        first: Any = False,
        key: Any = None,
        action_mask: Any = None,
        reward: Any = None,
    ) -> tuple[PolicyDecision, PolicyMemory]:
        """One decision in each of N episodes. For a run of train it works under `jax.jit`.

        Args:
            memory: From `initial_memory`, or from the previous call.
            observations: As for `step`, with a first axis of N on every array.
            first: Which of them begin a new episode.
            key: A JAX key for the draws. Under `jit` it is needed, unless `deterministic`.
            action_mask: Which actions are allowed, where the observations do not say.
            reward: What each one's last action earned. Without it the policy does as it can.
        """
        first = first if hasattr(first, "shape") else np.array(first)
        first = (memory.action < 0) | (first != 0) | (not self._is_sequential)
        past = Past(first, memory.action * ~first, _rewards(reward, first.shape))
        probabilities, value, state = self._decide_batch(
            memory.state, observations, action_mask, past
        )
        probabilities = self._as_followed(probabilities)
        xp, shape = namespace(probabilities), value.shape
        if key is not None:
            import jax

            draws = jax.random.uniform(key, shape, np.float32)
        elif xp is np or self.deterministic:
            draws = xp.asarray(self._rng.random(shape, np.float32))
        else:
            raise UserError("Under jit, step_batch would repeat its draws. Give it a key.")
        index = xp.asarray(choose(probabilities, draws), np.int32)
        decision = PolicyDecision(xp.asarray(self.actions)[index], probabilities, value)
        return decision, PolicyMemory(state, index)

    def step(
        self,
        memory: PolicyMemory | None,
        timestep: Any,
        executed_action: Any = None,
        action_mask: Any = None,
        reward: float | None = None,
    ) -> tuple[PolicyDecision, PolicyMemory]:
        """One decision, for callers that keep a memory for each of several episodes.

        Args:
            memory: What the previous call returned; None at the start.
            timestep: What the environment last returned, or the plain observation.
            executed_action: The action that led to `timestep`, if not the one that was decided.
            action_mask: Which actions are allowed, where the observation does not say.
            reward: With a plain observation, what the last action earned.
        """
        if not hasattr(timestep, "step_type"):
            timestep = dm_env.transition(reward, timestep)
        state, previous = None, None
        if (
            memory is not None
            and self._is_sequential
            and timestep.step_type != dm_env.StepType.FIRST
        ):
            state, previous = memory
            if executed_action is not None:
                previous = self._action_index(executed_action, "executed_action")
        reward = None if previous is None else timestep.reward
        past = Past(previous is None, previous or 0, _rewards(reward, ()))
        probabilities, value, state = self._decide(state, timestep.observation, action_mask, past)
        probabilities = self._as_followed(probabilities)
        index = int(self._rng.choice(len(probabilities), p=probabilities))
        return PolicyDecision(self.actions[index], probabilities, value), PolicyMemory(state, index)

    @property
    def _is_sequential(self) -> bool:
        return True

    @abstractmethod
    def _decide(
        self, memory: Any, observation: Any, mask: Any, past: Past
    ) -> tuple[np.ndarray, float, Any]:
        """Probabilities, value and new memory."""

    def _decide_batch(
        self, memory: Any, observations: Any, mask: Any, past: Past
    ) -> tuple[Any, Any, Any]:
        raise UserError(ONLY_STEPS)

    def _blank_batch(self, episodes: int) -> Any:
        raise UserError(ONLY_STEPS)

    def _on_tables(self) -> TablePolicy:
        raise UserError(ONLY_STEPS)

    def _as_followed(self, probabilities: Any) -> Any:
        return greedy(probabilities) if self.deterministic else probabilities

    def _allowed_by(self, mask: Any) -> Bool[np.ndarray, "A"]:
        allowed = np.ones(len(self.actions), bool) if mask is None else np.asarray(mask, bool)
        if allowed.shape != (len(self.actions),) or not allowed.any():
            raise UserError(
                f"action_mask is {mask!r}; it needs {len(self.actions)} entries, and one allowed."
            )
        return allowed

    def _action_index(self, action: Any, name: str) -> int:
        action = tuple(np.ravel(action).tolist()) if np.ndim(action) else action
        if action not in self.actions:
            raise UserError(f"{name} is {action!r}; it must be one of {self.actions[:20]}.")
        return self.actions.index(action)


def _rewards(given: Any, shape: tuple[int, ...]) -> Any:
    """NaN stands for one that is not told."""
    if given is None:
        return np.full(shape, np.nan, np.float32)
    rewards = given if hasattr(given, "__array_namespace__") else np.asarray(given)
    if rewards.dtype.kind not in "biuf" or rewards.size != math.prod(shape):
        raise UserError(f"The reward is {given!r}. Give one number for each episode.")
    return rewards.astype(np.float32).reshape(shape)
