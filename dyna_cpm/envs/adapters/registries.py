"""Environments that another package knows by name."""

import inspect
from typing import Any

from dyna_cpm.core.errors import UserError, require, suggest
from dyna_cpm.envs.adapters.users import users_env
from dyna_cpm.envs.entry import EnvEntry

CRAFTAX = [
    f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")
]


def gymnasium_env(name: str, member: str) -> EnvEntry:
    """A game with a transition table is compiled from it."""
    require("gymnasium", "gymnasium", name)
    import gymnasium

    from dyna_cpm.envs.adapters.toy_text import has_table, toy_text_mdp

    if ":" not in member and member not in gymnasium.registry:
        raise UserError(
            f"The Gymnasium environment '{member}' is not registered. "
            f"{suggest(member, gymnasium.registry)} Another package's is gymnasium:PACKAGE:ID."
        )
    if has_table(member):
        return EnvEntry.of_mdp(name, toy_text_mdp(member))

    def make(render_mode: str | None = None) -> Any:
        options: Any = {"render_mode": render_mode} if render_mode else {}
        return gymnasium.make(member, disable_env_checker=True, **options)

    def make_rendering() -> Any:
        return make("rgb_array" if "rgb_array" in make().metadata["render_modes"] else None)

    return users_env(name, make, make_rendering)


def bsuite_env(name: str, member: str) -> EnvEntry:
    require("bsuite", "bsuite", name)
    from bsuite import bsuite, sweep

    if member not in sweep.SETTINGS:
        raise UserError(f"Unknown bsuite id '{member}'. {suggest(member, sweep.SETTINGS)}")
    load: Any = bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[member.partition(sweep.SEPARATOR)[0]]

    def make(seed: int) -> Any:
        """The task's own `mapping_seed` stays, so that every copy poses the same problem."""
        takes_seed = "seed" in inspect.signature(load).parameters
        return load(**{**sweep.SETTINGS[member], **({"seed": seed} if takes_seed else {})})

    return users_env(name, make)


def gymnax_env(name: str, member: str) -> EnvEntry:
    require("gymnax", None, name)
    import gymnax  # pyright: ignore[reportMissingImports]

    if member not in gymnax.registered_envs:
        raise UserError(f"Unknown gymnax id '{member}'. {suggest(member, gymnax.registered_envs)}")
    return users_env(name, lambda: gymnax.make(member))


def pgx_env(name: str, member: str) -> EnvEntry:
    require("pgx", "minatar", name)
    import pgx

    if member not in pgx.available_envs():
        raise UserError(f"Unknown pgx id '{member}'. {suggest(member, pgx.available_envs())}")
    return users_env(name, lambda: pgx.make(member))


def jumanji_env(name: str, member: str) -> EnvEntry:
    require("jumanji", None, name)
    import jumanji  # pyright: ignore[reportMissingImports]

    if member not in (known := sorted(jumanji.registered_environments())):
        raise UserError(f"Unknown Jumanji id '{member}'. {suggest(member, known)}")
    return users_env(name, lambda: jumanji.make(member))


def craftax_env(name: str, member: str) -> EnvEntry:
    require("craftax", None, name)
    if member not in CRAFTAX:
        raise UserError(f"Unknown Craftax id '{member}'. {suggest(member, CRAFTAX)}")
    from craftax import craftax_env  # pyright: ignore[reportMissingImports]

    return users_env(name, lambda: craftax_env.make_craftax_env_from_name(member, auto_reset=False))
