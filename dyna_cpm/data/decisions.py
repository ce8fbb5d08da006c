"""A policy's decisions for the rows of a table, with its memory carried along each episode."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.sampling import choose
from dyna_cpm.data.actions import indices_of, read_masks
from dyna_cpm.data.episodes import episode_labels, episode_order, steps
from dyna_cpm.data.features import values_of
from dyna_cpm.data.layout import OTHER_NAMES, Layout, Roles, normal
from dyna_cpm.data.names import SESSION, ask_about_subjects
from dyna_cpm.data.schema import PROPOSAL, Observations, Schema
from dyna_cpm.data.table import Mask, Table

MAX_LANES = 4096
"""Episodes that take a step at once."""


class TablePolicy(NamedTuple):
    schema: Schema
    step: Callable[..., tuple[Float[np.ndarray, "N A"], Mask, Any]]
    """From (memory, observations, available, first, previous action) to the probabilities, the rows
    that got the fallback, and the next memory."""
    blank_memory: Callable[[int], Any] | None
    """None if episodes have one step."""
    has_memory: bool
    columns: dict[str, str]
    """Its log's own names for our columns."""


class Decided(NamedTuple):
    action: Int[np.ndarray, "N"]
    probabilities: Float[np.ndarray, "N A"]
    fell_back: Mask


class _Rows(NamedTuple):
    observations: Observations
    available: Bool[np.ndarray, "N A"]
    draws: Float[np.ndarray, "N"]


@dataclass(frozen=True)
class Reading:
    """How a policy reads a table's columns."""

    policy: TablePolicy
    roles: Roles
    features: dict[str, str]
    masks: list[str | None]
    decimal: str

    @classmethod
    def of(cls, policy: TablePolicy, table: Table, layout: Layout) -> "Reading":
        """`table` is its first batch, tidied. `layout` comes from `layout_for`."""
        schema, header = policy.schema, table.frame.columns
        by_name = {normal(name): name for name in header}
        kept = {
            role: name
            for role, name in policy.columns.items()
            if normal(name) in by_name or all(normal(x) in by_name for x in name.split("+"))
        }
        required = ("intended_action",) if schema.assists else ()
        roles = replace(layout, renames=kept | layout.renames, required=required).assign(header)
        features = {name: Layout.needed_column(name, header) for name, _ in layout.needed}
        given = roles.per_action["available_"]
        masks = [
            by_name.get(normal(column or "")) or given.get(normal(action))
            for action, column in zip(schema.actions, schema.available, strict=True)
        ]
        if strays := sorted(set(given.values()) - {*masks, *features.values()}):
            raise UserError(
                f"column '{strays[0]}' names none of the actions {schema.actions[:20]}."
            )
        numbers = [features[name] for name, is_category in layout.needed if not is_category]
        decimal = table.with_decimal(layout.decimal, numbers).decimal
        if policy.has_memory and "episode" not in roles.single and not layout.declines("episode"):
            _check_no_episodes(roles)
        if policy.blank_memory and roles.episode and "episode" not in kept | layout.renames:
            ask_about_subjects(table, roles)
        return cls(policy, roles, features, masks, decimal)

    @property
    def has_episodes(self) -> bool:
        return self.policy.blank_memory is not None and bool(self.roles.episode)

    @property
    def columns(self) -> list[str]:
        """All that it reads."""
        single = [self.roles.single.get(role) for role in ("step", "action", "intended_action")]
        names = [*self.features.values(), *self.masks, *self.roles.episode, *single]
        return list(dict.fromkeys(filter(None, names)))

    def decide(self, table: Table, draws: Float[np.ndarray, "N"]) -> Decided:
        """`table` is tidied, and holds whole episodes. The `draws` are uniform."""
        table, schema = replace(table, decimal=self.decimal), self.policy.schema
        observations = {
            feature.name: values_of(table, self.features[feature.name], feature)
            for feature in schema.features
            if feature.name != PROPOSAL
        }
        if schema.assists:
            column = self.roles.single["intended_action"]
            observations[PROPOSAL] = indices_of(table, column, schema.actions)
        rows, everyone = _Rows(observations, read_masks(table, self.masks), draws), draws >= 0
        if not self.has_episodes:
            if not self.policy.has_memory:
                memory = self.policy.blank_memory and self.policy.blank_memory(len(table))
                return self._step(memory, rows, everyone, np.zeros(len(table), np.int32))[0]
            return self._in_lanes(rows, np.arange(len(table)), everyone, np.full(len(table), -1))

        single, executed = self.roles.single, np.full(len(table), -1)
        places = steps(table, single["step"]) if "step" in single else pl.Series(table.rows)
        order, first = episode_order(episode_labels(table, self.roles), places)
        if "step" in single:
            is_twice = ~first & (np.diff(places.to_numpy()[order], prepend=0) == 0)
            table.take(order).fail(is_twice, single["step"], "its episode has that step twice.")
        if "action" in single:
            executed = indices_of(table, single["action"], schema.actions)
        return self._in_lanes(rows, order, first, executed)

    def _in_lanes(
        self, rows: _Rows, order: Int[np.ndarray, "N"], first: Mask, executed: Int[np.ndarray, "N"]
    ) -> Decided:
        """Each lane takes a run of episodes. Where no action was `executed`, its own counts."""
        starts, count = np.append(np.flatnonzero(first), len(first)), len(first)
        # A power of 4, so that few shapes are compiled.
        lanes = min(MAX_LANES, 4 ** int(np.log2(count / np.diff(starts).max()) // 2))
        edges = starts[np.searchsorted(starts, np.linspace(0, count, lanes + 1))]
        assert self.policy.blank_memory
        memory, previous = self.policy.blank_memory(lanes), np.zeros(lanes, np.int32)
        decided = Decided(np.zeros(count, int), np.zeros(rows.available.shape), first.copy())
        for time in range(np.diff(edges).max()):
            is_busy = edges[:-1] + time < edges[1:]
            place = np.minimum(edges[:-1] + time, count - 1)
            index = order[place]
            seen = {name: values[index] for name, values in rows.observations.items()}
            now = _Rows(seen, rows.available[index], rows.draws[index])
            found, memory = self._step(memory, now, first[place], previous)
            for whole, part in zip(decided, found, strict=True):
                whole[index[is_busy]] = part[is_busy]
            previous = np.where(executed[index] < 0, found.action, executed[index]).astype(np.int32)
        return decided

    def _step(
        self, memory: Any, rows: _Rows, first: Mask, previous: Int[np.ndarray, "N"]
    ) -> tuple[Decided, Any]:
        policy, fell_back, memory = self.policy.step(memory, *rows[:2], first, previous)
        return Decided(choose(policy, rows.draws), policy, fell_back), memory


def layout_for(schema: Schema, layout: Layout) -> Layout:
    """With the columns that a policy needs."""
    features = (feature for feature in schema.features if feature.name != PROPOSAL)
    return layout.needing({feature.name: feature.categories is not None for feature in features})


def _check_no_episodes(roles: Roles) -> None:
    alike = [
        x for x in roles.unused if re.fullmatch(f"{OTHER_NAMES['episode']}|{SESSION}", normal(x))
    ]
    if alike or "step" in roles.single:
        raise UserError(
            "this policy remembers each episode, and there is no episode column. Pass --columns "
            f"episode={[*alike, 'NAME'][0]}, or episode=none if every row begins one."
        )
