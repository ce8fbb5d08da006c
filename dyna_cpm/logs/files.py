"""Opens a log of any format as a table."""

import csv
import itertools
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from dyna_cpm.errors import UserError
from dyna_cpm.logs.layout import Layout, normal
from dyna_cpm.logs.table import Table

MAX_ROWS = 50_000_000
MAX_BYTES = 8 * 2**30
HEADER_SEARCH = 50
SEPARATORS = ",;\t|"


def open_table(path: Path, layout: Layout) -> Table:
    if path.is_dir():
        from dyna_cpm.logs.minari_data import minari_columns

        return table_of(frame_of(minari_columns(path)))
    if not path.is_file():
        raise UserError("there is no such file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"the file is over the limit of {MAX_BYTES >> 30} GiB. Use part of it.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".json", ".jsonl", ".gz", ".zip"):
        raise UserError("logs are read from CSV, Parquet, NPZ or a Minari folder. Save it as one.")
    try:
        if suffix in (".parquet", ".pq"):
            _check_rows(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
            return table_of(pl.read_parquet(path, glob=False))
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return table_of(frame_of(dict(arrays)))
        return _read_csv(path, layout)
    except UserError:
        raise
    except UnicodeDecodeError:
        raise UserError("this is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (
        pl.exceptions.PolarsError,
        ValueError,
        TypeError,
        EOFError,
        csv.Error,
        zipfile.BadZipFile,
    ) as error:
        raise UserError(f"cannot be read ({str(error).splitlines()[0]}). Save it again.") from None


def frame_of(columns: dict[str, np.ndarray]) -> pl.DataFrame:
    lengths = {name: len(np.atleast_1d(array)) for name, array in columns.items()}
    if len(set(lengths.values())) > 1:
        raise UserError(
            f"every array needs one entry for each row, but their lengths are {lengths}."
        )
    return pl.DataFrame(
        [
            pl.Series(name, x.astype(str) if x.dtype.kind == "S" else x)
            for name, x in columns.items()
        ]
    )


def table_of(frame: pl.DataFrame, first_row: int = 1, separator: str | None = None) -> Table:
    """Trims the text, and drops the rows that hold nothing."""
    _check_rows(len(frame))
    _check_names(frame.columns)
    if not frame.width:
        raise UserError("there are no columns in it.")
    frame = frame.with_columns(pl.selectors.by_dtype(pl.Categorical, pl.Enum).cast(pl.String))
    text = pl.col(pl.String).str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ")
    frame = frame.with_columns(text.str.strip_chars().replace("", None))
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    return Table(frame.filter(filled), first_row + np.flatnonzero(filled.to_numpy()), separator)


def _read_csv(path: Path, layout: Layout) -> Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(2**20), ""), HEADER_SEARCH))
    skipped, separator, header = _find_header(lines, layout)
    _check_names([name for name in header if name])
    # One column more than the header has, to notice rows that run over.
    width = len(header) + 1
    frame = pl.read_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=skipped,
        eol_char="\r" if lines[skipped].endswith("\r") else "\n",
        schema={str(index): pl.String for index in range(width)},
        missing_columns="insert",
        truncate_ragged_lines=True,
        glob=False,
    )
    table = table_of(frame[1:], skipped + 2, separator)
    over = table.frame[:, -1].is_not_null().to_numpy()
    if over.any():
        raise UserError(
            f"row {table.rows[over][0]} has more cells than the header. "
            f"Put quotes around values that contain '{separator}'."
        )
    named = [pl.col(str(index)).alias(name) for index, name in enumerate(header) if name]
    return Table(table.frame.select(named), table.rows, separator)


def _find_header(lines: list[str], layout: Layout) -> tuple[int, str, list[str]]:
    """The line and separator that give the most known column names, or else the most cells."""
    known = {layout.name_of(role) for role in ("action", "reward", "episode", "step")}
    candidates = [
        (number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(lines)
        for separator in SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        if cells
    ]
    if not candidates:
        raise UserError("the file is empty.")
    return max(candidates, key=lambda c: (len(known & set(map(normal, c[2]))), len(c[2]) > 1))


def _check_names(names: list[str]) -> None:
    seen = set()
    for name in names:
        if normal(name) in seen:
            raise UserError(f"two columns are named '{name}'. Rename or remove one.")
        seen.add(normal(name))


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{rows:,} rows is over the limit of {MAX_ROWS:,}. Use part of the log.")
