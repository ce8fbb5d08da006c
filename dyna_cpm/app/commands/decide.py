"""`decide`: a saved policy's action for every row of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dyna_cpm.app.commands.load_policy import load_policy
from dyna_cpm.app.jax_setup import command
from dyna_cpm.core.errors import UserError, check, printable
from dyna_cpm.core.settings import Seed
from dyna_cpm.core.storage import PathLike, check_absent, creating
from dyna_cpm.data.layout import Layout, Renames, Source


@dataclass(frozen=True)
class Decisions:
    table: Path
    rows: int
    shares: dict[Any, float]
    """Of each action."""
    fallback_rows: int
    """With an unknown category, or a number far outside the log's range."""

    def __str__(self) -> str:
        shares = ", ".join(f"{action} {x:.1%}" for action, x in self.shares.items() if x)
        lines = [f"Wrote {self.rows:,} decisions to {self.table}: {shares}"]
        if self.fallback_rows:
            lines.append(
                f"{self.fallback_rows:,} rows hold a category that the log never showed, or a "
                "number far outside its range. There the policy does as the logger did."
            )
        return "\n".join(map(printable, lines))


@command
def decide(
    run: PathLike,
    table: Source,
    *,
    out: PathLike,
    seed: int = 0,
    columns: Renames = None,
    decimal: str | None = None,
) -> Decisions:
    """Write a table again, with a saved policy's action and probabilities on every row.

    Args:
        run: The run's folder.
        table: The observations, in any form that a log may have.
        out: The file to write: .csv, .tsv, .parquet or .jsonl.
        seed: Seeds the draws, where the policy gives several actions a chance.
        columns: The table's own names for episode, step and action, if not those of the log.
        decimal: Its decimal mark, where the file leaves it in doubt.
    """
    from dyna_cpm.data import decided_tables as tables

    check(Seed, seed, "--seed")
    path, layout = Path(out).expanduser(), Layout.of(columns, decimal=decimal)
    if path.suffix.lower() not in tables.SUFFIXES:
        raise UserError(f"--out {out} must end in {' or '.join(tables.SUFFIXES)}.")
    check_absent(path)
    policy = load_policy(run).on_tables()
    actions, fallback_rows = policy.schema.actions, 0
    counts = np.zeros(len(actions), int)

    def frames() -> Iterator[Any]:
        nonlocal fallback_rows
        for frame, decided, mark in tables.decided_batches(
            policy, table, layout, np.random.default_rng(seed)
        ):
            counts[:] += np.bincount(decided.action, minlength=len(actions))
            fallback_rows += int(decided.fell_back.sum())
            yield tables.joined(frame, tables.added_columns(policy.schema, decided)), mark

    with creating(path) as partial:
        tables.write_frames(frames(), partial, path.suffix.lower())
    shares = dict(zip(actions, (counts / counts.sum()).tolist(), strict=True))
    return Decisions(path, int(counts.sum()), shares, fallback_rows)
