"""Reads and checks an MDP file."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.envs.mdp import Mdp, Subgoal, TableBehavior

MAX_BYTES = 512 * 2**20
MAX_ACTIONS = 1024
MAX_OPTIONS = 1024
MAX_HORIZON = 100_000
MAX_MAGNITUDE = 1e12
SUM_TOLERANCE = 1e-4

Axes = list[tuple[int, str]]
"""For each axis of a table: its length, and what it counts."""


def read_mdp(path: Path) -> Mdp:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"the file is over the limit of {MAX_BYTES >> 20} MiB.")
        return _parse(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{path}, {place}: not valid JSON ({error.msg}).") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as JSON ({error}). Save it as UTF-8.") from None


def _parse(content: Any) -> Mdp:
    required = ["transitions", "rewards", "start"]
    optional = ["terminal", "discount", "horizon", "behavior", "options"]
    _check_keys(content, "the file", required, optional)
    tables = content["transitions"]
    if not (isinstance(tables, list) and tables and isinstance(tables[0], list) and tables[0]):
        raise UserError("transitions must be nested lists, transitions[s][a][s'].")
    states, actions = (len(tables), "state"), (len(tables[0]), "action")
    if actions[0] > MAX_ACTIONS:
        raise UserError(f"{actions[0]} actions is over the limit of {MAX_ACTIONS}.")

    terminal = _states(content.get("terminal", []), "terminal", states[0])
    transitions = _distributions(tables, "transitions", [states, actions, states], terminal)
    rewards = _table(content["rewards"], "rewards", [states, actions])
    start = _distributions(content["start"], "start", [states], [])
    for state in terminal:
        if start[state] > 0:
            raise UserError(f"start[{state}] must be 0, because state {state} is terminal.")

    discount, horizon, behavior = map(content.get, ["discount", "horizon", "behavior"])
    if discount is not None:
        discount = _fraction(discount, "discount")
    if horizon is not None:
        horizon = _whole(horizon, "horizon", 1, MAX_HORIZON)
    if behavior is not None:
        _check_keys(behavior, "behavior", ["intent"], ["epsilon"])
        behavior = TableBehavior(
            _distributions(behavior["intent"], "behavior.intent", [states, actions], terminal),
            _fraction(behavior.get("epsilon", 0), "behavior.epsilon"),
        )
    mdp = Mdp.from_dense(transitions, rewards, start, terminal, discount, horizon, behavior)
    return replace(mdp, subgoals=_subgoals(content.get("options", []), states[0]))


def _subgoals(options: Any, count: int) -> tuple[Subgoal, ...]:
    if not isinstance(options, list) or len(options) > MAX_OPTIONS:
        raise UserError(f"options must be a list of at most {MAX_OPTIONS} objects.")
    subgoals = []
    for index, option in enumerate(options):
        name = f"options[{index}]"
        _check_keys(option, name, ["inside", "goals"], ["entries"])
        subgoal = Subgoal(
            *(_states(option.get(k, []), f"{name}.{k}", count) for k in Subgoal._fields)
        )
        if not (subgoal.inside and subgoal.goals) or set(subgoal.inside) & set(subgoal.goals):
            raise UserError(f"{name} needs states in both inside and goals, and none in common.")
        subgoals.append(subgoal)
    return tuple(subgoals)


def _states(listed: Any, name: str, count: int) -> list[int]:
    if not isinstance(listed, list):
        raise UserError(f"{name} must be a list of state numbers, such as [4].")
    return [_whole(state, f"{name}[{index}]", 0, count - 1) for index, state in enumerate(listed)]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise UserError(f"the key '{key}' appears twice. Keep one.")
        content[key] = value
    return content


def _check_keys(content: Any, name: str, required: list[str], optional: list[str]) -> None:
    if not isinstance(content, dict):
        raise UserError(f"{name} must be a JSON object with the keys {', '.join(required)}.")
    for key in content:
        if key not in required + optional:
            raise UserError(f"unknown key '{key}' in {name}. {suggest(key, required + optional)}")
    for key in required:
        if key not in content:
            raise UserError(f"{name} lacks the key '{key}'. Add it.")


def _table(value: Any, name: str, axes: Axes) -> np.ndarray:
    _check_nesting(value, name, axes)
    return np.array(value, dtype=float)


def _check_nesting(value: Any, name: str, axes: Axes) -> None:
    if not axes:
        if type(value) not in (int, float) or not abs(value) <= MAX_MAGNITUDE:
            raise UserError(
                f"{name} is {_show(value)}; it must be a finite number, without quotes, "
                f"no larger than {MAX_MAGNITUDE:g}."
            )
        return
    length, counted = axes[0]
    if not isinstance(value, list) or len(value) != length:
        found = f"has {len(value)} entries" if isinstance(value, list) else f"is {_show(value)}"
        raise UserError(f"{name} {found}; it must be a list of {length}, one for each {counted}.")
    if len(axes) == 1 and all(type(x) in (int, float) and abs(x) <= MAX_MAGNITUDE for x in value):
        return
    for index, entry in enumerate(value):
        _check_nesting(entry, f"{name}[{index}]", axes[1:])


def _distributions(value: Any, name: str, axes: Axes, terminal: list[int]) -> np.ndarray:
    """A table whose last axis sums to 1. A terminal state's rows are unused and may be all 0."""
    table = _table(value, name, axes)

    def place(index: np.ndarray) -> str:
        return name + "".join(f"[{i}]" for i in index)

    for index in np.argwhere(table < 0)[:1]:
        raise UserError(f"{place(index)} is {table[*index]:g}; a probability cannot be negative.")
    for state in terminal:
        table[state, ..., 0] += table[state].sum(-1) == 0
    sums = table.sum(-1, keepdims=True)
    for index in np.argwhere(np.abs(sums - 1) > SUM_TOLERANCE * (1 + 1e-6))[:1]:
        raise UserError(f"{place(index[:-1])} sums to {sums[*index]:.6g}; it must sum to 1.")
    return table / sums


def _fraction(value: Any, name: str) -> float:
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise UserError(f"{name} is {_show(value)}; it must be a number from 0 to 1.")
    return float(value)


def _whole(value: Any, name: str, low: int, high: int) -> int:
    if type(value) not in (int, float) or not low <= value <= high or value % 1:
        raise UserError(
            f"{name} is {_show(value)}; it must be a whole number from {low} to {high}."
        )
    return int(value)


def _show(value: Any) -> str:
    return json.dumps(value)[:40]
