"""`make_env`: a built-in environment, for use with any agent."""

from typing import TYPE_CHECKING

from dyna_cpm.envs.catalog import find_env
from dyna_cpm.errors import UserError, check
from dyna_cpm.settings import Seed
from dyna_cpm.storage import PathLike

if TYPE_CHECKING:
    import dm_env


def make_env(env: PathLike, *, seed: int = 0) -> "dm_env.Environment":
    """A built-in, an MDP file, a toy-text game or a MinAtar game as a `dm_env.Environment`."""
    check(Seed, seed, "seed")
    entry = find_env(env)
    if entry.spec.parts:
        raise UserError(f"{entry.name} is not built in. Make it with its own package.")

    from dyna_cpm.envs.as_dm_env import BuiltInEnvironment

    return BuiltInEnvironment(entry, seed)
