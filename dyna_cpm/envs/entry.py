"""An environment that has been found and checked, but not yet put on a device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.presets import Changes
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.mdp import Mdp

if TYPE_CHECKING:
    from dyna_cpm.core.protocols import Environment
    from dyna_cpm.envs.pools import HostEnv

DEFAULT_DISCOUNT = 0.99


@dataclass(frozen=True)
class EnvEntry:
    name: str
    spec: EnvSpec
    build: Callable[[], "Environment | HostEnv"]
    mdp: Mdp | None = None
    file: Path | None = None
    copies: int | None = None
    """How many run side by side, where the user's object decides that."""
    is_instance: bool = False
    """There is only the one object, and no way to make another."""
    defaults: Changes = field(default_factory=dict)
    """Settings that suit this environment."""

    @classmethod
    def of_mdp(cls, name: str, mdp: Mdp, file: Path | None = None) -> "EnvEntry":
        def build() -> "Environment":
            from dyna_cpm.envs.tabular import TabularEnv

            return TabularEnv.from_mdp(mdp)

        return cls(name, mdp.spec, build, mdp, file)

    def table(self, command: str) -> Mdp:
        if self.mdp is None:
            raise UserError(
                f"{command} needs a tabular MDP, and {self.name} is not one. Name an MDP file."
            )
        return self.mdp

    @property
    def own_behavior(self) -> str:
        return "default" if self.mdp and self.mdp.behavior else "uniform"

    @property
    def discount(self) -> float:
        own = self.mdp.discount if self.mdp else self.defaults.get("discount")
        return DEFAULT_DISCOUNT if own is None else own
