"""From a file to a checked log."""

import zlib
from pathlib import Path

import numpy as np
import polars as pl

from dyna_cpm.errors import UserError
from dyna_cpm.logs.episodes import check_cuts, order_rows
from dyna_cpm.logs.files import open_table
from dyna_cpm.logs.layout import Layout, Roles, normal
from dyna_cpm.logs.log import Log
from dyna_cpm.logs.sampling_units import sampling_units
from dyna_cpm.logs.schema import Feature, Label, Schema
from dyna_cpm.logs.table import MISSING, Mask, Table
from dyna_cpm.storage import PathLike

MAX_ACTIONS = 256
MAX_CATEGORIES = 20_000
MAX_NUMBERS = 1_000_000_000
"""Rows times the larger of actions and features."""
MAX_REWARD = 1e12
ROUNDING = 0.005
"""How far a probability written with two decimals can be off."""


def read_log(path: PathLike, layout: Layout | None = None) -> Log:
    layout = layout or Layout.of()
    try:
        return log_of(open_table(Path(path).expanduser(), layout), layout)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def log_of(table: Table, layout: Layout) -> Log:
    roles = layout.assign(table.frame.columns)
    single, per_action = roles.single, roles.per_action
    if not len(table.rows):
        raise UserError("there are no rows below the header.")
    measured = [single[role] for role in ("reward", "propensity", "weight") if role in single]
    others = [c for c in roles.observations if c not in roles.categories]
    table = table.with_decimal(
        layout.decimal, [*measured, *per_action["prob_"].values()], [*others, single["action"]]
    )
    table, first, ended, notes = order_rows(table, roles)
    acted = ended | ~np.roll(first, -1)
    if not acted.any():
        raise UserError(
            "no row has both a decision and what followed. Mark endings in 'terminated'."
        )

    actions, indices, columns = _actions(table, roles, acted)
    features, observations = [], {}
    for name in roles.observations:
        feature, observations[name] = _observation(table, name, name in roles.categories)
        features.append(feature)
    width = max(len(actions), sum(x[0].size for x in observations.values()))
    if len(first) * width > MAX_NUMBERS:
        raise UserError(
            f"{len(first):,} rows of {width:,} actions or features is over the limit of "
            f"{MAX_NUMBERS:,} numbers. Use part of the log."
        )
    reward = table.numbers(single["reward"], acted)
    table.fail(
        np.abs(reward) > MAX_REWARD, single["reward"], f"the limit is {MAX_REWARD:g}. Rescale it."
    )
    check_cuts(table, single["reward"], first, acted)
    action = indices[0]
    available = _available(table, columns["available_"], action, acted)
    probabilities = _probabilities(table, actions, columns["prob_"], action, acted)
    propensity = None
    if probabilities is not None:
        propensity = probabilities[np.arange(len(action)), action]
    elif "propensity" in single:
        propensity = table.numbers(single["propensity"], acted)
        bad = acted & ((propensity <= 0) | (propensity > 1))
        table.fail(bad, single["propensity"], "it must be above 0 and at most 1.")

    if "episode" not in single:
        notes.append("There is no episode column, so each row is a whole episode of one step.")
    group, weight, about_units = sampling_units(table, roles, layout, first, reward)
    schema = Schema(actions=actions, features=features, available=columns["available_"])
    intended = indices[1] if len(indices) > 1 else None
    return Log(
        schema,
        observations,
        first,
        ended,
        action,
        reward,
        available,
        _label_hashes(table, single.get("episode"), first),
        intended,
        probabilities,
        propensity,
        group,
        weight,
        notes + about_units,
    )


def _actions(
    table: Table, roles: Roles, acted: Mask
) -> tuple[list[Label], list[np.ndarray], dict[str, list[str | None]]]:
    """The labels, their indices in the action columns, and each action's prob_ and available_."""
    names = [roles.single[role] for role in ("action", "intended_action") if role in roles.single]
    numeric = all(table.is_numeric(name, acted) for name in names)
    cells, labels = [], {}
    for name in names:
        table.fail(acted & ~table.present(name), name, "every decision needs one.")
        if numeric:
            table.numbers(name, acted, "The other actions are numbers.")
        cells.append(table.as_numbers(name) if numeric else table.text(name))
        distinct = cells[-1].filter(acted).unique()
        _check_actions(len(distinct), name)
        for label in map(_whole, distinct.sort()):
            if labels.setdefault(normal(label), label) != label:
                problem = f"'{labels[normal(label)]}' is an action too. Spell each action one way."
                table.fail((cells[-1] == label).fill_null(False).to_numpy(), name, problem)

    by_family = {}
    for family, members in roles.per_action.items():
        by_family[family] = {}
        for suffix, column in members.items():
            label = (
                _whole(pl.Series([suffix]).cast(pl.Float64, strict=False)[0])
                if numeric and suffix not in labels
                else suffix
            )
            if label is None:
                raise UserError(
                    f"column '{column}' names no action: the actions are numbers. Rename it."
                )
            labels.setdefault(normal(label), label)
            by_family[family][normal(label)] = column
    actions = sorted(labels.values(), key=None if numeric else normal)
    _check_actions(len(actions), names[0])

    indices = []
    for column in cells:
        seen = column.filter(acted).unique()
        codes = [actions.index(label) for label in seen]
        indices.append(
            np.where(acted, column.replace_strict(seen, codes, default=0).to_numpy(), 0).astype(
                np.int32
            )
        )
    columns = {f: [found.get(normal(a)) for a in actions] for f, found in by_family.items()}
    return actions, indices, columns


