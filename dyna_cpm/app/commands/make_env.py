"""`make_env`: a built-in environment, for use with any agent."""

from typing import TYPE_CHECKING

from dyna_cpm.app.jax_setup import command, find_env
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.settings import Seed
from dyna_cpm.core.storage import PathLike

if TYPE_CHECKING:
    import dm_env


@command
def make_env(env: PathLike, *, seed: int = 0) -> "dm_env.Environment":
    """A built-in, an MDP file, a toy-text game or a MinAtar game as a `dm_env.Environment`."""
    check(Seed, seed, "seed")
    entry = find_env(env)
    if entry.spec.parts:
        raise UserError(f"{entry.name} is not built in. Make it with its own package.")

    from dyna_cpm.envs.adapters.as_dm_env import BuiltInEnvironment

    return BuiltInEnvironment(entry, seed)
