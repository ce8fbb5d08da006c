"""MinAtar through pgx, with sticky actions and the minimal action set."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import pgx
from jaxtyping import Array, Int, PRNGKeyArray

from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Observation, Outcome


@cache
def _load(game: str) -> pgx.Env:
    with jax.ensure_compile_time_eval():
        return pgx.make(f"minatar-{game}")  # pyright: ignore[reportArgumentType]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MinAtar:
    game: str = field(metadata={"static": True})
    spec: EnvSpec = field(metadata={"static": True})

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]:
        state = _load(self.game).init(key)
        return state, state.observation

    def step(self, state: Any, action: Int[Array, ""], key: PRNGKeyArray) -> tuple[Any, Outcome]:
        state = _load(self.game).step(state, action, key)
        return state, Outcome(state.observation, state.rewards[0], state.terminated)
