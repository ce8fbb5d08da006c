"""Both searches in one process, in one trained model, to the same depth.

Decisions are judged twice, by their mean regret in the real MDP: in the trained model, and in the
exact one with a uniform prior and no values to bootstrap from, where the search does all the work.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import mctx
import numpy as np
from jaxtyping import Array, Float, Int

from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.agent.planner import DOUBT
from dyna_cpm.app.runs.checkpoint import load_agents
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core import trees
from dyna_cpm.core.protocols import Model
from dyna_cpm.core.settings import SimulationSettings
from dyna_cpm.core.types import Percept, View
from dyna_cpm.envs.mdp_file import read_mdp
from dyna_cpm.search.exact_model import ExactModel
from dyna_cpm.search.mcts import mcts
from dyna_cpm.search.tree import EXPLORED, Chance
from dyna_cpm.tabular.solvers import action_values, optimal_values

SECONDS = 2.0
EPSILON = 0.3
"""Of the behavior that the model learned from."""
Roots = tuple[Float[Array, "B S"], Float[Array, "B A"], Float[Array, "B"]]


def _steps(model: Model, simulations: int) -> int:
    """As by default, a trained model is searched only as far as it was trained."""
    return SimulationSettings().model_depth if isinstance(model, Agent) else simulations


def ours(model: Model, discount: float, simulations: int, roots: Roots) -> Int[Array, "B"]:
    unit = model.weights.units.value if isinstance(model, Agent) else 0.0
    limits = {
        "steps": _steps(model, simulations),
        "simulations": simulations,
        "resolution": DOUBT / EPSILON * unit + 1e-8,
    }
    return jax.vmap(partial(mcts, model, discount=discount, **limits))(*roots[:2])[1].argmax(-1)


def theirs(model: Model, discount: float, simulations: int, roots: Roots) -> Int[Array, "B"]:
    """The root's first steps are worked out beforehand, so a simulation pays for one `step`."""
    states, logits, values = roots
    actions = jnp.arange(logits.shape[-1])
    firsts = jax.vmap(jax.vmap(model.start, (None, 0)), (0, None))(states, actions)
    lanes = jnp.arange(len(states))

    def decision(_: None, key: Array, action: Array, embedding: tuple) -> tuple:
        h, z = embedding
        action = jnp.clip(action, 0, len(actions) - 1)
        later = jax.vmap(model.step)(h, View(jnp.maximum(z, 0)), action)
        h = jnp.where(z[:, None] < 0, firsts[lanes, action], later)
        node = jax.vmap(partial(Chance.at, model, discount))(h)
        output = mctx.DecisionRecurrentFnOutput(
            chance_logits=jnp.log(node.chances), afterstate_value=node.action_value(node.anchor)
        )
        return output, (h, node)

    def chance(_: None, key: Array, z: Array, afterstate: tuple) -> tuple:
        (h, node), z = afterstate, jnp.maximum(z, 0)
        output = mctx.ChanceRecurrentFnOutput(
            action_logits=jax.vmap(model.inner_policy, (0, 0, None))(
                h, View(z), jnp.array(EXPLORED)
            ),
            value=node.anchor[lanes, z],
            reward=node.reward,
            discount=node.carried,
        )
        return output, (h, z)

    embedding = firsts[:, 0], jnp.full(len(states), -1)
    root = mctx.RootFnOutput(prior_logits=logits, value=values, embedding=embedding)
    # Playing its best: no noise at the root, and the most visited action.
    how = {"dirichlet_fraction": 0.0, "temperature": 0.0}
    how |= {"max_depth": 2 * _steps(model, simulations)}
    search = partial(mctx.stochastic_muzero_policy, None, jax.random.key(0), root, decision, chance)
    return search(simulations, **how).action


def rates(search: Callable[[Roots], Array], roots: Roots) -> dict[str, float]:
    began = time.perf_counter()
    search(roots).block_until_ready()
    first, began, calls = time.perf_counter() - began, time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        search(roots).block_until_ready()
        calls += 1
    rate = calls * len(roots[0]) / (time.perf_counter() - began)
    return {"searches_per_second": rate, "first_call_seconds": first}


def main(run: Path, mdp_file: Path) -> None:
    mdp, agents = read_mdp(mdp_file), load_agents(RunFolder(run).checkpoint, "intended-action")
    agent, discount = trees.select(agents, 0).agent, mdp.discount
    index = np.resize(np.flatnonzero(mdp.mean_reward.any(1)), 256)
    s, _ = agent.unroll((), Percept(index, index >= 0, 0 * index))
    learned = s, agent.policy(s), agent.value(s)
    exact = ExactModel.of(mdp, mdp.behavior, causal=True)
    blind = jnp.eye(mdp.num_states)[index], 0 * learned[1], 0 * learned[2]
    q = action_values(mdp, optimal_values(mdp, discount), discount)[index]

    def regret(chosen: Array) -> float:
        return float(np.mean(q.max(1) - q[np.arange(len(q)), chosen]))

    for simulations in (50, 400):
        sides = {"dyna_cpm": ours, "mctx": theirs}
        searches = {k: jax.jit(partial(f, agent, discount, simulations)) for k, f in sides.items()}
        timings = {
            batch: {k: rates(f, tuple(x[:batch] for x in learned)) for k, f in searches.items()}
            for batch in (1, 256)
        }
        quality = {
            side: {
                "regret": regret(searches[side](learned)),
                "regret_in_exact_model": regret(
                    jax.jit(partial(f, exact, discount, simulations))(blind)
                ),
            }
            for side, f in sides.items()
        }
        for batch, found in timings.items():
            row = {
                "name": f"MCTS, batch {batch}, {simulations} simulations",
                "peer": "mctx stochastic_muzero_policy",
                "ratio": found["dyna_cpm"]["searches_per_second"]
                / found["mctx"]["searches_per_second"],
            }
            print(
                json.dumps(row | {side: found[side] | quality[side] for side in sides}), flush=True
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
