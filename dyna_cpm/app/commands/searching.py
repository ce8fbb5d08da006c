"""The flags that make a saved agent act by a search in its model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dyna_cpm.app.commands.on_log import refuse_flags
from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.importing import name_of
from dyna_cpm.core.settings import Experiment, Planner
from dyna_cpm.tabular.behaviors import epsilon_of

if TYPE_CHECKING:
    from dyna_cpm.agent.planner import Searching
    from dyna_cpm.agent.policy import AgentPolicy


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
        if planner or backdoor:
            run.check_named_again(stored.backdoor, name_of(backdoor))
        return cls(run, stored.model_copy(update=flags))

    def load(self, seeds: int | slice, best: bool = False) -> "AgentPolicy | Searching":
        from dyna_cpm.agent.planner import Search, Searching
        from dyna_cpm.app.runs.checkpoint import load_agents
        from dyna_cpm.core import trees

        asked = self.asked
        agents = load_agents(self.run.agents(best), asked.backdoor if asked.planner else None)
        agents, epsilon = trees.select(agents, seeds), asked.acting.epsilon_end
        if asked.planner is None:
            return agents
        if asked.behavior is not None:
            mdp = self.run.read_env(asked).mdp if asked.behavior == "default" else None
            epsilon = epsilon_of(asked.behavior, asked.epsilon, mdp)
        at_once = trees.count(agents) if isinstance(seeds, slice) else 1
        return Searching(agents, Search.of(agents.architecture, asked, epsilon, at_once))
