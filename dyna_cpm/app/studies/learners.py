"""Trains several kinds of learner on the same tabular tasks, and follows their exact values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dyna_cpm.agent.planner import Searching
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.studies.parallel import fitted, run_all
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.presets import Changes
from dyna_cpm.core.settings import Experiment
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.rollout.exact import exact_values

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
    entry = EnvEntry.of_mdp("", mdps[0])

    def train(name: str) -> Curve:
        is_own = "behavior" in learners[name]
        behavior = {} if is_own else {"behavior": "default"}
        experiment = request.resolve(entry, sizes, learners[name], behavior)
        experiment = experiment.model_copy(update={"seeds": len(mdps)})
        if experiment.network.memory:
            raise UserError("Exact values need a policy without memory. Leave network.memory out.")
        envs = [(TabularEnv.from_mdp(mdp), None if is_own else mdp.behavior) for mdp in mdps]
        sources = [build_source(*env, experiment) for env in envs]
        search, found = sources[0].behavior.search, []
        for agents, metrics in fitted(build_loop(sources, experiment), points):
            playing = Searching(agents, search) if search else agents
            values = exact_values(playing, mdps, experiment.discount)
            found.append((float(metrics["env_steps"].mean()), *values, agents))
        steps, real, predicted, each = zip(*found, strict=True)
        return Curve([*steps], np.array(real), np.array(predicted), each[-1], experiment)

    return dict(zip(learners, run_all(train, list(learners), "learners"), strict=True))
