"""A run of `improve` as the behavior of `train` or `collect`."""

import numpy as np

from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp import TableBehavior
from dyna_cpm.tabular.behaviors import DEFAULT_EPSILON
from dyna_cpm.training.plan import BehaviorSource
from dyna_cpm.training.run_folder import RunFolder


def ready_to_act(
    source: BehaviorSource | RunFolder, env: EnvEntry, epsilon: float | None
) -> BehaviorSource:
    """A policy from a log becomes a table: in each state, the mean of its agents."""
    if not isinstance(source, RunFolder):
        return source
    from dyna_cpm.offline.ensemble import Ensemble
    from dyna_cpm.offline.env_terms import tabulate

    ensemble, states = Ensemble.load(source), np.arange(env.spec.num_states or 0)
    intent = np.mean(
        [tabulate(ensemble, k, env.spec, states) for k in range(len(ensemble))], axis=0
    )
    return TableBehavior(intent, DEFAULT_EPSILON if epsilon is None else epsilon)
