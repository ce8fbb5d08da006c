"""MuZero's pUCT search, with the chance nodes of appendix G. With one z it is plain MuZero.

A node is a model state h: a chance node together with the decision under each z, so a step takes
one level and one evaluation of the network. Selection at a node depends on that node alone, and
changes only when a backup passes through. So a backup also records where the next descent from
there would end, and no simulation walks down the tree.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from dyna_cpm.core.protocols import Model
from dyna_cpm.core.types import NEVER_LOGIT, View
from dyna_cpm.search.tree import Chance, Findings, inner_logits

PB_C_INIT, PB_C_BASE = 1.25, 19652.0
UNIFORM_SHARE = 0.25
"""Of each prior: the mean of MuZero's root noise. A sharp policy would hide every other action."""
SHALLOW = 8
"""Up to this many steps a backup has a fixed length, for which a GPU need not ask the host."""
NOWHERE, ROOT = 0, 1
"""Row 0 is the root's parent. A backup that has finished writes there while others go on."""


class _Node(NamedTuple):
    """All floats, so that it is one row of one array: a level costs one gather and one scatter."""

    chance: Chance
    prior: Float[Array, "Z A"]
    visits: Float[Array, "Z A"]
    values: Float[Array, "Z A"]
    leaves: Float[Array, "Z A"]
    """Where a descent through each edge would end; this node if the edge has no child."""
    next_edge: Float[Array, ""]
    parent: Float[Array, ""]
    parent_edge: Float[Array, ""]
    steps: Float[Array, ""]


class _Message(NamedTuple):
    """What a node tells its parent."""

    to: Float[Array, ""]
    edge: Float[Array, ""]
    value: Float[Array, ""]
    leaf: Float[Array, ""]


