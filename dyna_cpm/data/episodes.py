"""Puts a table's rows in order, and finds where episodes begin and end."""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy
from jaxtyping import Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.cells import ABSENT
from dyna_cpm.data.layout import Layout, Roles
from dyna_cpm.data.table import Mask, Table

MAX_EPISODE_LENGTH = 1_000_000
MIN_CUTS = 10
DAY_AND_MONTH = r"^(0?[1-9]|[12]\d|3[01])\.(0[1-9]|1[0-2])\.?$"


class Ordered(NamedTuple):
    table: Table
    first: Mask
    terminated: Mask
    notes: list[str]

    @property
    def valid(self) -> Mask:
        """All but the last rows of cut episodes."""
        return self.terminated | ~np.roll(self.first, -1)


def order_rows(table: Table, roles: Roles, layout: Layout) -> Ordered:
    """The file's own order counts only where there is no episode or no step column."""
    episode, step, endings = map(roles.single.get, ["episode", "step", "terminated"])
    every = np.ones(len(table.rows), bool)
    if episode is None:
        for column in [endings] if endings else []:
            mend = "with no episode column each row is a whole episode. Use --columns episode=NAME."
            table.fail(~table.truths(column, ~table.lacks(column)), column, mend)
        if step and table.text(step).n_unique() > 1 and not endings:
            raise UserError(
                f"there is a '{step}' column but no episode. Use --columns episode=NAME."
            )
        return Ordered(table, every, every, [])

    places = steps(table, step) if step else pl.Series(table.rows)
    order, first = episode_order(episode_labels(table, roles), places)
    table, gaps = table.take(order), np.diff(places.to_numpy()[order], prepend=0)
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
    last = np.roll(first, -1)
    if endings is None:
        if not (first.all() or layout.last_row_ends):
            raise UserError(
                "there is no 'terminated' column, so endings cannot be told from cuts. Add one "
                "that is true where an episode really ended, or use --columns terminated=NAME. If "
                "every episode ends at its last row, pass --last-row-ends."
            )
        return Ordered(table, first, last, notes)
    terminated = table.truths(endings, ~table.lacks(endings))
    mend = "its episode goes on after this ending. Give each episode its own label."
    table.fail(terminated & ~last, endings, mend)
    return Ordered(table, first, last if layout.last_row_ends else terminated, notes)


def episode_labels(table: Table, roles: Roles) -> pl.Series:
    for column in roles.episode:
        table.fail(table.lacks(column, ABSENT), column, "every row needs its episode.")
    parts = pl.DataFrame([table.text(column) for column in roles.episode])
    return parts.select(pl.concat_str(pl.all(), separator="\x1f")).to_series()


def episode_order(labels: pl.Series, places: pl.Series) -> tuple[Int[np.ndarray, "N"], Mask]:
    """The order that puts episode after episode, and then the first row of each."""
    keys = pl.DataFrame({"length": labels.str.len_bytes(), "label": labels, "place": places})
    order = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series().to_numpy()
    return order, labels[order].ne_missing(labels[order].shift()).to_numpy()


def check_cuts(table: Table, column: str, first: Mask, valid: Mask) -> None:
    """A cut's last reward is not used. Refuses a log in which those look like final outcomes."""
    if valid.all():
        return
    rewards = table.as_numbers(column).to_numpy()
    is_given = np.isfinite(rewards)
    cuts = np.flatnonzero(~valid & ~first & is_given & np.roll(is_given, 1))
    last, before = rewards[cuts], rewards[cuts - 1]
    if not last.any():
        return

    def differs(gaps: np.ndarray) -> bool:
        errors = scipy.special.stdtrit(max(len(gaps) - 1, 1), 1 - 1e-7) / np.sqrt(len(gaps))
        least = max(errors * gaps.std(), 0.5 * np.abs(before).mean())
        return len(gaps) >= MIN_CUTS and abs(gaps.mean()) > least

    # Where an episode is merely cut, its last two rewards are alike, in sign and in size.
    if (
        not rewards[valid & is_given].any()
        or differs(last - before)
        or differs(abs(last) - abs(before))
    ):
        problem = (
            f"{len(cuts):,} episodes stop without being marked as ended, so their last rewards "
            "would not count, and those are unlike the earlier ones. Set 'terminated' to true on "
            "the last row of each episode that really ended, or pass --last-row-ends if all "
            "did; where one was only cut, leave that row's reward empty."
        )
        table.fail(np.isin(np.arange(len(first)), cuts[last != 0]), column, problem)


def steps(table: Table, column: str) -> pl.Series:
    """Whole numbers and stored times stay exact."""
    cells, mend = table.frame[column], "A step is a number, or a time that begins with its year."
    if cells.dtype == pl.String:
        is_date = cells.str.contains(DAY_AND_MONTH).fill_null(False)
        if is_date.all() and cells.str.extract(DAY_AND_MONTH, 2).n_unique() > 1:
            table.fail(is_date.to_numpy(), column, f"this may be a day and a month. {mend}")
        cells = cells.cast(pl.Int64, strict=False)
    if (cells.dtype.is_integer() or cells.dtype.is_temporal()) and not cells.has_nulls():
        return cells.to_physical().cast(pl.Int64)
    return pl.Series(table.numbers(column, np.ones(len(table), bool), mend))
