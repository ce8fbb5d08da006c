"""Puts a table's rows in order, and finds where episodes begin and end."""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from dyna_cpm.errors import UserError
from dyna_cpm.logs.layout import Roles
from dyna_cpm.logs.table import Mask, Table

MAX_EPISODE_LENGTH = 1_000_000
MIN_CUTS = 10


class Ordered(NamedTuple):
    table: Table
    first: Mask
    ended: Mask
    notes: list[str]


def order_rows(table: Table, roles: Roles) -> Ordered:
    """The file's own order counts only where there is no episode or no step column."""
    episode, step, terminated = map(roles.single.get, ["episode", "step", "terminated"])
    every = np.ones(len(table.rows), bool)
    if episode is None:
        for column in [terminated] if terminated else []:
            mend = "with no episode column each row is a whole episode. Use --columns episode=NAME."
            table.fail(~table.truths(column, table.present(column)), column, mend)
        if step and table.text(step).n_unique() > 1 and not terminated:
            raise UserError(
                f"there is a '{step}' column but no episode. Use --columns episode=NAME."
            )
        return Ordered(table, every, every, [])

    table.fail(~table.present(episode), episode, "every row needs its episode.")
    label = table.text(episode)
    place = _steps(table, step) if step else pl.Series(table.rows)
    keys = pl.DataFrame({"length": label.str.len_bytes(), "label": label, "place": place})
    order = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series().to_numpy()
    table, label, gaps = (
        table.take(order),
        label[order],
        np.diff(place.to_numpy()[order], prepend=0),
    )
    first = label.ne_missing(label.shift()).to_numpy()
    if (longest := np.diff(np.flatnonzero(first), append=len(first)).max()) > MAX_EPISODE_LENGTH:
        raise UserError(
            f"an episode of {longest:,} rows is over the limit of {MAX_EPISODE_LENGTH:,}. Split it."
        )

    notes = []
    if step:
        table.fail(~first & (gaps == 0), step, "its episode has that step twice. Remove one row.")
        if (skips := np.sum(~first & (gaps != 1))) and 2 * skips < np.sum(~first):
            notes.append(
                f"In {skips} places the steps skip a number; no decision is missing there."
            )
    if terminated is None:
        if not first.all():
            raise UserError(
                "there is no 'terminated' column, so endings cannot be told from cuts. Add one "
                "that is true where an episode really ended, or use --columns terminated=NAME."
            )
        return Ordered(table, first, every, notes)
    ended = table.truths(terminated, table.present(terminated))
    mend = "its episode goes on after this ending. Give each episode its own label."
    table.fail(ended & ~np.roll(first, -1), terminated, mend)
    return Ordered(table, first, ended, notes)


def check_cuts(table: Table, column: str, first: Mask, acted: Mask) -> None:
    """A cut's last reward is not used. Refuses a log in which those look like final outcomes."""
    rewards = table.as_numbers(column).cast(pl.Float64).to_numpy()
    cuts = np.flatnonzero(~acted & ~first & np.isfinite(rewards))
    last, before = rewards[cuts], rewards[cuts - 1]
    if not last.any():
        return

    def differs(gaps: np.ndarray) -> bool:
        errors = scipy.special.stdtrit(max(len(gaps) - 1, 1), 1 - 1e-7) / np.sqrt(len(gaps))
        least = max(errors * gaps.std(), 0.5 * np.abs(before).mean())
        return len(gaps) >= MIN_CUTS and abs(gaps.mean()) > least

    # Where an episode is merely cut, its last two rewards are alike, in sign and in size.
    if not rewards[acted].any() or differs(last - before) or differs(abs(last) - abs(before)):
        problem = (
            f"{len(cuts):,} episodes stop without being marked as ended, so their last rewards "
            "would not count, and those are unlike the earlier ones. Set 'terminated' to true on "
            "the last row of each episode that really ended; where one was only cut, leave that "
            "row's reward empty."
        )
        table.fail(np.isin(np.arange(len(first)), cuts[last != 0]), column, problem)


def _steps(table: Table, column: str) -> pl.Series:
    steps = table.as_numbers(column)
    if steps.null_count() == len(steps):
        iso = table.text(column).str.contains(r"^\d{4}-\d\d-\d\d").fill_null(False)
        if iso.all():
            steps = table.text(column).str.to_datetime(strict=False, time_zone="UTC").to_physical()
    bad = ~np.isfinite(steps.cast(pl.Float64).to_numpy())
    table.fail(bad, column, "a number is needed, or a time such as 2024-01-31 09:30:00.")
    return steps
