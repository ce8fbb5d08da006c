"""Expectimax: the best action under each z, and the mean over z, a level of the tree at a time."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.core.protocols import Model
from dyna_cpm.core.types import NEVER_LOGIT, View
from dyna_cpm.search.tree import Chance, Findings, inner_logits


def expectimax(
    model: Model, s: Float[Array, "S"], logits: Float[Array, "A"], discount: float, steps: int
) -> Findings:
    """Looks `steps` actions ahead. Of the root's `logits` it uses only which actions they allow."""
    actions = jnp.arange(len(logits))

    def action_value(steps: int, h: Float[Array, "H"]) -> Float[Array, ""]:
        node = Chance.at(model, discount, h)
        if steps == 1:
            return node.action_value(node.anchor)

        def after(z: Array, action: Array) -> Array:
            return action_value(steps - 1, model.step(h, View(z), action))

        indices = len(node.anchor)
        values = jax.vmap(jax.vmap(after, (None, 0)), (0, None))(jnp.arange(indices), actions)
        known = inner_logits(model, h, indices) > NEVER_LOGIT
        best = jnp.max(values, axis=-1, where=known, initial=-jnp.inf)
        return node.action_value(jnp.where(known.any(-1), best, node.anchor))

    values = jax.vmap(partial(action_value, steps))(jax.vmap(partial(model.start, s))(actions))
    return Findings(values, jnp.where(logits > NEVER_LOGIT, values, -jnp.inf))
