"""Rows that are no decisions: a spreadsheet's totals, and those that lack what a decision needs."""

import re

import numpy as np
import polars as pl

from dyna_cpm.data.cells import ABSENT, MISSING
from dyna_cpm.data.episodes import Ordered
from dyna_cpm.data.layout import Roles
from dyna_cpm.data.table import Mask, Table

SUMMARY_WORDS = (
    r"(?i)^((grand|sub)[ -]?)?(totals?|totale|totaal|totalt|sum|summe|gesamt(summe|ergebnis)?"
    r"|average|avg|mean|overall):?$"
)
REMARK = r"^(```|#|\*)|\w:? \w"
LAST_ROWS = 4
MIN_TERMS = 5
"""A sum of fewer rewards may equal another by chance."""
MEND = "Fill it in, or pass --drop-incomplete to leave such rows out."


def without_totals(table: Table, roles: Roles) -> tuple[Table, list[str]]:
    """Totals stand in the first row or the last few, and remarks in the last."""
    action = table.text(roles.single["action"])
    reward = table.as_numbers(roles.single["reward"]).to_numpy()
    ends = np.unique([0, *range(max(len(table) - LAST_ROWS, 0), len(table))])
    is_labelled = np.zeros(len(table), bool)
    for cells in table.frame.select(pl.col(pl.String)).iter_columns():
        for row in ends[cells[ends].str.contains(SUMMARY_WORDS).fill_null(False).to_numpy()]:
            is_labelled[row] |= (cells == cells[int(row)]).sum() == 1

    totals = np.zeros(len(table), bool)
    for row in map(int, ends):
        terms = reward[np.isfinite(reward) & ~is_labelled & (np.arange(len(table)) != row)]
        is_stray = action[row] is None or (action == action[row]).sum() == 1
        adds_up = np.isclose(reward[row], terms.sum(), rtol=1e-3 if is_labelled[row] else 1e-6)
        if is_labelled[row]:
            totals[row] = is_stray or adds_up
        else:
            totals[row] = is_stray and adds_up and np.count_nonzero(terms) >= MIN_TERMS
    notes = [f"Row {row} holds totals, and is left out." for row in table.rows[totals]]
    for row in map(int, ends[:0:-1]):
        first, *others = table.frame.row(row)
        is_remark = isinstance(first, str) and re.search(REMARK, first)
        if not totals[row] and not (
            is_remark and all(x is None for x in others) and action[row] is None
        ):
            break
        notes += [] if totals[row] else [f"Row {table.rows[row]} is a remark, and is left out."]
        totals[row] = True
    return table.take(~totals) if notes else table, notes


def complete(ordered: Ordered, roles: Roles, may_drop: bool) -> tuple[Ordered, int]:
    """And how many decisions were dropped.

    An episode is cut at its first incomplete row. To drop it whole would favour short episodes.
    """
    table, first, terminated, notes = ordered
    lacking = np.zeros(len(table), bool)
    for column, is_missing in _gaps(table, roles).items():
        is_missing = is_missing & ordered.valid
        if not may_drop:
            count = (
                f"{is_missing.sum():,} in all lack it" if is_missing.sum() > 1 else "this lacks it"
            )
            table.fail(is_missing, column, f"every decision needs one, and {count}. {MEND}")
        lacking |= is_missing
    if not lacking.any():
        return ordered, 0

    so_far = np.cumsum(lacking) - lacking
    is_before = so_far == so_far[first][np.cumsum(first) - 1]
    kept = is_before & ~(lacking & first)
    dropped = int(np.sum(ordered.valid & (lacking | ~is_before)))
    later = "" if first.all() else ", or follow such a row in their episode"
    note = (
        f"{dropped:,} rows lack an action or a reward{later}, and are left out. Whether a row is "
        "incomplete has nothing to do with its outcome."
    )
    return Ordered(
        table.take(kept), first[kept], (terminated & ~lacking)[kept], [*notes, note]
    ), dropped


def _gaps(table: Table, roles: Roles) -> dict[str, Mask]:
    """An action may well be called "none", but nothing is called "NA"."""
    action, reward = roles.single["action"], roles.single["reward"]
    gaps = {action: table.lacks(action, ABSENT), reward: table.lacks(reward)}
    if intended := roles.single.get("intended_action"):
        taken = set(table.text(action).unique().drop_nulls().str.to_lowercase())
        gaps[intended] = table.lacks(
            intended, [x for x in MISSING if x in ABSENT or x not in taken]
        )
    if (propensity := roles.single.get("propensity")) and not roles.per_action["prob_"]:
        gaps[propensity] = table.lacks(propensity)
    return gaps
