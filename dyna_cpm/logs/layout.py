"""Which column of a user's file plays which part."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dyna_cpm.errors import UserError, suggest

ROLES = (
    *("episode", "step", "action", "reward", "terminated"),
    *("intended_action", "propensity", "group", "weight"),
)
MAY_BE_SEEN = ("episode", "step", "group")
"""The roles whose columns can be observations too."""
NO_COLUMN = "none"
"""As in group=none."""
FAMILIES = ("obs_", "prob_", "available_")

Names = str | Sequence[str] | None
"""Column names, as a list or separated by commas."""
Renames = str | Mapping[str, str] | None
"""From our names to the user's, as a mapping or as "action=choice,prob_=p_"."""


def normal(name: object) -> str:
    """A name without regard to letter case, or to spaces and hyphens between its words."""
    return re.sub(
        r"(?<=[^\W_])[\s-]+(?=\w)", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold()
    )


@dataclass(frozen=True)
class Roles:
    """The user's own column names, by the part that they play."""

    single: dict[str, str]
    observations: list[str]
    categories: list[str]
    per_action: dict[str, dict[str, str]]
    """For "prob_" and "available_": from an action's name to its column."""
    unused: list[str]


@dataclass(frozen=True)
class Layout:
    """What the user said about a file's columns."""

    renames: dict[str, str]
    observations: list[str] | None
    categories: list[str]
    decimal: str | None

    @classmethod
    def of(
        cls,
        columns: Renames = None,
        observations: Names = None,
        categories: Names = None,
        decimal: str | None = None,
    ) -> "Layout":
        if isinstance(columns, str):
            pairs = [pair.partition("=") for pair in _split(columns)]
            columns = {ours.strip(): theirs.strip() for ours, _, theirs in pairs}
        for ours, theirs in (columns or {}).items():
            if ours not in ROLES + FAMILIES:
                raise UserError(
                    f"--columns: '{ours}' is no role. {suggest(ours, ROLES + FAMILIES)}"
                )
            if not theirs:
                raise UserError(f"--columns: '{ours}' needs a column, as in {ours}=my_name.")
        if decimal not in (None, ".", ","):
            raise UserError(f"--decimal is {decimal!r}; it must be '.' or ','.")
        chosen = None if observations is None else _split(observations)
        return cls(dict(columns or {}), chosen, _split(categories or []), decimal)

    def name_of(self, role: str) -> str:
        return normal(self.renames.get(role, role))

    def declines(self, role: str) -> bool:
        return self.name_of(role) == NO_COLUMN

    def assign(self, header: list[str]) -> Roles:
        by_name = {normal(name): name for name in header}

        def find(name: str, flag: str) -> str:
            if normal(name) not in by_name:
                raise UserError(f"{flag}: there is no column '{name}'. {suggest(name, header)}")
            return by_name[normal(name)]

        # A patient's weight or an age group, named as an observation, is just that.
        seen = set(map(normal, [*(self.observations or []), *self.categories]))
        absent = {r for r in ("group", "weight") if r in seen and r not in self.renames}
        absent |= {r for r in ("group", "weight") if self.declines(r)}
        roles = [role for role in ROLES if role not in absent]
        single = {
            role: find(name, "--columns") for role, name in self.renames.items() if role in roles
        }
        single |= {
            r: by_name[r]
            for r in roles
            if r in by_name and r not in single and by_name[r] not in single.values()
        }
        for role in ("action", "reward"):
            if role not in single:
                raise UserError(
                    f"there is no '{role}' column among {', '.join(header[:12])}. "
                    f"Name yours with --columns {role}=NAME."
                )
        free = {name: theirs for name, theirs in by_name.items() if theirs not in single.values()}
        families = {
            family: {
                name.removeprefix(self.name_of(family)): theirs
                for name, theirs in free.items()
                if name.startswith(self.name_of(family))
            }
            for family in FAMILIES
        }
        for family in set(FAMILIES) & set(self.renames):
            if not families[family]:
                raise UserError(f"--columns: no column begins with '{self.renames[family]}'.")
        observations = list(families.pop("obs_").values())
        if "obs" in free:
            observations.append(free["obs"])
        if self.observations is not None:
            observations = [find(name, "--observations") for name in self.observations]
        categories = [find(name, "--categories") for name in self.categories]
        observations = sorted({*observations, *categories}, key=normal)
        for name in set(observations) & {single.get(r) for r in ROLES if r not in MAY_BE_SEEN}:
            raise UserError(f"'{name}' is not known before acting, so it cannot be an observation.")
        used = {
            *single.values(),
            *observations,
            *(c for f in families.values() for c in f.values()),
        }
        unused = [name for name in header if name not in used]
        if unused and not observations and self.observations is None:
            raise UserError(
                f"no column begins with 'obs_'. Say which of {', '.join(unused[:12])} were seen "
                "before acting with --observations A,B, or that none was with --observations ''."
            )
        return Roles(single, observations, categories, families, unused)


def _split(names: str | Sequence[str]) -> list[str]:
    listed = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in listed if name.strip()]
