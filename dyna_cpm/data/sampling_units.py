"""Which episodes share a source, what each stands for, and what unused columns say about that."""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy
from jaxtyping import Float, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.layout import Layout, Roles
from dyna_cpm.data.table import Mask, Table

MIN_GROUPS = 10
"""A column with fewer values, or one that covers over a quarter of the log, is no identifier."""
BINS = 10
PREDICTS = 1e-3
"""The level of the test that an unused column predicts returns."""


class SamplingUnits(NamedTuple):
    group: Int[np.ndarray, "E"] | None
    weight: Float[np.ndarray, "E"] | None
    notes: list[str]


def sampling_units(
    table: Table, roles: Roles, layout: Layout, first: Mask, reward: Float[np.ndarray, "N"]
) -> SamplingUnits:
    episode, notes, weight = np.cumsum(first) - 1, [], None
    returns = np.bincount(episode, reward)

    def check_steady(column: str, values: np.ndarray) -> None:
        changes = values != values[first][episode]
        table.fail(changes, column, "it must be the same on every row of an episode.")

    if column := roles.single.get("weight"):
        values = table.numbers(column, np.ones_like(first))
        table.fail(values <= 0, column, "a weight must be above 0. Remove rows that count for 0.")
        check_steady(column, values)
        weight = values[first]
        notes.append(
            f"Each episode stands for as many as '{column}' says. If that is not what it holds, "
            "pass --columns weight=none."
        )

    plain = [name for name in roles.unused if not table.frame[name].dtype.is_nested()]
    codes = {name: _codes(table.text(name)) for name in plain}
    group = None
    if column := roles.single.get("group"):
        table.fail(table.lacks(column, []), column, "every row needs its group.")
        check_steady(column, values := _codes(table.text(column)))
        group = values[first]
        if not np.ptp(group):
            raise UserError(
                f"'{column}' holds one group, and an interval needs two or more. Pass --columns "
                "group=none."
            )
        notes.append(
            f"Episodes with the same '{column}' share a source, such as a user. If that is not "
            "what it holds, pass --columns group=none."
        )
    elif not layout.declines("group"):
        ids = [name for name in plain if _repeats_like_an_id(table, name, codes[name], first)]
        if ids:
            column = max(ids, key=lambda name: _design_effect(codes[name][first], returns))
            group = codes.pop(column)[first]
            blank = group < 0
            group[blank] = -1 - np.arange(blank.sum())
            notes.append(
                f"'{column}' repeats like an identifier, so episodes that share it are taken as "
                "one group. If they are independent, pass --columns group=none."
            )

    telling = [name for name in codes if _predicts(table, name, codes[name], reward)]
    if telling:
        notes.append(
            f"These columns were not used, but predict the reward: {', '.join(telling)}. Was one "
            "seen before acting? Name it in --observations. Does one mark episodes that share a "
            "source? Pass --columns group=NAME. If it only records the outcome, leave it."
        )
    if rest := [name for name in roles.unused if name not in (*telling, column)]:
        notes.append(f"These columns were not used: {', '.join(rest)}.")
    return SamplingUnits(group, weight, notes)


def _codes(cells: pl.Series) -> Int[np.ndarray, "N"]:
    """One for each distinct value. Every empty cell has the code -1."""
    return cells.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1


def _repeats_like_an_id(table: Table, name: str, codes: np.ndarray, first: Mask) -> bool:
    is_measured = table.kind(name) == "number" and (table.as_numbers(name) % 1 != 0).any()
    is_steady = np.array_equal(codes, codes[first][np.cumsum(first) - 1])
    if is_measured or not is_steady:
        return False
    sizes = np.bincount(codes[first] + 1)
    distinct, repeated = np.count_nonzero(sizes), sizes[1:][sizes[1:] > 1].sum()
    is_varied = distinct >= MIN_GROUPS and sizes.max() <= sizes.sum() / 4
    return bool(is_varied and repeated > sizes.sum() / 20)


def _design_effect(group: Int[np.ndarray, "E"], returns: Float[np.ndarray, "E"]) -> float:
    """In proportion to the variance of the mean return, with these groups."""
    return float(np.sum(np.bincount(group + 1, returns - returns.mean()) ** 2))


def _predicts(table: Table, name: str, codes: np.ndarray, reward: Float[np.ndarray, "N"]) -> bool:
    """A one-way analysis of variance, over its values or, for numbers, their deciles."""
    if table.kind(name) != "label" and codes.max() > BINS:
        codes = _codes(table.as_numbers(name)) if table.kind(name) == "number" else codes
        codes = codes * BINS // (codes.max() + 1)
    counts = np.bincount(codes + 1)
    freedom = np.count_nonzero(counts) - 1, len(reward) - np.count_nonzero(counts)
    centred = reward - reward.mean()
    between = np.sum(np.bincount(codes + 1, centred) ** 2 / np.maximum(counts, 1))
    within = max(np.sum(centred**2) - between, 1e-300)
    if min(freedom) < 1 or not between:
        return False
    statistic = (between / freedom[0]) / (within / freedom[1])
    return bool(scipy.special.fdtrc(*freedom, statistic) < PREDICTS)
