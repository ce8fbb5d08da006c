"""From a table to a checked log."""

import zlib

import numpy as np
import polars as pl

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.actions import read_actions
from dyna_cpm.data.episodes import check_cuts, episode_labels, order_rows
from dyna_cpm.data.features import read_features
from dyna_cpm.data.incomplete import complete, without_totals
from dyna_cpm.data.layout import Layout, Roles, Source
from dyna_cpm.data.log import Log
from dyna_cpm.data.names import ask_about_names
from dyna_cpm.data.sampling_units import sampling_units
from dyna_cpm.data.schema import Schema
from dyna_cpm.data.sources import naming, open_table
from dyna_cpm.data.table import Mask, Table

MAX_NUMBERS = 1_000_000_000
"""Rows times the larger of actions and features."""
MAX_REWARD = 1e12
NEEDED_TO_ACT = ("episode", "step", "action", "intended_action")


def read_log(source: Source, layout: Layout | None = None) -> Log:
    layout = layout or Layout.of()
    with naming(source):
        return _log_of(open_table(source, layout), layout)


def _log_of(table: Table, layout: Layout) -> Log:
    roles = layout.assign(table.frame.columns)
    single = roles.single
    if not len(table):
        raise UserError("there are no rows below the header.")
    measured = [single[role] for role in ("reward", "propensity", "weight") if role in single]
    measured += roles.per_action["prob_"].values()
    others = [c for c in roles.observations if c not in roles.categories]
    table = table.with_decimal(layout.decimal, measured, others)
    ask_about_names(table, roles, layout)
    roles.check_observations(layout)
    table, about_totals = without_totals(table, roles)
    ordered = order_rows(table, roles, layout)
    check_cuts(ordered.table, single["reward"], ordered.first, ordered.valid)
    ordered, dropped = complete(ordered, roles, layout.drop_incomplete)
    (table, first, terminated, notes), valid = ordered, ordered.valid
    if not valid.any():
        raise UserError(
            "no row has both a decision and what followed. Mark endings in 'terminated'."
        )

    actions = read_actions(table, roles, valid)
    features, observations, about_features = read_features(table, roles, first)
    width = max(len(actions.labels), sum(x[0].size for x in observations.values()))
    if len(first) * width > MAX_NUMBERS:
        raise UserError(
            f"{len(first):,} rows of {width:,} actions or features is over the limit of "
            f"{MAX_NUMBERS:,} numbers. Use part of the log."
        )
    reward, about_reward = _rewards(table, single["reward"], valid)
    propensity = None
    if actions.probabilities is not None:
        propensity = actions.probabilities[np.arange(len(table)), actions.taken]
    elif "propensity" in single:
        propensity = table.numbers(single["propensity"], valid)
        bad = valid & ((propensity <= 0) | (propensity > 1))
        table.fail(bad, single["propensity"], "it must be above 0 and at most 1.")

    if "episode" not in single:
        notes.append("There is no episode column, so each row is a whole episode of one step.")
    group, weight, about_units = sampling_units(table, roles, layout, first, reward)
    return Log(
        Schema(actions=actions.labels, features=features, available=actions.mask_columns),
        observations,
        first,
        terminated,
        actions.taken,
        reward,
        actions.available,
        _label_hashes(table, roles, first),
        actions.intended,
        actions.probabilities,
        propensity,
        group,
        weight,
        about_totals + notes + about_reward + about_features + about_units,
        dropped,
        {role: name for role, name in layout.renames.items() if role in NEEDED_TO_ACT},
    )


def _rewards(table: Table, column: str, valid: Mask) -> tuple[np.ndarray, list[str]]:
    kind, notes = table.kind(column), []
    if kind == "time":
        table.fail(valid, column, "a date is no reward. Give a number or a duration.")
    if kind == "duration":
        is_short = table.text(column).str.contains(r"^-?\d+:\d\d$").fill_null(False).to_numpy()
        table.fail(valid & is_short, column, "this may be hours or minutes. Write it as 0:01:30.")
        notes.append("The reward is a duration, in seconds. Longer is taken to be better.")
    if kind == "label" and table.as_truths(column).filter(valid).null_count() == 0:
        return table.truths(column, valid) * valid.astype(float), notes
    reward = table.numbers(column, valid)
    table.fail(np.abs(reward) > MAX_REWARD, column, f"the limit is {MAX_REWARD:g}. Rescale it.")
    return reward, notes


def _label_hashes(table: Table, roles: Roles, first: Mask) -> np.ndarray:
    """The same in every release, which the hashes of polars and of Python are not."""
    if "episode" not in roles.single:
        return table.rows.argsort().argsort().astype(np.uint64)
    labels = episode_labels(table, roles).filter(first).cast(pl.Binary)
    return np.fromiter(map(zlib.crc32, labels.to_list()), np.uint64, len(labels))
