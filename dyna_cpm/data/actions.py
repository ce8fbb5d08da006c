"""The actions of a log: their labels, which were allowed, and the logger's chance of each."""

import difflib
import re
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.cells import ABSENT
from dyna_cpm.data.layout import Roles, normal
from dyna_cpm.data.schema import Label
from dyna_cpm.data.table import Mask, Table

MAX_ACTIONS = 256
ROUNDING = 0.005
"""How far a probability written with two decimals can be off."""
NUMBER = r"[+-]?(0|[1-9]\d*)?(\.\d+)?([eE][+-]?\d+)?"


class Actions(NamedTuple):
    labels: list[Label]
    taken: Int[np.ndarray, "N"]
    intended: Int[np.ndarray, "N"] | None
    mask_columns: list[str | None]
    available: Bool[np.ndarray, "N A"]
    probabilities: Float[np.ndarray, "N A"] | None


def read_actions(table: Table, roles: Roles, valid: Mask) -> Actions:
    names = [roles.single[role] for role in ("action", "intended_action") if role in roles.single]
    cells = [table.text(name) for name in names]
    spellings = [column.filter(valid).unique().sort() for column in cells]
    for name, words in zip(names, spellings, strict=True):
        _check_count(len(words), name)
    meanings = _meanings([word for words in spellings for word in words], table.decimal)
    numeric = not any(isinstance(label, str) for label in meanings.values())

    labels: dict[str, Label] = {}
    alike: dict[str, Label] = {}
    for name, column, words in zip(names, cells, spellings, strict=True):
        for word in words:
            label = meanings[word]
            labels.setdefault(normal(label), label)
            if (other := alike.setdefault(normal(label).rstrip(".,;:"), label)) != label:
                problem = f"'{other}' is an action too. Spell each action one way."
                table.fail((column == word).fill_null(False).to_numpy(), name, problem)
    by_family = {
        family: _own_columns(members, labels, numeric)
        for family, members in roles.per_action.items()
    }
    actions = sorted(labels.values(), key=None if numeric else normal)
    _check_count(len(actions), names[0])

    indices = []
    for column, words in zip(cells, spellings, strict=True):
        codes = [actions.index(meanings[word]) for word in words]
        index = column.replace_strict(words, codes, default=0, return_dtype=pl.Int32).to_numpy()
        indices.append(index * valid)
    columns = {f: [found.get(normal(a)) for a in actions] for f, found in by_family.items()}
    return Actions(
        actions,
        indices[0],
        indices[1] if len(indices) > 1 else None,
        columns["available_"],
        _available(table, columns["available_"], indices[0], valid),
        _probabilities(table, actions, columns["prob_"], indices[0], valid),
    )


def indices_of(table: Table, column: str, actions: list[Label]) -> Int[np.ndarray, "N"]:
    """Of a policy's `actions`, and -1 where the cell is empty."""
    text, given = table.text(column), ~table.lacks(column, ABSENT)
    words, known = text.filter(given).unique(), [normal(action) for action in actions]
    _check_count(len(words), column)
    spellings = [(normal(x), str(_number(x.replace(table.decimal, ".")))) for x in words]
    codes = [next((known.index(x) for x in both if x in known), -1) for both in spellings]
    indices = text.replace_strict(words, codes, default=-1, return_dtype=pl.Int32).to_numpy()
    table.fail(given & (indices < 0), column, f"the policy's actions are {actions[:20]}.")
    return indices


def read_masks(table: Table, columns: list[str | None]) -> Bool[np.ndarray, "N A"]:
    """An action with no column, or an empty cell, is allowed."""
    available = np.ones((len(table), len(columns)), bool)
    for index, column in enumerate(columns):
        if column:
            given = ~table.lacks(column, ABSENT)
            available[:, index] = table.truths(column, given) | ~given
    for column in filter(None, columns):
        table.fail(~available.any(1), column, "no action at all is available. Allow one.")
    return available


def _meanings(words: list[str], decimal: str) -> dict[str, Label]:
    """Numbers, unless that would lose something of how they are written: 007, or 1.10 and 1.2."""
    plain = {word: word.replace(decimal, ".") for word in words}
    numbers = {word: _number(text) for word, text in plain.items()}
    decimals = [text.partition(".")[2] for text in plain.values()]
    is_padded = any(x.endswith("0") and x.strip("0") for x in decimals)
    is_grouped = decimal == "," and any("." in word for word in words)
    if (
        None in numbers.values()
        or is_grouped
        or (is_padded and len({len(x) for x in decimals if x}) > 1)
    ):
        return {word: word for word in words}
    return {word: number for word, number in numbers.items() if number is not None}


def _number(text: str) -> int | float | None:
    if not re.fullmatch(NUMBER, text) or not re.match(r"[+-]?\.?\d", text):
        return None
    if not abs(float(text)) < 2**63:
        return None
    if re.fullmatch(r"[+-]?\d+", text):
        return int(text)
    return int(float(text)) if float(text).is_integer() else float(text)


def _own_columns(
    members: dict[str, str], labels: dict[str, Label], numeric: bool
) -> dict[str, str]:
    """By action. One that has a column and was never taken joins the `labels`."""
    columns = {}
    for suffix, column in members.items():
        label = _number(suffix.replace(",", ".")) if numeric and suffix not in labels else suffix
        if label is None:
            raise UserError(
                f"column '{column}' names no action: the actions are numbers. Rename it."
            )
        lacking = [name for name in labels if name not in members]
        if not numeric and suffix not in labels:
            for meant in difflib.get_close_matches(suffix, lacking, n=1, cutoff=0.75):
                right = normal(column).removesuffix(suffix) + meant
                raise UserError(
                    f"column '{column}' names no action that was taken. Did you mean '{right}'? "
                    "If not, add that column too."
                )
        labels.setdefault(normal(label), label)
        columns[normal(label)] = column
    return columns


def _check_count(count: int, column: str) -> None:
    if count > MAX_ACTIONS:
        raise UserError(
            f"column '{column}' has {count:,} distinct actions, over the limit of {MAX_ACTIONS}. "
            "Group them; continuous actions are not supported."
        )


def _available(
    table: Table, columns: list[str | None], action: np.ndarray, valid: Mask
) -> Bool[np.ndarray, "N A"]:
    available = read_masks(table, columns)
    for index, column in enumerate(columns):
        if column:
            table.fail(valid & table.lacks(column), column, "use true or false, yes or no, 1 or 0.")
            is_forbidden = valid & (action == index) & ~available[:, index]
            table.fail(is_forbidden, column, "but that action was taken.")
    return available


def _probabilities(
    table: Table, actions: list[Label], columns: list[str | None], action: np.ndarray, valid: Mask
) -> np.ndarray | None:
    names = [column for column in columns if column]
    if not names:
        return None
    if len(names) < len(columns):
        lacking = actions[columns.index(None)]
        raise UserError(
            f"there is a column '{names[0]}' but none for the action '{lacking}'. Add it."
        )
    probabilities = np.stack([table.numbers(name, valid) for name in names], axis=1)
    probabilities[~valid] = 1 / len(names)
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
