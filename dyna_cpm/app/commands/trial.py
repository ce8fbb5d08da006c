"""A saved agent put to the test in an environment: the step that three commands share."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from dyna_cpm.app.commands.searching import SearchRequest
from dyna_cpm.app.runs.plan import as_trained
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.settings import Experiment, Fraction, Seed, Seeds
from dyna_cpm.core.storage import PathLike
from dyna_cpm.envs.adapters.spaces import DEFAULT_TIME_LIMIT
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.performance import Performance

if TYPE_CHECKING:
    from dyna_cpm.rollout.evaluation import Episodes
    from dyna_cpm.rollout.teams import Decider

EpisodeCount = Annotated[int, Field(ge=2, le=1_000_000)]
MAX_HOST_STEPS = 100_000
"""An environment on the host is played for half of the training steps, up to this many."""


@dataclass(frozen=True)
class Evaluation:
    run: RunFolder
    experiment: Experiment
    env: EnvEntry
    discount: float
    seed: int
    seeds: int
    episodes: int | None = None
    search: SearchRequest | None = None

    @classmethod
    def check(
        cls,
        run: PathLike,
        env: Any,
        discount: float | None,
        seed: int,
        seeds: int | None,
        episodes: int | None,
    ) -> "Evaluation":
        check(Fraction, discount, "--discount")
        check(Seed, seed, "--seed")
        check(Seeds, seeds, "--seeds")
        check(EpisodeCount, episodes, "--episodes")
        folder = RunFolder.open(run)
        experiment = folder.read_experiment()
        if folder.from_log and env is None:
            raise UserError(
                f"{run} was learned from a log. Name an --env or a --log to test it on."
            )
        entry = folder.read_env(experiment) if env is None else find_env(env)
        entry = as_trained(entry, experiment)
        if not folder.from_log:
            Header.read(folder.checkpoint).check_fits(entry, f"The run {run}")
        if (seeds or 0) > experiment.agents:
            raise UserError(
                f"--seeds is {seeds}, but {run} holds only {experiment.agents}. Lower it."
            )
        if entry.is_instance and not folder.from_log and (seeds or experiment.agents) > 1:
            raise UserError(
                f"{entry.name} is one object. Give a function that makes one, or --seeds 1."
            )
        discount = experiment.discount if discount is None else discount
        return cls(folder, experiment, entry, discount, seed, seeds or experiment.agents, episodes)

    def film(self, path: Path) -> None:
        from dyna_cpm.reporting.film import save_episode
        from dyna_cpm.rollout.teams import deciders

        players, _ = self.players
        first = (players if isinstance(players, list) else deciders(players))[0]
        save_episode(path, self.env.build(), first, self.seed)

    @cached_property
    def players(self) -> tuple["AgentPolicy | list[Decider]", Estimate | None]:
        """And the value that the run reports, where that is not its agents' own prediction."""
        from dyna_cpm.core.runtime import prepare_jax

        prepare_jax()
        if not self.run.from_log:
            return (self.search or SearchRequest.check(self.run)).load(slice(self.seeds)), None
        from dyna_cpm.app.policies.improved import EnsembleDecider
        from dyna_cpm.app.runs.policy_file import load_ensemble
        from dyna_cpm.data.env_terms import check_fits

        ensemble = load_ensemble(self.run)
        if ensemble.schema.assists:
            check_fits(ensemble.schema, self.env.spec)
        return [EnsembleDecider(ensemble, self.env.spec)], ensemble.description.value

    def perform(self, folder: Path, recorded: int = 1) -> tuple[Performance, "Episodes"]:
        from dyna_cpm.core.runtime import device_name
        from dyna_cpm.rollout.evaluation import play

        (players, promise), env_steps, share = self.players, 0, 1.0
        if not self.run.from_log:
            header = Header.read(self.run.checkpoint)
            env_steps, share = header.env_steps, header.updates / self.experiment.updates
        host_steps = min(env_steps // 2 or MAX_HOST_STEPS, MAX_HOST_STEPS)
        how = self.episodes, recorded, host_steps, self.experiment.acting.threads
        played = play(self.env.build(), players, self.discount, self.seed, *how)
        notes = [f"This run is unfinished: {share:.0%} of it is done."] if share < 1 else []
        if not isinstance(players, list) and players.search:
            notes.append(players.search.describe(self.experiment.simulation.model_depth))
        if self.env.spec.time_limit == DEFAULT_TIME_LIMIT and played.overtime.any():
            notes.append(f"score counts only the first {DEFAULT_TIME_LIMIT:,} steps of an episode.")
        if (settings := self.experiment.variants)[0][0]:
            notes.append("The figures are means over the whole sweep. By setting:")
            for index in range(math.ceil(self.seeds / self.experiment.seeds)):
                scores = played.score[index * self.experiment.seeds :][: self.experiment.seeds]
                notes.append(f"{settings[index][0]}: score {Estimate.over_runs(scores)}")
        performance = Performance.of(
            played,
            folder,
            self.env.name,
            self.discount,
            env_steps,
            device_name(),
            self.experiment.discount,
            promise,
            notes,
        )
        return performance, played
