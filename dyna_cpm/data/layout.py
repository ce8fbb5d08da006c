"""Which column of a user's file plays which part."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dyna_cpm.core.errors import UserError, suggest

ROLES = (
    *("episode", "step", "action", "reward", "terminated"),
    *("intended_action", "propensity", "group", "weight"),
)
MAY_BE_SEEN = ("episode", "step", "group")
"""The roles whose columns can be observations too."""
HEADER_SEARCH = 50
"""Lines."""
NO_COLUMN = "none"
"""As in group=none."""
FAMILIES = ("obs_", "prob_", "available_")
OTHER_NAMES = {
    "episode": r"(episode|ep|eps|trajectory|traj|rollout)(_?(id|no|num|number|idx|index))?",
    "step": r"t|(time_?)?step(_?(id|no|num|number|idx|index))?|time(stamp)?|turn|date(time)?",
    "terminated": r"(is_|episode_)?(done|terminal|terminated|termination|ended)s?",
    "intended_action": r"intent|(intended|proposed|planned|recommended|suggested)(_?action)?",
    "propensity": r"propensity_?\w*|p_?score|ps|p_action|((action|logging|behaviou?r|treatment"
    r"|assignment)_)?prob(ability)?",
    "weight": r"weights|(sample|sampling|survey)_?weights?",
}
"""What people call our columns."""
LIKELY_NAMES = {
    "intended_action": OTHER_NAMES["intended_action"],
    "action": r"actions|treat(ment|ed)?|arm|choice|decision|variant|offer",
    "reward": r"rewards|outcome|profit|revenue|payoff|return|click(ed)?|conver(ted|sion)",
}

Source = Any
"""A path or a Minari id; or a pandas, polars or Arrow table."""
Names = str | Sequence[str] | None
"""Column names, as a list or separated by commas."""
Renames = str | Mapping[str, str] | None
"""From our names to the user's, as a mapping or as "action=choice,prob_=p_"."""


def normal(name: object) -> str:
    """A name without regard to letter case, or to spaces and hyphens between its words."""
    return re.sub(
        r"(?<=[^\W_])[\s-]+(?=\w)", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold()
    )


