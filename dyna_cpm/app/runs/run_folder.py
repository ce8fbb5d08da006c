"""A training run on disk. Nothing here needs JAX, and nothing read is ever executed."""

import importlib.metadata
import json
import os
import platform
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from dyna_cpm.app.jax_setup import find_env
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.importing import is_passed
from dyna_cpm.core.settings import (
    BackdoorKind,
    Experiment,
    FrameSettings,
    LogExperiment,
    NetworkSettings,
    names_class,
)
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.storage import PathLike, check_version, write_atomically, write_json
from dyna_cpm.envs.catalog import FROM_PYTHON, names_code
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.normalizers import Moments
from dyna_cpm.envs.pools import HostEnv

PACKAGES = """dyna-cpm jax jaxlib dm-haiku rlax optax numpy scipy scikit-learn polars
gymnasium pgx gymnax craftax jumanji minigrid bsuite popgym ale-py"""
"""Those whose version can change a run's numbers."""


class Header(BaseModel):
    """What a checkpoint says about itself: enough to rebuild its agent."""

    spec: EnvSpec
    network: NetworkSettings
    backdoor: BackdoorKind
    frames: FrameSettings = FrameSettings()
    seeds: int
    updates: int
    env_steps: int
    encoder: str | None = None
    probe: list[float] = []
    """What that encoder gave on a fixed input."""
    moments: list[Moments] = []
    """Of each agent's normalising wrappers."""
    best: list[tuple[float, int]] = []
    """In the best checkpoint: each agent's score, and its steps until then."""

    @classmethod
    def read(cls, path: Path) -> "Header":
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
            check_version(path, metadata["format_version"])
            return cls.model_validate_json(metadata["header"])
        except (SafetensorError, KeyError, ValidationError) as error:
            raise damaged(path, error) from None

    def as_trained(self, env: Any, agents: Iterable[int], frozen: bool = False) -> Any:
        """`env`, with its normalising wrappers as these agents left them."""
        if not (self.moments and isinstance(env, HostEnv)):
            return env
        return replace(env, moments=[self.moments[k % self.seeds] for k in agents], frozen=frozen)

    def check_fits(self, env: EnvEntry, what: str) -> None:
        if not self.spec.fits(env.spec):
            raise UserError(
                f"{what} was trained for {self.spec.describe()}, but {env.name} has "
                f"{env.spec.describe()}. Name an environment of the same shape."
            )


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    return found


def damaged(path: Path, cause: object) -> UserError:
    return UserError(f"{path} is damaged ({str(cause).splitlines()[0]}). Restore it from a copy.")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, run: PathLike) -> "RunFolder":
        """A run that has an agent to load."""
        folder = cls(Path(run).expanduser())
        if not folder.config.is_file():
            raise UserError(
                f"'{run}' is not a run: it has no config.json. Name what train or improve wrote."
            )
        if folder.from_log and not folder.log_description.is_file():
            raise UserError(
                f"The run '{run}' was stopped before it had a policy. Run improve again."
            )
        if not (folder.from_log or folder.checkpoint.is_file()):
            raise UserError(f"The run '{run}' has no checkpoint. Train it with --resume.")
        return folder

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "latest.safetensors"

    @property
    def best(self) -> Path:
        return self.checkpoint.with_name("best.safetensors")

    def agents(self, best: bool) -> Path:
        if best and not self.best.is_file():
            raise UserError(f"{self.path} has no best checkpoint. Train with --evaluate-every.")
        return self.best if best else self.checkpoint

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def mdp_copy(self) -> Path:
        return self.path / "mdp.json"

    @property
    def behavior_copy(self) -> Path:
        return self.path / "behavior.safetensors"

    @property
    def log_description(self) -> Path:
        return self.path / "log.json"

    @property
    def guard(self) -> Path:
        """Before format 4, with the checkpoint, this held the policy of `improve`."""
        return self.path / "guard.safetensors"

    @property
    def policy(self) -> Path:
        return self.path / "policy.safetensors"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def from_log(self) -> bool:
        return isinstance(self.read_experiment(), LogExperiment)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second writer out. The system frees the lock if this process dies."""
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is training in {self.path}. Stop it first.") from None
        try:
            yield
        finally:
            lock.release()

    def write_experiment(self, experiment: Experiment) -> None:
        write_json(self.config, experiment.model_dump())
        path, now = self.path / "versions.json", _versions()
        earlier = json.loads(path.read_bytes())["versions"] if path.exists() else []
        write_json(path, {"versions": earlier if earlier[-1:] == [now] else [*earlier, now]})

    def read_experiment(self) -> Experiment:
        try:
            content = dict(json.loads(self.config.read_bytes()))
            check_version(self.config, content.pop("format_version"))
            return (LogExperiment if "log" in content else Experiment).model_validate(content)
        except UserError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(self.config, error) from None

    def read_env(self, experiment: Experiment) -> EnvEntry:
        """The run's environment. An MDP file is read from the run's own copy."""
        if self.mdp_copy.is_file():
            return replace(find_env(str(self.mdp_copy)), name=experiment.env)
        if names_code(experiment.env):
            how = "Pass it" if experiment.env.startswith(FROM_PYTHON) else "Name it"
            raise UserError(
                f"{self.path} was trained on {experiment.env}, and opening a run imports no code. "
                f"{how} again: as ENV to train, or as --env."
            )
        return find_env(experiment.env)

    def check_named_again(self, stored: str, named: str | None) -> None:
        """For a job that needs the run's backdoor."""
        unknown = [x for x in stored.split("+") if names_class(x) and not is_passed(x)]
        if named is None and unknown:
            raise UserError(
                f"{self.path} was trained with a backdoor of your own, and opening a run imports "
                f"no code. Name it again: --backdoor {stored}"
            )
        if named is not None and named.replace(" ", "") != stored:
            raise UserError(
                f"--backdoor is '{named}', but {self.path} was trained with '{stored}'. A model "
                "has only the one that it was trained with."
            )

    def resume_command(self, experiment: Experiment) -> str:
        if experiment.env.startswith(FROM_PYTHON):
            own = f", backdoor={experiment.backdoor!r}" * names_class(experiment.backdoor)
            return f"dyna_cpm.train(env{own}, resume=True, out={str(self.path)!r})"
        env = [experiment.env] if names_code(experiment.env) else []
        env += ["--backdoor", experiment.backdoor] if names_class(experiment.backdoor) else []
        env += ["--encoder", experiment.encoder] if experiment.encoder else []
        return shlex.join(["dyna-cpm", "train", *env, "--resume", "--out", str(self.path)])

    def append_metrics(self, record: dict[str, Any]) -> None:
        with self.metrics.open("a") as file:
            file.write(json.dumps(record, allow_nan=False) + "\n")
            file.flush()
            os.fsync(file.fileno())

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every whole line; a kill can leave the last one unfinished."""
        lines = self.metrics.read_text().split("\n")[:-1] if self.metrics.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise damaged(self.metrics, error) from None

    def rewind_metrics(self, updates: int) -> None:
        """Drops the lines that are ahead of the checkpoint; they will be written again."""
        kept = [record for record in self.read_metrics() if record["updates"] <= updates]
        write_atomically(self.metrics, "".join(json.dumps(r) + "\n" for r in kept).encode())
