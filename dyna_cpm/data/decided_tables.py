"""A table with its decisions added, batch by batch, so that memory does not grow with its rows."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.cells import MONEY
from dyna_cpm.data.decisions import Decided, Reading, TablePolicy, layout_for
from dyna_cpm.data.episodes import episode_labels
from dyna_cpm.data.frames import is_pandas
from dyna_cpm.data.layout import Layout, Source, normal
from dyna_cpm.data.schema import Schema
from dyna_cpm.data.sources import batches, naming
from dyna_cpm.data.table import Table

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
MAX_WORKERS = 8
FORMULA = r"^\s*[=+@-]+\s*[^\s=+@-]"
ROW, DRAW, BATCH = "\0row", "\0draw", "\0batch"
"""Columns of our own, whose names no table has."""


class Batch(NamedTuple):
    frame: pl.DataFrame
    decided: Decided
    decimal: str


def decided_batches(
    policy: TablePolicy, source: Source, layout: Layout, rng: np.random.Generator
) -> Iterator[Batch]:
    """In the table's own order."""
    layout = layout_for(policy.schema, layout)
    with naming(source), threadpool_limits(1, "blas"):
        tables = (x for x in _without_blanks(source, layout) if len(x))
        if not (start := list(islice(tables, 2))):
            raise UserError("there are no rows below the header.")
        reading = Reading.of(policy, start[0].tidied(), layout)
        jobs = ((table, rng.random(len(table))) for table in chain(start, tables))
        if reading.has_episodes and len(start) > 1:
            with tempfile.TemporaryDirectory() as folder:
                yield from _by_episode(reading, jobs, Path(folder))
        else:
            yield from _in_threads(
                lambda x: Batch(x[0].frame, reading.decide(x[0].tidied(), x[1]), reading.decimal),
                jobs,
            )


def with_decisions(
    policy: TablePolicy, source: Source, layout: Layout, rng: np.random.Generator
) -> Any:
    """As the kind of table that it was given."""
    frames, decided, _ = zip(*decided_batches(policy, source, layout, rng), strict=True)
    added = pl.concat(added_columns(policy.schema, x) for x in decided)
    if is_pandas(source):
        kept = source.rename(columns=_out_of_the_way(list(source.columns), added.columns))
        return kept.assign(**{name: added[name].to_numpy() for name in added.columns})
    table = joined(pl.concat(frames), added)
    return table.to_arrow() if type(source).__module__.startswith("pyarrow") else table


def added_columns(schema: Schema, decided: Decided) -> pl.DataFrame:
    labels = pl.Series("action", schema.actions, strict=False)
    names = [f"prob_{action}" for action in schema.actions]
    chances = map(pl.Series, names, decided.probabilities.T, strict=True)
    return pl.DataFrame([labels.gather(decided.action), *chances])


