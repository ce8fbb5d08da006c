"""The flags that make a saved agent act by a search in its model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dyna_cpm.commands.on_log import refuse_flags
from dyna_cpm.errors import UserError
from dyna_cpm.settings import Experiment, Planner
from dyna_cpm.tabular.behaviors import named_behavior
from dyna_cpm.training.experiment import Request, backdoor_name
from dyna_cpm.training.run_folder import RunFolder

if TYPE_CHECKING:
    from dyna_cpm.planning.strategy import Strategy


@dataclass(frozen=True)
class SearchRequest:
    run: RunFolder
    asked: Experiment
    """The run's own, with the planner that is wanted now, if any."""

    @classmethod
    def check(
        cls,
        run: RunFolder,
        planner: Planner | None = None,
        depth: int | None = None,
        simulations: int | None = None,
        backdoor: str | type | None = None,
    ) -> "SearchRequest":
        flags = {"planner": planner, "depth": depth, "simulations": simulations}
        Request.read(None, **flags)
        stored = run.read_experiment()
        if planner is None:
            refuse_flags("needs a --planner", depth=depth, simulations=simulations)
        elif run.from_log:
            raise UserError(
                f"{run.path} was learned from a log, where a search would leave the actions that "
                "the log supports. Leave --planner out."
            )
        elif not _explored(run, stored):
            raise UserError(
                f"{run.path} learned from a behavior with epsilon 0, so its model knows nothing of "
                "the other actions that a search would try. Train it with an --epsilon above 0."
            )
        if planner or backdoor:
            run.check_named_again(stored.backdoor, backdoor_name(backdoor))
        return cls(run, stored.model_copy(update=flags))

    def load(self, seeds: int | slice) -> "Strategy":
        from dyna_cpm.planning.search import Search
        from dyna_cpm.training.checkpoint import load_agents

        searches = self.asked.planner is not None
        agents = load_agents(self.run.checkpoint, may_import=searches).select(seeds)
        if not searches:
            return agents
        at_once = agents.seeds if isinstance(seeds, slice) else 1
        return replace(agents, search=Search.of(agents.architecture, self.asked, at_once))


def _explored(run: RunFolder, experiment: Experiment) -> bool:
    if experiment.behavior == "default" and (mdp := run.read_env(experiment).mdp):
        return named_behavior(mdp, "default", experiment.epsilon, experiment.discount).epsilon > 0
    return experiment.epsilon != 0 or experiment.behavior == "uniform"
