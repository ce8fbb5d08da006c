"""The flags that make a saved agent act by a search in its model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dyna_cpm.app.commands.on_log import refuse_flags
from dyna_cpm.app.config import Request, backdoor_name
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.settings import Experiment, Planner
from dyna_cpm.tabular.behaviors import DEFAULT_EPSILON, named_behavior

if TYPE_CHECKING:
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
            run.check_named_again(stored.backdoor, backdoor_name(backdoor))
        return cls(run, stored.model_copy(update=flags))

    def load(self, seeds: int | slice) -> "AgentPolicy":
        from dyna_cpm.agent.planner import Search
        from dyna_cpm.app.runs.checkpoint import load_agents

        searches = self.asked.planner is not None
        kind = self.asked.backdoor if searches else None
        agents = load_agents(self.run.checkpoint, kind).select(seeds)
        if not searches:
            return agents
        at_once = agents.seeds if isinstance(seeds, slice) else 1
        search = Search.of(agents.architecture, self.asked, self._epsilon(), at_once)
        return replace(agents, search=search)

    def _epsilon(self) -> float:
        """With which the model's experience was gathered."""
        name, epsilon = self.asked.behavior, self.asked.epsilon
        if name is None:
            return self.asked.acting.epsilon_end
        if name == "default" and (mdp := self.run.read_env(self.asked).mdp):
            return named_behavior(mdp, name, epsilon, self.asked.discount).epsilon
        return 1.0 if name == "uniform" else DEFAULT_EPSILON if epsilon is None else epsilon