def mcts(
    model: Model,
    s: Float[Array, "S"],
    logits: Float[Array, "A"],
    discount: float,
    steps: int,
    simulations: int,
    resolution: Float[Array, ""] | float = 1e-8,
) -> Findings:
    """Looks at most `steps` actions ahead. The first simulations try each root action once.

    Values are scaled by their range among siblings, or by `resolution` if that is more.
    """
    actions, settle = len(logits), partial(_settle, resolution)

    def expand(h: Array, row: Array, parent: Array, edge: Array, depth: Array) -> tuple:
        chance = Chance.at(model, discount, h)
        prior = _prior(inner_logits(model, h, len(chance.anchor)))
        zero = jnp.zeros_like(prior)
        # At the limit an edge gets no child, and a descent that takes it ends in the parent.
        leaves = zero + jnp.where(depth < steps, row, parent)
        return settle(_Node(chance, prior, zero, zero, leaves, edge, parent, edge, depth))

    edges = jnp.arange(actions, dtype=jnp.float32)
    states = jax.vmap(partial(model.start, s))(jnp.arange(actions))
    one = jnp.ones(())
    children, told = jax.vmap(expand, (0, 0, None, 0, None))(
        states, ROOT + 1 + edges, ROOT * one, edges, one
    )
    blank = jax.tree.map(lambda x: jnp.zeros_like(x[0]), children)
    unpack, only = ravel_pytree(blank)[1], jax.nn.one_hot(0, len(blank.prior))
    root, message = settle(
        blank._replace(
            chance=blank.chance._replace(chances=only),
            prior=blank.prior + _prior(logits),
            visits=blank.visits + (logits > NEVER_LOGIT),
            values=blank.values + told.value,
            leaves=blank.leaves + told.leaf,
        )
    )
    spare = max(simulations - actions, 0)
    first_rows = jnp.stack([_pack(blank), _pack(root)]), jax.vmap(_pack)(children)
    tree = jnp.pad(jnp.concatenate(first_rows), [(0, spare), (0, 0)])
    states = jnp.pad(states, [(ROOT + 1, spare), (0, 0)])

    def back_up(carry: tuple[Array, _Message]) -> tuple[Array, _Message]:
        tree, message = carry
        row = message.to.astype(jnp.int32)
        node = unpack(tree[row])
        through = jnp.arange(node.prior.size).reshape(node.prior.shape) == message.edge
        node, onward = settle(
            node._replace(
                visits=node.visits + through,
                values=jnp.where(through, message.value, node.values),
                leaves=jnp.where(through, message.leaf, node.leaves),
            )
        )
        leaf = jnp.where(row == NOWHERE, message.leaf, onward.leaf)
        return tree.at[row].set(_pack(node)), onward._replace(leaf=leaf)

    def simulate(row: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tree, states, leaf = carry
        parent = unpack(tree[leaf.astype(jnp.int32)])
        z, action = jnp.divmod(parent.next_edge.astype(jnp.int32), actions)
        h = model.step(states[leaf.astype(jnp.int32)], View(z), action)
        node, message = expand(h, row * one, leaf, parent.next_edge, parent.steps + 1)
        climbing = jax.lax.dynamic_update_index_in_dim(tree, _pack(node), row, 0), message
        if steps <= SHALLOW:
            tree, message = jax.lax.fori_loop(0, steps, lambda _, x: back_up(x), climbing)
        else:
            tree, message = jax.lax.while_loop(_is_climbing, back_up, climbing)
        return tree, jax.lax.dynamic_update_index_in_dim(states, h, row, 0), message.leaf

    if steps == 1:
        return Findings(told.value, jnp.where(logits > NEVER_LOGIT, told.value, -jnp.inf))
    used = ROOT + 1 + actions
    tree, _, _ = jax.lax.fori_loop(used, used + spare, simulate, (tree, states, message.leaf))
    root = unpack(tree[ROOT])
    values, visits = root.values[0], root.visits[0]
    # The most visited action, and among equals the best.
    most = visits == visits.max()
    best = most & (values == jnp.max(values, where=most, initial=-jnp.inf))
    return Findings(values, jnp.where(visits > 0, visits + best / 2, -jnp.inf))


def _settle(resolution: Float[Array, ""] | float, node: _Node) -> tuple[_Node, _Message]:
    """Works out the node's value, and the edge that the next descent will take."""
    count = 1 + node.visits.sum(-1)
    outcomes = (node.chance.anchor + jnp.sum(node.visits * node.values, axis=-1)) / count
    # In place of sampling, z takes turns in proportion to p(z|h).
    z = jnp.argmax(node.chance.chances / count)
    prior, visits, count = node.prior[z], node.visits[z], count[z]
    values = jnp.where(visits > 0, node.values[z], outcomes[z])
    spread = jnp.maximum(jnp.ptp(jnp.where(prior > 0, values, values[prior.argmax()])), resolution)
    urge = (PB_C_INIT + jnp.log1p(count / PB_C_BASE)) * jnp.sqrt(count) * prior / (1 + visits)
    action = jnp.argmax(jnp.where(prior > 0, values + spread * urge, -jnp.inf))
    value, leaf = node.chance.action_value(outcomes), node.leaves[z, action]
    node = node._replace(next_edge=(z * len(prior) + action).astype(jnp.float32))
    return node, _Message(node.parent, node.parent_edge, value, leaf)


def _prior(logits: Float[Array, "*batch A"]) -> Float[Array, "*batch A"]:
    uniform = jax.nn.softmax(jnp.where(logits > NEVER_LOGIT, 0.0, NEVER_LOGIT))
    return (1 - UNIFORM_SHARE) * jax.nn.softmax(logits) + UNIFORM_SHARE * uniform


def _pack(node: _Node) -> Float[Array, "F"]:
    return ravel_pytree(node)[0]


def _is_climbing(carry: tuple[Array, _Message]) -> Bool[Array, ""]:
    return _anywhere(carry[1].to != NOWHERE)


@custom_vmap
def _anywhere(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """One flag for a whole batch. A loop on a flag for each search would copy the trees."""
    return flag


@_anywhere.def_vmap
def _anywhere_in_batch(size: int, is_batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return _anywhere(flag.any()), False