def name_of_source(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the table"


@dataclass(frozen=True)
class Roles:
    """The user's own column names, by the part that they play."""

    single: dict[str, str]
    episode: list[str]
    """The columns that together label an episode. `single` has the last."""
    observations: list[str]
    categories: list[str]
    needed: list[str]
    """The observations that a policy reads."""
    per_action: dict[str, dict[str, str]]
    """For "prob_" and "available_": from an action's name to its column."""
    unused: list[str]
    unasked: list[str]
    """Those, and the columns that only a wildcard chose."""

    def check_observations(self, layout: "Layout") -> None:
        if self.unused and not self.observations and layout.observations is None:
            raise UserError(
                f"no column begins with 'obs_'. Say which of {', '.join(self.unused[:12])} were "
                "seen before acting with --observations A,B, or that none was with "
                "--observations ''."
            )


@dataclass(frozen=True)
class Layout:
    """What the user said about a table's columns and rows."""

    renames: dict[str, str]
    observations: list[str] | None
    categories: list[str]
    decimal: str | None
    last_row_ends: bool = False
    drop_incomplete: bool = False
    needed: tuple[tuple[str, bool], ...] = ()
    """The columns that a policy reads, and whether each is a category to it."""
    required: tuple[str, ...] = ("action", "reward")

    @classmethod
    def of(
        cls,
        columns: Renames = None,
        observations: Names = None,
        categories: Names = None,
        decimal: str | None = None,
        last_row_ends: bool = False,
        drop_incomplete: bool = False,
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
        labels = _split([] if categories is None else categories)
        renames = {ours: str(theirs) for ours, theirs in (columns or {}).items()}
        return cls(renames, chosen, labels, decimal, last_row_ends, drop_incomplete)

    def needing(self, features: Mapping[str, bool]) -> "Layout":
        return replace(self, needed=(*self.needed, *features.items()))

    def name_of(self, role: str) -> str:
        return normal(self.renames.get(role, role))

    def declines(self, role: str) -> bool:
        return self.name_of(role) == NO_COLUMN

    def fit_of_header(self, cells: list[str]) -> tuple[int, bool]:
        """The best line has the most known names, or else is the first of several cells."""
        names = set(map(normal, cells))
        known = len(names & set(map(self.name_of, ROLES[:4])))
        known += sum(not names.isdisjoint(spellings(feature)) for feature, _ in self.needed)
        return known, sum(map(bool, cells)) > 1

    def assign(self, header: list[str]) -> Roles:
        by_name = {normal(name): name for name in header}
        needed = {
            self.needed_column(name, header): is_category for name, is_category in self.needed
        }
        single, episode = self._single(header, {*map(normal, needed)})
        free = [name for name in header if name not in (*single.values(), *episode)]
        families = {
            family: {
                normal(name).removeprefix(self.name_of(family)): name
                for name in free
                if normal(name).startswith(self.name_of(family)) and not self.declines(family)
            }
            for family in FAMILIES
        }
        for family in set(FAMILIES) & set(self.renames):
            if not families[family] and not self.declines(family):
                raise UserError(f"--columns: no column begins with '{self.renames[family]}'.")
        observations = list(families.pop("obs_").values())
        observations += [name for name in free if normal(name) == "obs"]
        taken = {name for members in families.values() for name in members.values()}
        free = [name for name in free if name not in taken]
        if self.observations is not None:
            observations = _chosen(self.observations, header, free, "--observations")
        categories = _chosen(self.categories, header, free, "--categories")
        categories += [name for name, is_category in needed.items() if is_category]
        observations = sorted({*observations, *categories, *needed}, key=normal)
        for name in set(observations) & {single.get(r) for r in ROLES if r not in MAY_BE_SEEN}:
            raise UserError(f"'{name}' is not known before acting, so it cannot be an observation.")
        unused = [name for name in free if name not in observations]
        named = {by_name.get(normal(x)) for x in (*(self.observations or []), *self.categories)}
        by_wildcard = [x for x in free if x in observations and x not in (*named, *needed)]
        unasked = unused if self.observations is None else unused + by_wildcard
        chosen = observations, categories, list(needed)
        return Roles(single, episode, *chosen, families, unused, unasked)

    @staticmethod
    def needed_column(feature: str, header: list[str]) -> str:
        by_name = {normal(name): name for name in header}
        for name in spellings(feature):
            if name in by_name:
                return by_name[name]
        raise UserError(f"the policy needs the observation column '{feature}'. Add it.")

    def _single(self, header: list[str], needed: set[str]) -> tuple[dict[str, str], list[str]]:
        # A patient's weight or an age group, named as an observation, is just that.
        seen = {*map(normal, [*(self.observations or []), *self.categories]), *needed}
        absent = {r for r in ("group", "weight") if r in seen and r not in self.renames}
        roles = [role for role in ROLES if role not in absent and not self.declines(role)]
        by_name, single, episode = {normal(name): name for name in header}, {}, []
        for role in (role for role in roles if role in self.renames):
            is_joint = role == "episode" and self.name_of(role) not in by_name
            names = self.renames[role].split("+") if is_joint else [self.renames[role]]
            found = [_find(name, header, "--columns") for name in names]
            single[role], episode = found[-1], found if role == "episode" else episode
        for role in roles:
            if role in by_name and role not in single and by_name[role] not in single.values():
                single[role] = by_name[role]
        if lacking := [role for role in self.required if role not in single]:
            offers = ",".join(f"{role}={_likely(role, header)}" for role in lacking)
            raise UserError(
                f"there is no '{lacking[0]}' column among {', '.join(header[:12])}. "
                f"Name yours with --columns {offers}."
            )
        return single, episode or [single[role] for role in ["episode"] if role in single]


def _likely(role: str, header: list[str]) -> str:
    found = [name for name in header if re.fullmatch(LIKELY_NAMES[role], normal(name))]
    return found[0] if len(found) == 1 else "NAME"


def _find(name: str, header: list[str], flag: str) -> str:
    for column in header:
        if normal(column) == normal(name):
            return column
    raise UserError(f"{flag}: there is no column '{name}'. {suggest(name, header)}")


def _chosen(patterns: list[str], header: list[str], free: list[str], flag: str) -> list[str]:
    """A wildcard matches only columns that play no other part."""
    chosen, by_name = [], {normal(name): name for name in header}
    for pattern in patterns:
        if normal(pattern) in by_name:
            chosen.append(by_name[normal(pattern)])
            continue
        matches = [name for name in free if fnmatch.fnmatchcase(normal(name), normal(pattern))]
        chosen += matches or [_find(pattern, header, flag)]
    return chosen


def _split(names: str | Sequence[str]) -> list[str]:
    listed = names.split(",") if isinstance(names, str) else map(str, names)
    return [name.strip() for name in listed if name.strip()]


def spellings(feature: str) -> tuple[str, ...]:
    """An observation's column, with or without the prefix."""
    bare = normal(feature).removeprefix("obs_")
    return normal(feature), bare, f"obs_{bare}"
