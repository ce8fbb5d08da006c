"""The history: an episode's latest steps, its first step and its totals, kept as they came.

Nothing in it is learned. So a replayed one is never stale, and no gradient has to reach back to
the step that mattered.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dyna_cpm.agent.networks.inputs import one_hot_categories
from dyna_cpm.core.sizes import HistoryLayout
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Percept

TOTAL_SCALE = 8.0
"""Totals up to about this are read as they are, and larger ones by their logarithm."""
LARGEST_REWARD = 5.0
"""After arcsinh. The first reward of a run comes before there is a unit for it."""


class History(NamedTuple):
    recent: Float[Array, "D N"]
    opening: Float[Array, "N"]
    total: Float[Array, "N"]

    @classmethod
    def blank(cls, spec: EnvSpec, steps: int) -> "History":
        row = jnp.zeros(HistoryLayout.of(spec).size, "float32")
        return cls(jnp.zeros((steps, len(row)), "float32"), row, row)


def unroll_history(
    spec: EnvSpec, history: History, percepts: Percept
) -> tuple[Float[Array, "T F"], History]:
    """What can be read at each of these prepared percepts. A reward of NaN is one not told."""
    layout = HistoryLayout.of(spec)
    # Neighbouring steps are often alike, and at full size would together take too large a step.
    fading = (1 + np.arange(len(history.recent), dtype=np.float32)[:, None]) ** -0.5

    def step(history: History, now: tuple[Array, Array, Array]) -> tuple[History, Array]:
        row, first, is_told = now
        recent, total = (jnp.where(first, 0.0, x) for x in (history.recent, history.total))
        history = History(
            recent=jnp.concatenate([row[None], recent[:-1]]),
            opening=jnp.where(first, row, history.opening),
            total=total + row,
        )
        totals = 2 * jnp.arcsinh(history.total / TOTAL_SCALE)
        read = jnp.concatenate([history.recent * fading, history.opening[None], totals[None]])
        is_readable = is_told | (jnp.arange(layout.size) >= layout.rewards)
        return history, jnp.append(jnp.where(is_readable, read, 0.0).ravel(), ~is_told)

    rows, is_told = jax.vmap(lambda percept: _row(spec, layout, percept))(percepts)
    history, read = jax.lax.scan(step, history, (rows, percepts.first, is_told))
    return read, history


def _row(
    spec: EnvSpec, layout: HistoryLayout, percept: Percept
) -> tuple[Float[Array, "N"], Bool[Array, ""]]:
    """The reward, in the place of the action that earned it; that action; the observation."""
    assert percept.previous_reward is not None
    is_told = percept.first | ~jnp.isnan(percept.previous_reward)
    reward = jnp.where(is_told & ~percept.first, percept.previous_reward, 0.0)
    reward = jnp.clip(jnp.arcsinh(reward), -LARGEST_REWARD, LARGEST_REWARD)
    parts = [reward[None]]
    if layout.actions:
        action = jax.nn.one_hot(percept.previous_action, layout.actions) * ~percept.first
        parts = [reward * action, action]
    if layout.numbers:
        parts.append(one_hot_categories(spec, percept.observation.arrays[-1]))
    return jnp.concatenate(parts), is_told
