"""What `train` does between two chunks: metrics, evaluation, the callback and checkpoints."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.policies.saved import SavedPolicy
from dyna_cpm.app.policies.trained import saved_policy
from dyna_cpm.app.progress import progress_bars
from dyna_cpm.app.runs import checkpoint
from dyna_cpm.app.runs.plan import Plan
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.app.runs.warm_start import starting_from, weights_of
from dyna_cpm.core import trees
from dyna_cpm.core.errors import EnvError, NonFiniteError, UserError
from dyna_cpm.core.protocols import Environment
from dyna_cpm.core.types import Metrics
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.rollout.evaluation import play
from dyna_cpm.rollout.fit import Loop
from dyna_cpm.rollout.processes import anyone, is_first, to_host, wait_for_all
from dyna_cpm.rollout.updates import TrainState

CHECKPOINT_SHARE = 0.02
"""The share of the time that checkpoints may take."""
EPISODES, HOST_EPISODES = 256, 32
"""Of an evaluation during training."""
SELECTION_SEEDS = 2_100_000_000
"""Above any that a user can give."""

Record = dict[str, Any]


@dataclass
class Progress:
    """What a callback is given after each chunk. It may be kept."""

    metrics: Record
    """This chunk's line of metrics.jsonl. But for `updates`, each entry is a list by agent."""
    agents: AgentPolicy = field(repr=False)
    """As the library has them, on an axis of agents."""
    _plan: Plan = field(repr=False)
    is_stopped: bool = field(default=False, repr=False)

    @cached_property
    def policy(self) -> SavedPolicy:
        """The first agent, as `load_policy` would give it."""
        return saved_policy(trees.select(self.agents, 0), self._plan.experiment, self._plan.env.mdp)

    def stop(self) -> None:
        """Saves a checkpoint and ends the run, which `resume` can take up."""
        self.is_stopped = True


