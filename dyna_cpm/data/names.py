"""Asks about columns that seem to play a part, and would otherwise be passed over."""

import difflib
import re

import polars as pl

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.cells import times
from dyna_cpm.data.features import is_yes_or_no
from dyna_cpm.data.layout import OTHER_NAMES, Layout, Roles, normal
from dyna_cpm.data.table import Table

SESSION = r"(session|visit|trial|game|case|journey|conversation|stay)(_?(id|no|number|key))?"
SUBJECT = (
    r"(user|customer|client|patient|subject|account|player|student|member|visitor|person"
    r"|participant|household|session|run|seed|worker|env)(_?(id|no|number|key|name))?"
)
OTHER_PREFIXES = {
    "prob_": ("p", "pr", "probs", "probability", "proba", "propensity", "pscore"),
    "available_": ("avail", "allowed", "eligible", "mask", "action_mask", "is_available"),
}
MISSPELT = 0.85
SHORT_NAME = 6
"""One letter turns these into other words: weight and height."""


def ask_about_names(table: Table, roles: Roles, layout: Layout) -> None:
    offers = _offers(table, roles, layout) | _prefix_offers(table, roles, layout)
    if offers:
        theirs = ", ".join(f"'{name}'" for name in offers.values())
        taken, declined = (
            ",".join(f"{role}={name or offers[role]}" for role in offers) for name in ("", "none")
        )
        raise UserError(
            f"{theirs} would not be used, but may be ours under another name. If so, pass "
            f"--columns {taken}. If not, --columns {declined}."
        )
    if "episode" in roles.single and "episode" not in layout.renames:
        ask_about_subjects(table, roles)


def _offers(table: Table, roles: Roles, layout: Layout) -> dict[str, str]:
    def named(role: str, pattern: str) -> list[str]:
        if role in roles.single or layout.declines(role):
            return []
        by_name = {
            normal(name): name for name in roles.unasked if not table.frame[name].dtype.is_nested()
        }
        fitting = [name for name in by_name if re.fullmatch(pattern, name)]
        if len(role) > SHORT_NAME:
            fitting += difflib.get_close_matches(role, by_name, cutoff=MISSPELT)
        return [by_name[name] for name in fitting]

    found = {role: named(role, pattern) for role, pattern in OTHER_NAMES.items()}
    endings = [x for x in found["terminated"] if table.as_truths(x).null_count() < len(table)]
    has_steps = any(not table.as_truths(x).all() for x in endings) or "step" in roles.single
    has_steps |= (
        "terminated" in roles.single and not table.as_truths(roles.single["terminated"]).all()
    )
    if has_steps:
        found["episode"] += named("episode", f"{SESSION}|{SUBJECT}")
    found["episode"] = [x for x in found["episode"] if table.text(x).is_duplicated().any()]
    found["terminated"] = endings
    if not (found["episode"] or "episode" in roles.single):
        found["step"], found["terminated"] = [], endings if has_steps else []
    elif not found["episode"]:
        found["step"] = [x for x in found["step"] if not _is_in_order(table, roles, x)]
    if roles.per_action["prob_"]:
        found["propensity"] = []
    return {role: names[0] for role, names in found.items() if names}


def _is_in_order(table: Table, roles: Roles, column: str) -> bool:
    """Then the file's own order says the same."""
    cells, episode = table.frame[column], table.text(roles.single["episode"])
    is_written = cells.dtype == pl.String and table.kind(column) == "time"
    goes_back = (pl.col("place") < pl.col("place").shift().over("episode")).any()
    return not all(
        pl.DataFrame({"episode": episode, "place": places}).select(goes_back).item()
        for places in (times(cells) if is_written else [table.as_numbers(column)])
    )


def _prefix_offers(table: Table, roles: Roles, layout: Layout) -> dict[str, str]:
    offers = {}
    for family, prefixes in OTHER_PREFIXES.items():
        if roles.per_action[family] or layout.declines(family):
            continue
        if family == "prob_" and {"propensity", "intended_action"} & set(roles.single):
            continue
        for name in roles.unasked:
            prefix, _, action = normal(name).rpartition("_")
            is_alike = prefix in prefixes or difflib.get_close_matches(prefix, [family], 1, 0.8)
            if is_alike and action in map(normal, table.text(roles.single["action"]).unique()):
                offers.setdefault(family, f"{prefix}_")
    return offers


def ask_about_subjects(table: Table, roles: Roles) -> None:
    """Each user's episodes may be numbered on their own."""
    episode = roles.single["episode"]
    for name in [*roles.unused, *filter(None, [roles.single.get("group")])]:
        is_subject = re.fullmatch(SUBJECT, normal(name)) and not is_yes_or_no(table, name)
        if is_subject or name not in roles.unused:
            keys = pl.DataFrame({"episode": table.text(episode), "subject": table.text(name)})
            subject = pl.col("subject")
            changes = keys.select(subject != subject.drop_nulls().first().over("episode"))
            table.fail(
                changes.to_series().fill_null(False).to_numpy(),
                name,
                f"it must be the same on every row of an episode. If each '{name}' has its own "
                f"episodes, pass --columns episode={name}+{episode}. If it may change, --columns "
                + (f"episode={episode}." if is_subject else "group=none."),
            )