def joined(frame: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
    return frame.rename(_out_of_the_way(frame.columns, added.columns)).hstack(added)


def write_frames(frames: Iterable[tuple[pl.DataFrame, str]], path: Path, suffix: str) -> None:
    """Each comes with the decimal mark of its text, which the added numbers must share."""
    if suffix == ".parquet":
        with tempfile.TemporaryDirectory() as folder:
            parts = []
            for index, (frame, _) in enumerate(frames):
                parts.append(Path(folder, f"{index}.parquet"))
                frame.write_parquet(parts[-1], compression="lz4")
            pl.scan_parquet(parts, glob=False).sink_parquet(path)
        return
    with path.open("wb") as file:
        for index, (frame, decimal) in enumerate(frames):
            if suffix == ".jsonl":
                frame.write_ndjson(file)
            else:
                separator = "\t" if suffix == ".tsv" else ";" if decimal == "," else ","
                _for_a_sheet(frame).write_csv(
                    file,
                    include_header=not index,
                    separator=separator,
                    decimal_comma=decimal == ",",
                )


def _without_blanks(source: Source, layout: Layout) -> Iterator[Table]:
    """A file's blank row is no record, unless its only columns are features that may be missing."""
    is_file = isinstance(source, str | os.PathLike)
    for table in batches(source, layout):
        is_record = not is_file or table.frame.width <= len(layout.needed)
        yield table if is_record or not (blank := table.is_blank).any() else table.take(~blank)


def _by_episode(
    reading: Reading, jobs: Iterable[tuple[Table, np.ndarray]], folder: Path
) -> Iterator[Batch]:
    """An episode's rows may lie anywhere, so they meet on disk, in piles the size of a batch."""

    def scatter(frame: pl.DataFrame, by: pl.Series, stage: str, source: int) -> None:
        for (pile,), part in (
            frame.with_columns(by.alias("\0")).partition_by("\0", as_dict=True).items()
        ):
            (place := folder / stage / str(pile)).mkdir(parents=True, exist_ok=True)
            part.drop("\0").write_ipc(place / str(source), compression="lz4")

    def gather(stage: str, pile: int) -> pl.DataFrame:
        files = sorted((folder / stage / str(pile)).iterdir())
        return pl.concat(pl.read_ipc(file.read_bytes()) for file in files)

    count, separator = 0, None
    for table, draws in jobs:
        frame = table.frame.with_columns(pl.Series(ROW, table.rows), pl.Series(DRAW, draws))
        scatter(frame, pl.Series([count] * len(frame)), "table", 0)
        count, separator = count + 1, table.separator

    def as_table(frame: pl.DataFrame) -> Table:
        return Table(frame.drop(ROW, DRAW, BATCH, strict=False), frame[ROW].to_numpy(), separator)

    def shuffle(batch: int) -> None:
        frame = gather("table", batch)
        table = as_table(frame).tidied()
        needed = table.frame.select(reading.columns).hstack(frame[ROW, DRAW])
        piles = episode_labels(table, reading.roles).hash() % count
        scatter(needed.with_columns(pl.lit(batch).alias(BATCH)), piles, "piles", batch)

    def decide(pile: int) -> None:
        frame = gather("piles", pile)
        decided = reading.decide(as_table(frame), frame[DRAW].to_numpy())
        scatter(pl.DataFrame(decided._asdict()).hstack(frame[[ROW]]), frame[BATCH], "decided", pile)

    list(_in_threads(shuffle, range(count)))
    list(_in_threads(decide, (int(pile.name) for pile in (folder / "piles").iterdir())))
    for batch in range(count):
        decided = gather("decided", batch).sort(ROW)
        arrays = (decided[name].to_numpy() for name in Decided._fields)
        yield Batch(as_table(gather("table", batch)).frame, Decided(*arrays), reading.decimal)


def _in_threads[Job, Output](
    function: Callable[[Job], Output], jobs: Iterable[Job]
) -> Iterator[Output]:
    """In order, and never further ahead than there are workers."""
    workers, pending = min(joblib.cpu_count(), MAX_WORKERS), []
    with ThreadPoolExecutor(workers) as pool:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > workers:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def _out_of_the_way(header: list[Any], added: list[str]) -> dict[Any, str]:
    """A log's own action and probabilities are kept, as logged_action and so on."""
    ours, renames = set(map(normal, added)), {}
    for name in (name for name in header if normal(name) in ours):
        renames[name] = f"logged_{name}"
        while normal(renames[name]) in map(normal, header):
            renames[name] = f"logged_{renames[name]}"
    return renames


def _for_a_sheet(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe leads it."""

    def defused(cells: pl.Series) -> pl.Series:
        if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
            return cells
        if not (is_formula := cells.str.contains(FORMULA)).any():
            return cells
        is_formula &= ~cells.str.strip_chars().str.contains(MONEY)
        return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias(cells.name)

    columns = []
    for cells in frame.iter_columns():
        if cells.dtype.is_nested():
            raise UserError(f"Column '{cells.name}' holds arrays. Write a .parquet or .jsonl file.")
        if cells.dtype != pl.String and not cells.dtype.is_numeric():
            cells = Table.of(cells.to_frame()).tidied().text(cells.name)
        columns.append(defused(cells) if cells.dtype == pl.String else cells)
    names = defused(pl.Series(frame.columns))
    return pl.DataFrame([cells.alias(name) for cells, name in zip(columns, names, strict=True)])
