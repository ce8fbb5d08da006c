"""Trains several kinds of learner on the same tabular tasks, and follows their exact values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.session import build_acting, run_chunks
from dyna_cpm.app.studies.parallel import check_not_stopped, run_all
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.presets import Changes
from dyna_cpm.core.runtime import prepare_jax
from dyna_cpm.core.settings import Experiment
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.rollout.exact import exact_values
from dyna_cpm.rollout.loop import Loop

LEARNERS: dict[str, Changes] = {
    "causal": {},
    "non_causal": {"backdoor": "none"},
    "h1": {"preset": "h1"},
    "one_step": {"preset": "one-step"},
    "no_simulation": {"preset": "no-simulation"},
}
ONLINE: Changes = {"behavior": None}


class Curve(NamedTuple):
    env_steps: list[float]
    real: Float[np.ndarray, "points runs"]
    predicted: Float[np.ndarray, "points runs"]
    agents: AgentPolicy
    experiment: Experiment


def compare(
    learners: Mapping[str, Changes], mdps: list[Mdp], request: Request, sizes: Changes, points: int
) -> dict[str, Curve]:
    """One run of each learner for each MDP, from that MDP's behavior unless it has `ONLINE`."""
    prepare_jax()
    entry = EnvEntry.of_mdp("", mdps[0])

    def train(name: str) -> Curve:
        is_own = "behavior" in learners[name]
        behavior = {} if is_own else {"behavior": "default"}
        experiment = request.resolve(entry, sizes, learners[name], behavior)
        experiment = experiment.model_copy(update={"seeds": len(mdps)})
        if experiment.network.memory:
            raise UserError("Exact values need a policy without memory. Leave network.memory out.")
        sources = [
            build_acting(TabularEnv.from_mdp(m), None if is_own else m.behavior, experiment)
            for m in mdps
        ]
        loop = Loop(experiment, jax.tree.map(lambda *x: np.stack(x), *sources), source_axis=0)
        search = getattr(sources[0].behavior, "search", None)
        steps, values, agents = [], [], []
        for state, record in run_chunks(loop, loop.init(), 0):
            check_not_stopped()
            if record["updates"] * points >= (len(steps) + 1) * experiment.updates:
                agents = [replace(loop.agents(state), search=search)]
                steps.append(float(np.mean(record["env_steps"])))
                values.append(exact_values(agents[0], mdps, experiment.discount))
        real, predicted = np.swapaxes(values, 0, 1)
        return Curve(steps, real, predicted, agents[0], experiment)

    return dict(zip(learners, run_all(train, list(learners), "learners"), strict=True))
