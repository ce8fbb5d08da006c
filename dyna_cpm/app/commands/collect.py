"""`collect`: write a log of a behavior, with its intended actions and probabilities."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from dyna_cpm.app.config import Request
from dyna_cpm.app.jax_setup import command, find_env, prepare_jax
from dyna_cpm.app.runs.plan import Plan, find_behavior
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.storage import PathLike, check_absent

EpisodeCount = Annotated[int, Field(ge=1, le=10_000_000)]


@dataclass(frozen=True)
class Collection:
    log: Path
    episodes: int
    env_steps: int

    def __str__(self) -> str:
        return f"Wrote {self.episodes:,} episodes, {self.env_steps:,} decisions, to {self.log}"


@command
def collect(
    env: Any,
    *,
    episodes: int,
    out: PathLike,
    behavior: PathLike | None = None,
    epsilon: float | None = None,
    discount: float | None = None,
    seed: int = 0,
) -> Collection:
    """Write a log of a behavior, with its intended actions and probabilities.

    Args:
        env: A built-in, an MDP file, gymnasium:ID, minatar:GAME, bsuite:ID or my_module:make_env.
        episodes: How many to play.
        out: The file to write: .csv, .parquet or .npz.
        behavior: default, uniform, optimal or a run. Default: the MDP's own, else uniform.
        epsilon: That behavior's chance of acting uniformly. Default: its own, else 0.1.
        discount: The one for which the behavior 'optimal' is optimal.
        seed: Seeds the episodes.
    """
    from dyna_cpm.data.env_terms import fits_a_table
    from dyna_cpm.data.writer import SUFFIXES, write_log

    check(EpisodeCount, episodes, "--episodes")
    request = Request.read(None, epsilon=epsilon, discount=discount, seed=seed)
    entry, path = find_env(env), Path(out).expanduser()
    suffixes = SUFFIXES if fits_a_table(entry.spec) else SUFFIXES[1:]
    if path.suffix.lower() not in suffixes:
        raise UserError(f"--out {out} must end in {' or '.join(suffixes)} for {entry.name}.")
    check_absent(path)
    name = entry.own_behavior if behavior is None else os.fspath(behavior)
    experiment = request.resolve(entry, {"behavior": name})
    fixed = find_behavior(entry, experiment)
    assert fixed is not None

    from dyna_cpm.app.collecting import log_columns
    from dyna_cpm.app.runs.building import build_policy

    prepare_jax()
    built = build_policy(fixed, entry.spec)
    columns, valid = log_columns(
        Plan(experiment, entry, fixed, None).build_env(), built, episodes, seed
    )
    write_log(path, columns, valid)
    return Collection(path, episodes, int(valid.sum()))
