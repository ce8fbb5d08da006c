"""A ring of recent rows for each actor, kept on the device.

The buffer is a `Step` whose arrays have shape [rows, actors, ...]. The caller counts the rows
written, which is the same for every seed.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from dyna_cpm.core.types import Step


def empty(steps: Step, rows: int) -> Step:
    """A buffer of at least `rows` rows, for writes shaped like `steps`: [T, actors, ...]."""
    rows += -rows % steps.valid.shape[0]
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), steps)


def write(buffer: Step, written: Int[Array, ""], steps: Step) -> Step:
    """Appends `steps` after `written` rows, in place of the oldest."""
    row = written % buffer.valid.shape[0]
    return jax.tree.map(
        lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, row, axis=0), buffer, steps
    )


def interrupt(buffer: Step, written: int) -> Step:
    """Cuts each actor's episode at its newest row, whose successor will never come."""
    row = ..., (written - 1) % buffer.valid.shape[-2], slice(None)
    return buffer._replace(valid=buffer.valid.at[row].set(buffer.terminated[row]))


def sample(
    buffer: Step, written: Int[Array, ""], count: int, length: int, key: PRNGKeyArray
) -> Step:
    """`count` windows of `length` transitions: [count, length + 1, ...], memory [count, ...].

    While the buffer holds less than a window, the rows with no successor are marked as not valid.
    """
    rows, actors = buffer.valid.shape
    oldest = jnp.maximum(written - rows, 0)
    starts = jnp.maximum(written - length - oldest, 1)
    place = jax.random.randint(key, (count, 1), 0, starts * actors)
    time, actor = oldest + place // actors + jnp.arange(length + 1), place % actors
    windows = jax.tree.map(lambda x: x[time % rows, actor], buffer._replace(memory=()))
    memory = jax.tree.map(lambda x: x[time[:, 0] % rows, actor[:, 0]], buffer.memory)
    return windows._replace(memory=memory, valid=windows.valid & (time + 1 < written))
