"""Observation columns: what kind each is, and its values in those terms."""

import re

import numpy as np
import polars as pl

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.cells import MISSING, is_missing
from dyna_cpm.data.layout import Roles, normal
from dyna_cpm.data.schema import BLANK, Feature, Observations
from dyna_cpm.data.table import Mask, Table

MAX_CATEGORIES = 20_000
TRUTH_WORDS = {"true", "false", "yes", "no"}
LABEL_DIGITS = r"^(0\d+|\d{16,})$"
"""A number would lose the leading zeros, or the last digits."""
IDENTIFIER = r"(.*_)?(id|uuid|guid|idx|key|row|no|nr|number)|(obs_)?index"
MIN_IDENTIFIERS = 30


def read_features(
    table: Table, roles: Roles, first: Mask
) -> tuple[list[Feature], Observations, list[str]]:
    """And notes on how they were read."""
    features, observations = [], {}
    identifiers, counters, empty, in_seconds, with_gaps = [], [], [], [], []
    for name in roles.observations:
        is_category, gaps = name in roles.categories, table.lacks(name)
        if name not in roles.needed and not is_category:
            if gaps.all():
                empty.append(name)
                continue
            if _is_unique(table, name, first):
                if _is_identifier(table, name):
                    identifiers.append(name)
                    continue
                if _counts_rows(table, name):
                    counters.append(name)
        feature, observations[name] = _read_feature(table, name, is_category, gaps)
        features.append(feature)
        if feature.categories is None and table.kind(name) in ("time", "duration"):
            in_seconds.append(name)
        if feature.has_gaps or BLANK in feature.codes:
            with_gaps.append(f"{name} ({gaps.sum():,})" if gaps.any() else name)
    remarks = {
        "These columns only identify their own row or episode, and are left out": identifiers,
        "These may be an id, as they number the rows or episodes. If so, leave out": counters,
        "These columns hold no values, and are left out": empty,
        "These times and durations are read in seconds": in_seconds,
        "Being missing counts as a value of its own in": with_gaps,
    }
    return features, observations, [f"{text}: {', '.join(x)}." for text, x in remarks.items() if x]


def values_of(table: Table, name: str, feature: Feature) -> np.ndarray:
    """A column as a policy's `feature`: NaN for a missing number, -1 for an unknown category."""
    if feature.categories is not None:
        text = table.text(name).fill_null(BLANK)
        words = text.unique()
        codes = [feature.code_of(word) for word in words]
        return text.replace_strict(words, codes, return_dtype=pl.Int32).to_numpy()
    values = _numbers(table, name, "Correct it.")
    if values.shape[1:] != feature.shape:
        table.fail(~table.lacks(name), name, f"the policy needs numbers in shape {feature.shape}.")
        return np.full((len(table), *feature.shape), np.nan)
    return values


def _read_feature(
    table: Table, name: str, is_category: bool, gaps: Mask
) -> tuple[Feature, np.ndarray]:
    is_numeric = not is_category and (gaps.all() or _holds_quantities(table, name))
    if is_numeric or table.frame[name].dtype.is_nested():
        values = _numbers(table, name, f"Correct it, or pass --categories {name}.")
        return Feature.numeric(name, values), values
    text = table.text(name)
    if is_category and table.kind(name) == "number":
        text = text.str.replace(r"^(-?\d+)\.0$", "$1")
    words = (text := text.fill_null(BLANK)).unique().sort()
    # One program writes NA where another writes nothing. Both get the same code.
    is_gap = is_missing(words, [BLANK, *MISSING])
    words = pl.concat([words.filter(is_gap), words.filter(~is_gap)])
    if len(words) > MAX_CATEGORIES:
        raise UserError(
            f"column '{name}' has {len(words):,} categories, over the limit of "
            f"{MAX_CATEGORIES:,}. Group them, or leave an identifier out."
        )
    twins = words.filter(words.str.to_lowercase().is_duplicated() & ~is_missing(words))
    if len(twins) and not is_category:
        problem = f"it occurs in another letter case too. Mend that, or pass --categories {name}."
        table.fail((text == twins[0]).to_numpy(), name, problem)
    codes = text.cast(pl.Enum(words)).to_physical().to_numpy()
    return Feature(name=name, categories=words.to_list()), codes.astype(np.int32)


def _holds_quantities(table: Table, name: str) -> bool:
    cells = table.frame[name]
    if table.kind(name) == "label":
        return is_yes_or_no(table, name)
    if cells.dtype.is_integer():
        return not (cells.cast(pl.Float64).abs() >= 1e15).any()
    is_written = cells.dtype in (pl.String, pl.Decimal)
    return not (is_written and cells.cast(pl.String).str.contains(LABEL_DIGITS).any())


def is_yes_or_no(table: Table, name: str) -> bool:
    if table.kind(name) != "label":
        return table.frame[name].dtype == pl.Boolean
    words = table.frame[name].unique()
    words = set(words.filter(~is_missing(words)).str.to_lowercase())
    return bool(words) and words <= TRUTH_WORDS


def _numbers(table: Table, name: str, mend: str) -> np.ndarray:
    if table.frame[name].dtype.is_nested():
        return _arrays(table, name)
    if is_yes_or_no(table, name):
        return table.as_truths(name).cast(pl.Float64).to_numpy()
    if table.frame[name].dtype == pl.String and table.kind(name) == "duration":
        colons = table.text(name).str.count_matches(":").fill_null(0).to_numpy()
        is_unclear = (colons == 1) & (colons == 2).any()
        table.fail(is_unclear, name, "this may be hours or minutes. Write it as 0:01:30.")
    return table.numbers_with_gaps(name, mend)


def _arrays(table: Table, name: str) -> np.ndarray:
    given = ~table.lacks(name)
    table = table if given.all() else table.take(given)
    if not len(table):
        return np.full(len(given), np.nan)
    cells, shape = table.frame[name], [len(table)]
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
    needs_floats = cells.has_nulls() or cells.dtype in (pl.Decimal, pl.Int128)
    values = (cells.cast(pl.Float64) if needs_floats else cells).to_numpy().reshape(shape)
    table.fail(np.isinf(values).reshape(shape[0], -1).any(1), name, "it must be finite.")
    if given.all():
        return values
    every = np.full((len(given), *shape[1:]), np.nan)
    every[given] = values
    return every


def _is_unique(table: Table, name: str, first: Mask) -> bool:
    """Whether it differs for every row, or for every episode."""
    cells = table.frame[name]
    if cells.dtype.is_nested() or table.kind(name) in ("time", "duration"):
        return False
    is_steady = not (cells.ne_missing(cells.shift()).to_numpy() & ~first).any()
    own = cells.filter(first) if is_steady else cells
    return len(own) >= MIN_IDENTIFIERS and all(x.n_unique() == len(x) for x in (own[:1000], own))


def _is_identifier(table: Table, name: str) -> bool:
    if not _holds_quantities(table, name):
        return True
    is_named = re.fullmatch(IDENTIFIER, normal(name)) or re.search("[a-z]I[dD]$", name)
    return bool(is_named) and (table.as_numbers(name) % 1 == 0).all()


def _counts_rows(table: Table, name: str) -> bool:
    """It might as well be a rank, so it is kept."""
    numbers = table.as_numbers(name)
    return (numbers % 1 == 0).all() and bool(np.ptp(numbers.to_numpy()) < 1.5 * numbers.n_unique())
