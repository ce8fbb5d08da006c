"""A saved agent put to the test in an environment: the step that three commands share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from dyna_cpm.envs.catalog import EnvEntry, find_env
from dyna_cpm.errors import UserError, check
from dyna_cpm.evaluation.performance import Performance
from dyna_cpm.settings import Experiment, Fraction, Seed, Seeds
from dyna_cpm.storage import PathLike
from dyna_cpm.training.run_folder import Header, RunFolder

if TYPE_CHECKING:
    from dyna_cpm.evaluation.episodes import Episodes

EpisodeCount = Annotated[int, Field(ge=2, le=1_000_000)]


@dataclass(frozen=True)
class Trial:
    run: RunFolder
    experiment: Experiment
    env: EnvEntry
    discount: float
    seed: int
    seeds: int
    episodes: int | None = None

    @classmethod
    def check(
        cls,
        run: PathLike,
        env: PathLike | None,
        discount: float | None,
        seed: int,
        seeds: int | None,
        episodes: int | None,
    ) -> "Trial":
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
        entry = folder.read_env(experiment) if env is None else find_env(os.fspath(env))
        if not folder.from_log:
            Header.read(folder.checkpoint).check_fits(entry, f"The run {run}")
        if (seeds or 0) > experiment.seeds:
            raise UserError(
                f"--seeds is {seeds}, but {run} holds only {experiment.seeds}. Lower it."
            )
        discount = experiment.discount if discount is None else discount
        return cls(folder, experiment, entry, discount, seed, seeds or experiment.seeds, episodes)

    def perform(self, folder: Path, recorded: int = 1) -> tuple[Performance, "Episodes"]:
        from dyna_cpm.evaluation.episodes import TrainedAgents, play
        from dyna_cpm.training.checkpoint import load_agent, select
        from dyna_cpm.training.devices import device_name, use_compilation_cache

        use_compilation_cache()
        header, promise = Header.read(self.run.checkpoint), None
        if self.run.from_log:
            from dyna_cpm.offline.ensemble import Ensemble
            from dyna_cpm.offline.playing import EnsembleTeam

            team = EnsembleTeam(Ensemble.load(self.run))
            promise = team.ensemble.description.value
        else:
            architecture, weights = load_agent(self.run.checkpoint)
            team = TrainedAgents(architecture, select(weights, slice(self.seeds)))
        played = play(self.env.build(), team, self.discount, self.seed, self.episodes, recorded)
        share = header.updates / self.experiment.updates
        performance = Performance.of(
            played,
            folder,
            self.env.name,
            self.discount,
            header.env_steps,
            device_name(),
            self.experiment.discount,
            promise,
            notes=[f"This run is unfinished: {share:.0%} of it is done."] if share < 1 else [],
        )
        return performance, played