def _label_hashes(table: Table, column: str | None, first: Mask) -> np.ndarray:
    """The same in every release, which the hashes of polars and of Python are not."""
    if column is None:
        return table.rows.argsort().argsort().astype(np.uint64)
    labels = table.text(column).filter(first).cast(pl.Binary)
    return np.fromiter(map(zlib.crc32, labels.to_list()), np.uint64, len(labels))


def _whole(label: Label) -> Label:
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _check_actions(count: int, column: str) -> None:
    if count > MAX_ACTIONS:
        raise UserError(
            f"column '{column}' has {count:,} distinct actions, over the limit of {MAX_ACTIONS}. "
            "Group them; continuous actions are not supported."
        )


def _observation(table: Table, name: str, is_category: bool) -> tuple[Feature, np.ndarray]:
    cells, every = table.frame[name], np.ones(len(table.rows), bool)
    table.fail(
        cells.is_null().to_numpy(), name, "every row needs it. Fill it in or leave the column out."
    )
    if cells.dtype.is_nested():
        values = _arrays(table, name)
    elif is_category or not table.is_numeric(name, every):
        words = cells.unique().cast(pl.String).sort()
        if not is_category and set(words.str.to_lowercase()) <= {"true", "false", "yes", "no"}:
            values = table.truths(name, every).astype(float)
        elif len(words) > MAX_CATEGORIES:
            raise UserError(
                f"column '{name}' has {len(words):,} categories, over the limit of "
                f"{MAX_CATEGORIES:,}. Group them, or leave an identifier out."
            )
        else:
            if not is_category and words.str.to_lowercase().is_in(MISSING).all():
                table.fail(every, name, "the column holds no values. Leave it out.")
            twins = words.filter(words.str.to_lowercase().is_duplicated()).to_list()
            if twins and not is_category:
                problem = (
                    f"it occurs in another letter case too. Mend that, or pass --categories {name}."
                )
                table.fail((cells == twins[0]).to_numpy(), name, problem)
            codes = cells.cast(pl.String).cast(pl.Enum(words)).to_physical().to_numpy()
            return Feature(name=name, categories=words.to_list()), codes.astype(np.int32)
    else:
        values = table.numbers(name, every, f"Correct it, or pass --categories {name}.")
    return Feature.numeric(name, values), values


def _arrays(table: Table, name: str) -> np.ndarray:
    cells, shape = table.frame[name], [len(table.rows)]
    while isinstance(cells.dtype, pl.List | pl.Array):
        lengths = (cells.list.len() if cells.dtype == pl.List else cells.arr.len()).to_numpy()
        uneven = (lengths != lengths[0]) | ~(lengths > 0)
        table.fail(
            uneven.reshape(shape[0], -1).any(1), name, "every array must have the same shape."
        )
        shape.append(int(lengths[0]))
        cells = cells.explode()
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        raise UserError(f"column '{name}' holds {cells.dtype}; arrays must hold numbers.")
    values = (cells.cast(pl.Float64) if cells.has_nulls() else cells).to_numpy().reshape(shape)
    table.fail(~np.isfinite(values).reshape(shape[0], -1).all(1), name, "it must be finite.")
    return values


def _available(
    table: Table, columns: list[str | None], action: np.ndarray, acted: Mask
) -> np.ndarray:
    available = np.ones((len(action), len(columns)), bool)
    for index, column in enumerate(columns):
        if column:
            available[:, index] = table.truths(column, acted) | ~table.present(column)
    for index, column in enumerate(columns):
        if column:
            table.fail(~available.any(1), column, "no action at all is available. Allow one.")
            table.fail(
                acted & (action == index) & ~available[:, index],
                column,
                "but that action was taken.",
            )
    return available


def _probabilities(
    table: Table, actions: list[Label], columns: list[str | None], action: np.ndarray, acted: Mask
) -> np.ndarray | None:
    names = [column for column in columns if column]
    if not names:
        return None
    if len(names) < len(columns):
        lacking = actions[columns.index(None)]
        raise UserError(
            f"there is a column '{names[0]}' but none for the action '{lacking}'. Add it."
        )
    probabilities = np.stack([table.numbers(name, acted) for name in names], axis=1)
    probabilities[~acted] = 1 / len(names)
    for index, (name, chance) in enumerate(zip(names, probabilities.T, strict=True)):
        table.fail((chance < 0) | (chance > 1), name, "a probability lies from 0 to 1.")
        table.fail(
            (chance == 0) & (action == index), name, "but that action was taken. Keep more digits."
        )
    total = probabilities.sum(1)
    off = np.abs(total - 1) > min(ROUNDING * len(names), 0.03) + 1e-9
    if off.any():
        found = total[off][table.rows[off].argmin()]
        table.fail(off, names[0], f"{names[0]} to {names[-1]} sum to {found:.4g} there, not to 1.")
    return probabilities / total[:, None]
