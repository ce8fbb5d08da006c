"""A policy from `improve`, for a program of the user's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dyna_cpm.app.policies.saved import Past, SavedPolicy
from dyna_cpm.core.errors import UserError
from dyna_cpm.data.decisions import TablePolicy
from dyna_cpm.data.schema import Label
from dyna_cpm.ope.arrays import PerAction, PerRow, Rows
from dyna_cpm.ope.ensemble import UNKNOWN, Belief, Ensemble


class ImprovedPolicy(SavedPolicy):
    """A policy from `improve`."""

    def __init__(
        self, ensemble: Ensemble, seed: int | None, fallback: Label | None, deterministic: bool
    ):
        super().__init__(ensemble.schema.actions, seed, deterministic)
        if deterministic and ensemble.description.is_budgeted:
            raise UserError("This policy keeps to its budget by drawing. Leave deterministic out.")
        self.ensemble, self._blank = ensemble, ensemble.blank_belief(1)
        self._episode_column = ensemble.description.columns.get("episode", "episode")
        self._fallback = None if fallback is None else self._action_index(fallback, "fallback")

    @property
    def is_as_saved(self) -> bool:
        return self._fallback is None and not self.deterministic

    @property
    def _is_sequential(self) -> bool:
        return not self.ensemble.description.one_step

    def _decide(
        self, memory: Any, observation: Any, mask: Any, past: Past
    ) -> tuple[np.ndarray, float, Any]:
        rows = np.array([past.first]), np.array([past.action])
        memory = self._blank if memory is None else memory
        (policy,), (value,), memory = self._decide_rows(memory, [observation], [mask], *rows)
        return policy, float(value), memory

    def _decide_batch(
        self, memory: Any, observations: Any, mask: Any, past: Past
    ) -> tuple[Any, Any, Any]:
        first, previous, _ = past
        if not isinstance(first, np.ndarray):
            raise UserError("A policy from a log runs in NumPy. To compile it, export it to ONNX.")
        rows = _rows(observations)
        if len(rows) != len(first):
            raise UserError(f"There are {len(rows)} observations, and memory for {len(first)}.")
        masks = [None] * len(rows) if mask is None else mask
        return self._decide_rows(memory, rows, masks, first, previous)

    def _decide_rows(
        self, memory: Belief, rows: list[Any], masks: Any, *past: np.ndarray
    ) -> tuple[PerAction, PerRow, Belief]:
        schema, parsed, allowed = self.ensemble.schema, [], []
        for row, mask in zip(rows, masks, strict=True):
            allowed.append(schema.allowed(row) & self._allowed_by(mask))
            has_fallback = self._fallback is not None and allowed[-1][self._fallback]
            parsed.append(schema.parse(row, takes_unknown=bool(has_fallback)))
        seen = {name: np.concatenate([row[name] for row in parsed]) for name in parsed[0]}
        policy, value, _, memory = self._act(self.ensemble, memory, seen, np.array(allowed), *past)
        return policy, value, memory

    def _act(
        self, ensemble: Ensemble, memory: Belief, *rows: Any
    ) -> tuple[PerAction, PerRow, Rows, Belief]:
        """Also says which rows are unlike the log."""
        at, novelty = ensemble.situations(*rows)
        policy, value, memory = ensemble.act(memory, at, novelty)
        if self._fallback is not None:
            is_chosen = (novelty >= UNKNOWN) & at.available[:, self._fallback]
            policy[is_chosen] = np.arange(len(self.actions)) == self._fallback
            value[is_chosen] = np.nan
        return policy, value, novelty > 0, memory

    def _blank_batch(self, episodes: int) -> Belief:
        return self.ensemble.blank_belief(episodes)

    def _on_tables(self) -> TablePolicy:
        ensemble, description = self.ensemble.without_values(), self.ensemble.description

        def step(memory: Belief | None, *rows: Any) -> tuple[PerAction, Rows, Belief]:
            memory = memory or ensemble.blank_belief(len(rows[1]))
            policy, _, is_novel, memory = self._act(ensemble, memory, *rows)
            return policy, is_novel, memory

        blank = None if description.one_step else ensemble.blank_belief
        return TablePolicy(ensemble.schema, step, blank, ensemble.has_memory, description.columns)


def _rows(observations: Any) -> list[Any]:
    """Of a table, a mapping of columns, or a sequence."""
    if not (isinstance(observations, Mapping) or hasattr(observations, "columns")):
        return list(observations)
    names = list(getattr(observations, "columns", observations))
    columns = (observations[name] for name in names)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
