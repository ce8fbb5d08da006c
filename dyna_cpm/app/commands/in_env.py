"""A saved agent put to the test in an environment: the step that three commands share."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from dyna_cpm.app.commands.searching import SearchRequest
from dyna_cpm.app.jax_setup import find_env, prepare_jax
from dyna_cpm.app.runs.plan import as_trained
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.settings import Experiment, Fraction, Seed, Seeds
from dyna_cpm.core.storage import PathLike
from dyna_cpm.envs.adapters.spaces import DEFAULT_TIME_LIMIT
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.performance import Performance

if TYPE_CHECKING:
    from dyna_cpm.core.protocols import Policy
    from dyna_cpm.rollout.evaluation import Played

EpisodeCount = Annotated[int, Field(ge=2, le=1_000_000)]
MAX_HOST_STEPS = 100_000
"""An environment on the host is played for half of the training steps, up to this many."""
RANDOM_HOST_EPISODES = 16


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
    best: bool = False
    deterministic: bool = False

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
        from dyna_cpm.core import trees
        from dyna_cpm.reporting.film import save_episode

        first = self._acting if self.run.from_log else trees.select(self._acting, 0)
        save_episode(path, self.built_env, first, self.seed)

    @cached_property
    def header(self) -> Header | None:
        path = self.run.agents(self.best)
        return None if self.run.from_log else Header.read(path)

    @cached_property
    def built_env(self) -> Any:
        env = self.env.build()
        return self.header.as_trained(env, range(self.seeds)) if self.header else env

    @cached_property
    def policies(self) -> Any:
        """On an axis of agents; from a log, one policy for the host."""
        prepare_jax()
        if self.header:
            return (self.search or SearchRequest.check(self.run)).load(slice(self.seeds), self.best)
        from dyna_cpm.app.runs.policy_file import load_ensemble
        from dyna_cpm.ope.playing import EnsemblePolicy

        return EnsemblePolicy(load_ensemble(self.run), self.env.spec)

    def perform(
        self, folder: Path, recorded: int = 1, against_random: bool = False
    ) -> tuple[Performance, "Played"]:
        from dyna_cpm.core.runtime import device_name

        env_steps = self.header.env_steps if self.header else 0
        steps = min(env_steps // 2 or MAX_HOST_STEPS, MAX_HOST_STEPS)
        steps = steps if isinstance(self.built_env, HostEnv) else None
        played = self._play(self._acting, self.discount, self.episodes, recorded, steps)
        performance = Performance.of(
            played,
            self.discount,
            own_discount=self.experiment.discount,
            promise=None if self.header else self.policies.ensemble.description.value,
            random_scores=self._random_scores() if against_random else None,
            notes=self._notes(played),
            folder=folder,
            env=self.env.name,
            env_steps=env_steps,
            device=device_name(),
        )
        return performance, played

    def _random_scores(self) -> np.ndarray:
        """With no discount and no budget, `play` makes one wave, which stops at the time limit."""
        from dyna_cpm.core import trees

        uniform, episodes = self.policies.at_random(), None
        if isinstance(self.built_env, HostEnv):
            uniform, episodes = trees.select(uniform, slice(1)), RANDOM_HOST_EPISODES
        return self._play(uniform, 0.0, episodes, recorded=1, steps=0).score

    @property
    def _acting(self) -> "Policy":
        from dyna_cpm.rollout.policies import Greedy

        is_greedy = self.deterministic and not hasattr(self.policies, "search")
        return Greedy(self.policies) if is_greedy else self.policies

    def _play(
        self,
        policies: "Policy",
        discount: float,
        episodes: int | None,
        recorded: int,
        steps: int | None,
    ) -> "Played":
        from dyna_cpm.rollout.evaluation import play

        threads = self.experiment.acting.threads
        return play(
            self.built_env, policies, discount, self.seed, episodes, recorded, steps, threads
        )

    def _notes(self, played: "Played") -> list[str]:
        notes, experiment, limit = [], self.experiment, self.env.spec.time_limit
        share = self.header.updates / experiment.updates if self.header and not self.best else 1
        if share < 1:
            notes.append(f"This run is unfinished: {share:.0%} of it is done.")
        if search := getattr(self.policies, "search", None):
            notes.append(search.describe(experiment.simulation.model_depth))
        elif count := self.header and int(self.policies.weights.is_greedy.sum()):
            who = "It takes" if self.seeds == 1 else f"{count} of the {self.seeds} agents take"
            notes.append(f"{who} the likeliest action, which scored more than drawing one.")
        elif self.deterministic:
            notes.append("It takes its likeliest action. predicted_value is for drawing one.")
        if limit == DEFAULT_TIME_LIMIT and (played.length > limit).any():
            notes.append(f"score counts only the first {limit:,} steps of an episode.")
        if (settings := experiment.variants)[0][0]:
            notes.append("The figures are means over the whole sweep. By setting:")
            for index in range(math.ceil(self.seeds / experiment.seeds)):
                scores = played.score[index * experiment.seeds :][: experiment.seeds]
                notes.append(f"{settings[index][0]}: score {Estimate.over_runs(scores)}")
        return notes
