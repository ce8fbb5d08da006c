"""Planning from samples of an MDP: sparse sampling, and UCT."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.sampling import choose
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.tabular.lifetime import greedy

ROOTS_AT_ONCE = 128


@partial(jax.jit, static_argnums=(2, 3))
def sparse_sampling(
    env: TabularEnv, discount: float, depth: int, width: int, key: PRNGKeyArray
) -> Float[Array, "S A"]:
    """Kearns, Mansour and Ng (1999), from every state, with `width` samples of each action.

    Nodes of one depth and state share their samples, so the cost is linear in the depth.
    """

    def level(values: Array, key: Array) -> tuple[Array, None]:
        outcomes = env.reward + discount * ~env.ends * values.max(-1)[env.next_state]
        drawn = jax.random.multinomial(key, width, env.probability)
        return jnp.sum(drawn * outcomes, axis=-1) / width, None

    return jax.lax.scan(level, jnp.zeros(env.reward.shape[:2]), jax.random.split(key, depth))[0]


@partial(jax.jit, static_argnums=(2, 3))
def uct(
    env: TabularEnv, discount: float, depth: int, simulations: int, key: PRNGKeyArray
) -> Float[Array, "S A"]:
    """Kocsis and Szepesvari (2006): each state's mean returns, from a tree of its own."""
    roots = jnp.arange(len(env.start)), jax.random.split(key, len(env.start))
    search = partial(_uct_from, env, discount, depth, simulations)
    return jax.lax.map(lambda root: search(*root), roots, batch_size=ROOTS_AT_ONCE)


def _uct_from(
    env: TabularEnv,
    discount: float,
    depth: int,
    simulations: int,
    root: Int[Array, ""],
    key: PRNGKeyArray,
) -> Float[Array, "A"]:
    """Node 1 is the root. Node 0 stands for all outside the tree, where play is random."""

    def simulate(new: Array, tree: tuple) -> tuple:
        visits, totals, children, scale = tree

        def descend(carry: tuple, draws: Array) -> tuple[tuple, tuple]:
            node, state, alive = carry
            count = visits[node]
            urge = scale * jnp.sqrt(2 * jnp.log(count.sum() + 1) / count)
            scores = jnp.where((count > 0) & (node > 0), totals[node] / count + urge, jnp.inf)
            action = choose(greedy(scores), draws[0])
            edge = state, action, choose(env.probability[state, action], draws[1])
            goes_on = alive & ~env.ends[edge]
            child = goes_on * children[node, action, edge[2]]
            step = node, action, edge[2], alive * env.reward[edge]
            return (child, env.next_state[edge], goes_on), step

        draws = jax.random.uniform(jax.random.fold_in(key, new), (depth, 2))
        _, (nodes, actions, outcomes, rewards) = jax.lax.scan(descend, (1, root, True), draws)
        add_up = lambda later, reward: 2 * (reward + discount * later,)  # noqa: E731
        returns = jax.lax.scan(add_up, 0.0, rewards, reverse=True)[1]
        last = jnp.sum(nodes > 0) - 1
        return (
            visits.at[nodes, actions].add(1),
            totals.at[nodes, actions].add(returns),
            children.at[nodes[last], actions[last], outcomes[last]].set(new),
            jnp.maximum(scale, jnp.abs(returns[0])),
        )

    room = simulations + 2, *env.reward.shape[1:]
    tree = jnp.zeros(room[:2]), jnp.zeros(room[:2]), jnp.zeros(room, jnp.int32), jnp.full((), 1e-9)
    visits, totals, _, _ = jax.lax.fori_loop(2, simulations + 2, simulate, tree)
    return jnp.where(visits[1] > 0, totals[1] / visits[1], -jnp.inf)
