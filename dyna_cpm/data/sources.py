"""Opens a table of any form: whole, or batch by batch."""

import csv
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.frames import frame_of, sheet_of
from dyna_cpm.data.layout import Layout, Source, name_of_source
from dyna_cpm.data.minari_data import find_minari, minari_columns
from dyna_cpm.data.table import Table
from dyna_cpm.data.text_files import csv_batches, json_batches, raw_blocks

MAX_ROWS = 50_000_000
MAX_BYTES = 8 * 2**30
MAX_SHEET_BYTES = 2 * 2**30
BATCH_CELLS = 2**22
PARQUET, SHEETS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")
UNNAMED = r"^Unnamed: \d+$"
"""A column without a header, such as the index that pandas writes."""
UNREADABLE = (
    *(pl.exceptions.PolarsError, ValueError, TypeError, EOFError),
    *(csv.Error, zipfile.BadZipFile, zlib.error),
)


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Says which table an error is about."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{name_of_source(source)}: {error}") from None


def open_table(source: Source, layout: Layout) -> Table:
    """Tidied, and without the rows that hold nothing."""
    with _reading():
        _check_size(source)
        parts = [batch.tidied() for batch in batches(source, layout)]
    frame, rows = pl.concat(x.frame for x in parts), np.concatenate([x.rows for x in parts])
    _check_rows(len(rows))
    table = replace(parts[0], frame=frame.drop(pl.selectors.matches(UNNAMED)).rechunk(), rows=rows)
    return table.take(~blank) if (blank := table.is_blank).any() else table


def batches(source: Source, layout: Layout) -> Iterator[Table]:
    """As they were written. There is at least one, and all have the same columns."""
    with _reading():
        if not isinstance(source, str | os.PathLike):
            yield from _sliced(frame_of(source).lazy())
        elif data_set := find_minari(os.fspath(source)):
            yield from _sliced(frame_of(minari_columns(data_set)).lazy())
        else:
            yield from _from_file(Path(source).expanduser(), layout)


def _from_file(path: Path, layout: Layout) -> Iterator[Table]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.exists():
        raise UserError("there is no such file. Check the path.")
    if path.is_dir() or suffix in PARQUET:
        yield from _sliced(*_parquet_parts(path))
    elif suffix in SHEETS:
        yield sheet_of(path, layout)
    elif suffix == ".npz":
        with np.load(path, allow_pickle=False) as arrays:
            yield from _sliced(frame_of(dict(arrays)).lazy())
    elif suffix in JSON:
        yield from json_batches(path)
    elif suffix == ".zip":
        raise UserError("an archive is not read. Unpack it.")
    else:
        yield from csv_batches(path, layout)


def _sliced(*parts: pl.LazyFrame) -> Iterator[Table]:
    empty = pl.concat([part.clear().collect() for part in parts], how="diagonal_relaxed")
    size, row = max(1, BATCH_CELLS // max(empty.width, 1)), 1
    for part in parts:
        for start in range(0, _length(part), size):
            frame = part.slice(start, size).collect()
            frame = frame if len(parts) == 1 else pl.concat([empty, frame], how="diagonal_relaxed")
            yield Table.of(frame, row)
            row += len(frame)
    if row == 1:
        yield Table.of(empty)


def _parquet_parts(path: Path) -> list[pl.LazyFrame]:
    """In the order of the numbers in their names. A folder named key=value gives a column."""
    if path.is_file():
        return [pl.scan_parquet(path, glob=False)]

    def order(file: Path) -> list[Any]:
        return [x.zfill(20) if x.isdigit() else x for x in re.split(r"(\d+)", str(file))]

    parts = []
    for file in sorted(path.rglob("*"), key=order):
        names = file.relative_to(path).parts
        is_hidden = any(name.startswith((".", "_")) for name in names)
        if file.suffix.lower() in PARQUET and file.is_file() and not is_hidden:
            pairs = (map(unquote, name.split("=", 1)) for name in names[:-1] if "=" in name)
            keys = [
                pl.lit(value).replace("__HIVE_DEFAULT_PARTITION__", None).alias(key)
                for key, value in pairs
            ]
            scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            parts.append(scan.with_columns(keys))
    if not parts:
        raise UserError("this folder holds no Parquet files, and is no Minari data set.")
    return parts


def _check_size(source: Source) -> None:
    """Before a file is loaded."""
    if not isinstance(source, str | os.PathLike) or find_minari(os.fspath(source)):
        return
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir() or (path.is_file() and suffix in PARQUET):
        _check_rows(sum(map(_length, _parquet_parts(path))))
    elif path.is_file() and suffix in (*SHEETS, ".npz", ".zip") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        _check_bytes(size, MAX_SHEET_BYTES if suffix in SHEETS else MAX_BYTES)
    elif path.is_file():
        _check_bytes(path.stat().st_size, MAX_BYTES)
        size = feeds = returns = 0
        for block in raw_blocks(path):
            size, feeds = size + len(block), feeds + block.count(b"\n")
            returns += 0 if feeds else block.count(b"\r")
            _check_bytes(size, MAX_BYTES)
            _check_rows(max(feeds, returns) - 1)


def _length(frame: pl.LazyFrame) -> int:
    return frame.select(pl.len()).collect().item()


def _check_bytes(size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"the content is over the limit of {limit >> 30} GiB. Use part of it.")


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"it is over the limit of {MAX_ROWS:,} rows. Use part of the log.")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError:
        raise UserError("this text mixes encodings. Save it as 'CSV UTF-8'.") from None
    except UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"cannot be read ({cause}). Save it again.") from None
