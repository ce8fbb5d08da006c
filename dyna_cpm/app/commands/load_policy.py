"""`load_policy`: a saved agent, ready to act."""

from typing import TYPE_CHECKING

from dyna_cpm.app.commands.searching import SearchRequest
from dyna_cpm.app.jax_setup import command
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.importing import make_known
from dyna_cpm.core.settings import Planner, Seed
from dyna_cpm.core.storage import PathLike

if TYPE_CHECKING:
    from dyna_cpm.app.policies.saved import SavedPolicy


@command
def load_policy(
    run: PathLike,
    *,
    index: int = 0,
    best: bool = False,
    deterministic: bool = False,
    seed: int | None = None,
    fallback: int | float | str | None = None,
    planner: Planner | None = None,
    depth: int | None = None,
    simulations: int | None = None,
    backdoor: str | type | None = None,
    encoder: str | type | None = None,
) -> "SavedPolicy":
    """The policy whose value the run's summary reports.

    Args:
        run: The run's folder. It is read as data: nothing in it is imported or executed.
        index: Which agent, in a run of train with several seeds or a sweep.
        best: Take the best checkpoint of a run with `evaluate_every`, not the last.
        deterministic: Take the likeliest action. The run's values are for drawing one.
        seed: Makes the policy's own sampling repeatable.
        fallback: For a run of improve: the action to take on a category that its log never showed.
        planner: Act by a search in the run's model, as in `evaluate`: expectimax or mcts.
        depth: Of the search.
        simulations: Of mcts.
        backdoor: The run's own, named again for a search if it is your code.
        encoder: The run's own, if this program has not defined or imported it.
    """
    check(Seed, seed, "seed")
    folder = RunFolder.open(run)
    folder.agents(best)
    make_known(encoder, "encoder")
    search = SearchRequest.check(folder, planner, depth, simulations, backdoor)
    if folder.from_log:
        from dyna_cpm.app.policies.improved import ImprovedPolicy
        from dyna_cpm.app.runs.policy_file import load_ensemble

        return ImprovedPolicy(load_ensemble(folder), seed, fallback, deterministic)
    experiment = folder.read_experiment()
    seeds = experiment.agents
    if index not in range(seeds):
        raise UserError(f"index is {index!r}; {run} holds the agents 0 to {seeds - 1}.")

    from dyna_cpm.app.policies.trained import saved_policy

    mdp = folder.read_env(experiment).mdp if experiment.options else None
    return saved_policy(search.load(index, best), experiment, mdp, seed, deterministic)
