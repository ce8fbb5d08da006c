"""Other libraries' tables, arrays and spreadsheets as polars frames."""

import datetime
import numbers
import re
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.layout import HEADER_SEARCH, Layout, normal
from dyna_cpm.data.table import Table, check_names

COMMA_DECIMAL = r"\s*[+-]?\d+,(\d\d?|\d{4,})\s*"


def is_pandas(table: Any) -> bool:
    return hasattr(table, "iloc") and hasattr(table, "columns")


def frame_of(table: Any) -> pl.DataFrame:
    """From pandas, polars, anything that speaks Arrow, or a mapping of columns."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if is_pandas(table):
        return _from_pandas(table)
    if isinstance(table, Mapping):
        return _from_columns(table)
    if hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
        return pl.DataFrame(table)
    raise UserError(
        f"a {type(table).__name__} is no table. Give a path, or a pandas, polars or Arrow table."
    )


def sheet_of(path: Path, layout: Layout) -> Table:
    """The one sheet whose header fits best."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                x: book.get_sheet_by_name(x, load_merged_cells=False) for x in book.sheet_names
            }
    except CalamineError as error:
        raise ValueError(error) from None
    headers = {}
    for name, sheet in sheets.items():
        rows = sheet.to_python(skip_empty_area=False, nrows=HEADER_SEARCH)
        if fits := [layout.fit_of_header([str(cell).strip() for cell in row]) for row in rows]:
            headers[name] = max(fits), fits.index(max(fits))
    if not headers:
        raise UserError("the file is empty.")
    best, *others = sorted(headers, key=lambda name: headers[name][0], reverse=True)
    if others and headers[others[0]][0] == headers[best][0] and headers[best][0][0]:
        raise UserError(f"the sheets '{best}' and '{others[0]}' both fit. Keep one, or join them.")
    skipped = headers[best][1]
    columns = zip(*sheets[best].to_python(skip_empty_area=False)[skipped:], strict=True)
    named = [(_plain(name).strip(), cells) for name, *cells in columns if _plain(name).strip()]
    check_names([name for name, _ in named])
    series = [_series(name, [None if x == "" else x for x in cells]) for name, cells in named]
    return Table.of(pl.DataFrame(series), skipped + 2)


def _from_pandas(table: Any) -> pl.DataFrame:
    """Column by column: polars' own conversion needs pyarrow, and one type in each column."""
    taken = set(map(normal, table.columns))
    levels = [x for x in table.index.names if x is not None and normal(x) not in taken]
    columns = [(x, table.index.get_level_values(x)) for x in levels] + list(table.items())
    check_names([str(name) for name, _ in columns])

    def converted(name: str, cells: Any) -> pl.Series:
        if isinstance(cells.dtype, np.dtype) and cells.dtype != object:
            return _from_array(name, cells.to_numpy())
        values = np.array(cells.astype(object), object)
        values[np.asarray(cells.isna())] = None
        return _series(name, values.tolist())

    return pl.DataFrame([converted(str(name), cells) for name, cells in columns])


def _from_columns(columns: Mapping[Any, Any]) -> pl.DataFrame:
    lengths = {name: len(x) if isinstance(x, Sized) else None for name, x in columns.items()}
    if len(set(lengths.values())) > 1 or None in lengths.values():
        raise UserError(
            f"every array needs one entry for each row, but their lengths are {lengths}."
        )
    return pl.DataFrame(
        _from_array(str(name), x) if isinstance(x, np.ndarray) else _series(str(name), list(x))
        for name, x in columns.items()
    )


def _from_array(name: str, array: np.ndarray) -> pl.Series:
    if array.dtype == object:
        return _series(name, array.tolist())
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] != "ns":
        array = array.astype(f"{array.dtype.kind}8[us]")
    return pl.Series(name, array.astype(str) if array.dtype.kind == "S" else array)


def _series(name: str, cells: Sequence[Any]) -> pl.Series:
    """Python's objects in their own type if they share one, and otherwise as text."""
    kinds = set(map(type, cells)) - {type(None)}

    def are(*families: type) -> bool:
        return all(issubclass(kind, families) for kind in kinds)

    if are(np.ndarray, list, tuple) and kinds:
        lists = [x if x is None else np.asarray(x, float).tolist() for x in cells]
        return pl.Series(name, lists)
    if are(numbers.Real) and len(kinds) > 1:
        # After one of NumPy's integers, polars would round the rest.
        cells = [x.item() if isinstance(x, np.number) else x for x in cells]
    is_small = are(numbers.Real) and all(abs(x) < 2**63 for x in cells if x and x == x)
    families = str, datetime.date, datetime.time, datetime.timedelta, dict
    if is_small or any(map(are, families)):
        return pl.Series(name, cells, strict=False)
    has_fractions = any(isinstance(x, float) and x % 1 > 0 for x in cells)
    if has_fractions and any(isinstance(x, str) and re.fullmatch(COMMA_DECIMAL, x) for x in cells):
        raise UserError(
            f"column '{name}' mixes numbers with text that has a decimal comma. Make all numbers."
        )
    return pl.Series(name, [x if x is None else _plain(x) for x in cells], pl.String)


def _plain(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
