"""A run of `improve` as the behavior of `train` or `collect`."""

from dyna_cpm.app.runs.plan import BehaviorSource
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp import TableBehavior
from dyna_cpm.tabular.behaviors import DEFAULT_EPSILON


def ready_to_act(
    source: BehaviorSource | RunFolder, env: EnvEntry, epsilon: float | None
) -> BehaviorSource:
    """A policy from a log becomes a table: in each state, the mean of its members.

    One with memory acts in each state as if an episode began there.
    """
    if not isinstance(source, RunFolder):
        return source
    from dyna_cpm.app.policies.improved import tabulate
    from dyna_cpm.app.runs.policy_file import load_ensemble
    from dyna_cpm.data.env_terms import check_fits

    ensemble = load_ensemble(source)
    check_fits(ensemble.schema, env.spec)
    intent = tabulate(ensemble, env.spec).mean(0)
    return TableBehavior(intent, DEFAULT_EPSILON if epsilon is None else epsilon)
