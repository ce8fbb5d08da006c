"""From an environment's name to what is known about it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dyna_cpm.envs.bears import bear_mdp
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.mdp_file import read_mdp
from dyna_cpm.errors import UserError, require, suggest
from dyna_cpm.spec import EnvSpec

if TYPE_CHECKING:
    from dyna_cpm.interfaces import Environment

DEFAULT_DISCOUNT = 0.99
BUILT_IN = {
    "fuzzy-bear": partial(bear_mdp, can_stay_home=False),
    "avoid-fuzzy-bear": partial(bear_mdp, can_stay_home=True),
}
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


@dataclass(frozen=True)
class EnvEntry:
    """An environment that has been found and checked, but not yet put on a device."""

    name: str
    spec: EnvSpec
    mdp: Mdp | None = None
    file: Path | None = None

    @property
    def discount(self) -> float:
        own = self.mdp.discount if self.mdp else None
        return DEFAULT_DISCOUNT if own is None else own

    def build(self) -> "Environment":
        if self.mdp:
            from dyna_cpm.envs.tabular import TabularEnv

            return TabularEnv.from_mdp(self.mdp)
        from dyna_cpm.envs.minatar import MinAtar

        return MinAtar(self.name.removeprefix("minatar:"), self.spec)


def find_env(name: str) -> EnvEntry:
    family, _, member = name.partition(":")
    if name in BUILT_IN:
        mdp = BUILT_IN[name]()
        return EnvEntry(name, mdp.spec, mdp)
    if family == "minatar":
        if member not in MINATAR:
            raise UserError(f"Unknown MinAtar game '{member}'. {suggest(member, MINATAR)}")
        require("pgx", "minatar", name)
        return EnvEntry(name, MINATAR[member])
    if family == "gymnasium":
        require("gymnasium", "gymnasium", name)
        from dyna_cpm.envs.toy_text import toy_text_mdp

        mdp = toy_text_mdp(member)
        return EnvEntry(name, mdp.spec, mdp)
    path = Path(name).expanduser()
    if path.is_file():
        mdp = read_mdp(path)
        return EnvEntry(str(path.resolve()), mdp.spec, mdp, path)
    if path.suffix or len(path.parts) > 1:
        raise UserError(f"There is no MDP file at '{name}'. Check the path.")
    known = [*BUILT_IN, *(f"minatar:{game}" for game in MINATAR), "gymnasium:FrozenLake-v1"]
    raise UserError(f"Unknown environment '{name}', and no such MDP file. {suggest(name, known)}")