@dataclass(frozen=True)
class Session:
    run: RunFolder
    plan: Plan
    env: Environment | HostEnv
    loop: Loop
    callback: Callable[[Progress], object] | None = None

    def train(self, is_interrupted: Callable[[], bool]) -> bool:
        """From the run's checkpoint, or afresh. Returns whether Ctrl-C ended it."""
        state, due = self._first_state()
        if any(anyone(is_interrupted())):
            return True
        total, done = self.loop.updates, Header.read(self.run.checkpoint).updates
        steps = float(np.mean(to_host(state.experience.env_steps)))
        chunks = closing(self.loop.fit(state, before=self._choose_way))
        with (
            self._explained(),
            chunks as fitting,
            progress_bars() as bars,
            self._writer(done) as write,
        ):
            bar = bars.add_task("training", total=total, completed=done)
            for state, metrics in fitting:
                record, every = _as_record(metrics), self.plan.experiment.evaluate_every
                before, steps, done = steps, np.mean(record["env_steps"]), record["updates"]
                if every and (steps // every > before // every or done == total):
                    record["evaluation_score"] = self._evaluate(state)
                write(record)
                bars.update(bar, completed=done)
                if scores := [x for x in record["training_score"] if x is not None]:
                    bars.update(bar, description=f"training: score {np.mean(scores):.3g}")
                flags = is_interrupted(), self._call_back(state, record), time.monotonic() >= due
                interrupted, stopped, is_due = anyone(*flags)
                if interrupted or stopped or is_due or done == total:
                    due = self._save(state)
                if interrupted or stopped:
                    return interrupted and done < total
        return False

    def _first_state(self) -> tuple[TrainState, float]:
        loop, experiment, path = self.loop, self.plan.experiment, self.run.checkpoint
        if path.is_file():
            updates = np.full(experiment.agents, Header.read(path).updates, np.int32)
            state = checkpoint.load(path, loop.state_shapes()._replace(updates=None))
            return loop.sharing.place(state._replace(updates=updates)), 0.0
        if experiment.init is None:
            state = loop.init()
        else:
            earlier = weights_of(RunFolder.open(experiment.init), self.env, experiment)
            state = starting_from(loop, earlier, experiment.seeds)
        return state, self._save(state)

    def _call_back(self, state: TrainState, record: Record) -> bool:
        if self.callback is None:
            return False
        progress = Progress(record, self.loop.policy(state), self.plan)
        try:
            self.callback(progress)
        except BaseException:
            self._save(state)
            raise
        return progress.is_stopped

    def _evaluate(self, state: TrainState) -> list[float]:
        agents, header = self.loop.policy(state), self._header(state)
        scores, steps = self._scores(agents, header), to_host(state.experience.env_steps)
        header.best = [*zip(scores.tolist(), steps.tolist(), strict=True)]
        if is_first():
            checkpoint.keep_best(self.run.best, header, agents)
        return scores.tolist()

    def _choose_way(self, state: TrainState, updates: range) -> TrainState:
        """As settling begins, each agent takes its likeliest action if that scores more."""
        settling, weights = self.plan.experiment.settling, state.learner.weights
        begins = int(self.loop.updates * (1 - settling))
        is_greedy = to_host(weights.is_greedy)
        if begins in updates:
            agents, header = self.loop.policy(state), self._header(state)
            drawing, likeliest = (self._scores(agents.greedy_if(x), header) for x in (False, True))
            is_greedy = likeliest > drawing
            if self.loop.host and self.plan.env.is_instance:
                # Those episodes were played in the one object that training uses.
                state = self.loop.host.restart(state, updates.start)
        elif updates.start < begins:
            # A finished run may have been extended, or be the start of this one.
            is_greedy = np.zeros_like(is_greedy)
        weights = weights._replace(is_greedy=self.loop.sharing.place(is_greedy))
        return state._replace(learner=state.learner._replace(weights=weights))

    def _scores(self, agents: AgentPolicy, header: Header) -> Float[np.ndarray, "agents"]:
        """Always on the same episodes, which no other evaluation plays."""
        env, episodes, units = self.env, EPISODES, np.ones(1)
        if isinstance(env, HostEnv) and self.loop.host:
            env, episodes = replace(env, moments=header.moments), HOST_EPISODES
            units = np.array(self.loop.host.reward_units())
        seed = SELECTION_SEEDS + self.plan.experiment.seed % 1_000_000
        threads = self.plan.experiment.acting.threads
        # Without a discount to wait for, an episode stops at its time limit.
        return units * play(env, agents, 0.0, seed, episodes, threads=threads).score.mean(1)

    def _header(self, state: TrainState) -> Header:
        experiment, host = self.plan.experiment, self.loop.host
        return Header(
            spec=self.env.spec,
            **experiment.model_dump(include={"network", "backdoor", "frames", "encoder"}),
            seeds=experiment.agents,
            updates=int(to_host(state.updates)[0]),
            env_steps=round(np.mean(to_host(state.experience.env_steps))),
            moments=host.moments() if host else getattr(self.env, "moments", []),
        )

    def _save(self, state: TrainState) -> float:
        """Returns the time at which the next checkpoint is due."""
        began, header, whole = time.monotonic(), self._header(state), to_host(state)
        if is_first():
            header.probe = checkpoint.probe(self.loop.learner.policy(whole.learner))
            checkpoint.save(self.run.checkpoint, header, whole._replace(updates=None))
        wait_for_all()
        return began + (time.monotonic() - began) / CHECKPOINT_SHARE

    @contextmanager
    def _writer(self, updates: int) -> Iterator[Callable[[Record], object]]:
        """Gives a function that writes a record after those of the first `updates` updates."""
        run, names = self.run, self.plan.experiment.agent_names
        if not is_first():
            yield lambda _: None
            return
        run.rewind_metrics(updates)
        if not run.tensorboard.is_dir():
            yield run.append_metrics
            return
        from dyna_cpm.app.runs.tensorboard import mirror

        with mirror(run, [name.replace(" ", "-") for name in names]) as add:
            yield lambda record: (run.append_metrics(record), add(record))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        def kept() -> str:
            return f"checkpoint, from update {Header.read(self.run.checkpoint).updates}, is kept"

        try:
            yield
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{error} The last good {kept()} in {self.run.path}. Check the rewards, or lower "
                "optimizer.learning_rate."
            ) from None
        except EnvError as error:
            command = self.run.resume_command(self.plan.experiment)
            mend = f"Mend the environment, then resume: {command}"
            raise EnvError(f"{error} The {kept()}. {mend}") from error.__cause__
        except jax.errors.JaxRuntimeError as error:
            if jax.process_count() == 1:
                raise
            raise UserError(
                f"The processes lost each other ({str(error).splitlines()[0][:200]}). The "
                f"{kept()}. Start them all again with --resume."
            ) from error


def _as_record(metrics: Metrics) -> Record:
    record: Record = {name: np.asarray(x).tolist() for name, x in metrics.items()}
    scores = [None if np.isnan(x) else x for x in record["training_score"]]
    return {"updates": record.pop("updates")[0]} | record | {"training_score": scores}
