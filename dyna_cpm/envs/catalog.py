"""From an environment's name, or a user's object, to what is known about it."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyna_cpm.core.errors import UserError, require, suggest
from dyna_cpm.core.importing import NAME_IN_MODULE, import_named
from dyna_cpm.core.presets import HIDDEN_STATE, MAZE, PLAIN_AGENT, merge
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.adapters.registries import (
    bsuite_env,
    craftax_env,
    gymnasium_env,
    gymnax_env,
    jumanji_env,
    pgx_env,
)
from dyna_cpm.envs.adapters.users import users_env
from dyna_cpm.envs.builtin.bears import BearOptions, bear_mdp
from dyna_cpm.envs.builtin.deep_sea import SeaOptions, deep_sea
from dyna_cpm.envs.builtin.env_options import EnvOptions
from dyna_cpm.envs.builtin.four_rooms import RoomsOptions, four_rooms
from dyna_cpm.envs.builtin.maze_options import MazeOptions
from dyna_cpm.envs.builtin.pacman_options import PacmanOptions
from dyna_cpm.envs.builtin.pomdp import POMDPS
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp_file import read_mdp

if TYPE_CHECKING:
    from dyna_cpm.core.protocols import Environment

MINATAR = {
    game: EnvSpec(actions, time_limit=2500, observation_shape=(10, 10, channels))
    for game, actions, channels in [
        ("asterix", 5, 4),
        ("breakout", 3, 4),
        ("freeway", 3, 7),
        ("seaquest", 6, 10),
        ("space_invaders", 4, 6),
    ]
}
FROM_PYTHON = "<python>"
"""Begins the name of an environment that was passed as an object."""


def _bear(name: str, _: str) -> EnvEntry:
    mdp = bear_mdp(name.startswith("avoid"), BearOptions.parse(name).teddy)
    return EnvEntry.of_mdp(name, mdp)


def _four_rooms(name: str, _: str) -> EnvEntry:
    return EnvEntry.of_mdp(name, four_rooms(RoomsOptions.parse(name).goal))


def _deep_sea(name: str, _: str) -> EnvEntry:
    options = SeaOptions.parse(name)
    return EnvEntry.of_mdp(name, deep_sea(options.size, options.layout))


def _pomdp(name: str, _: str) -> EnvEntry:
    EnvOptions.parse(name)
    pomdp = POMDPS[name.partition(":")[0]]()

    def build() -> "Environment":
        import jax.numpy as jnp

        from dyna_cpm.envs.tabular import PartlySeen, TabularEnv

        mdp, shows = pomdp.as_mdp()
        return PartlySeen(TabularEnv.from_mdp(mdp), jnp.array(shows[:, None], float), pomdp.spec)

    return EnvEntry(name, pomdp.spec, build, defaults={**HIDDEN_STATE, "discount": pomdp.discount})


def _minatar(name: str, game: str) -> EnvEntry:
    if game not in MINATAR:
        raise UserError(f"Unknown MinAtar game '{game}'. {suggest(game, MINATAR)}")
    require("pgx", "minatar", name)

    def build() -> "Environment":
        from dyna_cpm.envs.adapters.minatar import MinAtar

        return MinAtar(game, MINATAR[game])

    return EnvEntry(name, MINATAR[game], build)


def _t_maze(name: str, _: str) -> EnvEntry:
    options = MazeOptions.parse(name)

    def build() -> "Environment":
        from dyna_cpm.envs.builtin.t_maze import TMaze

        return TMaze(options)

    return EnvEntry(name, options.spec, build, defaults=merge(PLAIN_AGENT, MAZE))


def _mini_pacman(name: str, _: str) -> EnvEntry:
    options = PacmanOptions.parse(name)

    def build() -> "Environment":
        from dyna_cpm.envs.builtin.mini_pacman import MiniPacman

        return MiniPacman(options)

    return EnvEntry(name, options.spec, build)


BUILT_IN = {
    "fuzzy-bear": _bear,
    "avoid-fuzzy-bear": _bear,
    "mini-pacman": _mini_pacman,
    "t-maze": _t_maze,
    "four-rooms": _four_rooms,
    "deep-sea": _deep_sea,
    **dict.fromkeys(POMDPS, _pomdp),
}
FAMILIES = {
    **BUILT_IN,
    "minatar": _minatar,
    "gymnasium": gymnasium_env,
    "bsuite": bsuite_env,
    "gymnax": gymnax_env,
    "pgx": pgx_env,
    "craftax": craftax_env,
    "jumanji": jumanji_env,
}


def find_env(env: Any) -> EnvEntry:
    """`env` is a name, a path, an environment or a function that makes one."""
    if isinstance(env, EnvEntry):
        return env
    if not isinstance(env, str | os.PathLike):
        named = getattr(env, "func", env)
        label = getattr(named, "__name__", type(getattr(env, "unwrapped", env)).__name__)
        return users_env(f"{FROM_PYTHON} {label}", env)
    name = os.fspath(env)
    family, _, member = name.partition(":")
    if family in FAMILIES:
        return FAMILIES[family](name, member)
    path = Path(name).expanduser()
    if path.is_file():
        return EnvEntry.of_mdp(str(path.resolve()), read_mdp(path), path)
    if re.fullmatch(NAME_IN_MODULE, name):
        return users_env(name, import_named(name, "environment"))
    if path.suffix or len(path.parts) > 1:
        raise UserError(f"There is no MDP file at '{name}'. Check the path.")
    known = [*BUILT_IN, *(f"minatar:{game}" for game in MINATAR)]
    known += ["gymnasium:CartPole-v1", "gymnasium:FrozenLake-v1", "bsuite:catch/0"]
    raise UserError(f"Unknown environment '{name}', and no such MDP file. {suggest(name, known)}")


def names_code(name: str) -> bool:
    """Whether finding `name` takes the user's code, which a stored run must never set going."""
    family, _, member = name.partition(":")
    if family in FAMILIES:
        return ":" in member
    return name.startswith(FROM_PYTHON) or bool(re.fullmatch(NAME_IN_MODULE, name))


def may_start_jax(env: Any) -> bool:
    if not isinstance(env, str):
        return not isinstance(env, os.PathLike | EnvEntry)
    return names_code(env) or env.partition(":")[0] in ("gymnax", "pgx", "craftax", "jumanji")
