"""A table's cells as numbers, truth values and labels. Errors name the place."""

import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np
import polars as pl
from jaxtyping import Bool, Int

from dyna_cpm.core.errors import UserError, printable
from dyna_cpm.data import cells as written
from dyna_cpm.data.cells import GROUPED, OTHER_MARK, TRUTH, Kind
from dyna_cpm.data.layout import normal

MAX_MAGNITUDE = 1e30
DECIMAL = r"^(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)\{mark}\d+([eE][+-]?\d+)?$"
PADDING = string.whitespace + "\0\u2002\u2003\u2009\u3000"
FULL_WIDTH = {chr(ord(x) + 0xFEE0): x for x in "0123456789.-"}
UUID = "^(.{8})(.{4})(.{4})(.{4})(.{12})$"

Mask = Bool[np.ndarray, "N"]


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    rows: Int[np.ndarray, "N"]
    """Each row's number in the file, counted from 1 as a spreadsheet does."""
    separator: str | None = None
    decimal: str = "."
    _kinds: dict[str, Kind] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pl.DataFrame, first_row: int = 1, separator: str | None = None) -> "Table":
        check_names(frame.columns)
        if not frame.width:
            raise UserError("there are no columns in it.")
        return cls(frame, first_row + np.arange(len(frame)), separator)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Table":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(self, frame=self.frame[rows], rows=self.rows[rows])

    def tidied(self) -> "Table":
        """With records spread over columns, text trimmed, and empty text null."""
        frame = self.frame
        while records := [name for name, kind in frame.schema.items() if kind == pl.Struct]:
            frame = frame.unnest(records, separator="_")
        check_names(frame.columns)
        return replace(self, frame=pl.DataFrame([_tidied(x) for x in frame.iter_columns()]))

    @property
    def is_blank(self) -> Mask:
        return self.frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()

    def fail(self, bad: Mask | np.bool_, column: str, problem: str) -> None:
        """Refuses the file at the first of the `bad` rows, if there is one."""
        if bad.any():
            self._fail_at(int(np.flatnonzero(bad)[self.rows[bad].argmin()]), column, problem)

    def _fail_at(self, index: int, column: str, problem: str) -> NoReturn:
        value = self.frame[column][index]
        shown = f"is '{printable(str(value)[:40])}'"
        if value is None or isinstance(value, pl.Series):
            shown = "is empty" if value is None else "holds an array"
        raise UserError(f"row {self.rows[index]}, column '{column}' {shown}: {problem}")

    def kind(self, column: str) -> Kind:
        cells = self.frame[column]
        if cells.dtype.is_temporal():
            return "duration" if cells.dtype in (pl.Duration, pl.Time) else "time"
        if cells.dtype != pl.String:
            return "number"
        if column not in self._kinds:
            self._kinds[column] = written.kind_of(cells)
        return self._kinds[column]

    def with_decimal(self, stated: str | None, *groups: Sequence[str]) -> "Table":
        """Settles the decimal mark from the first group of columns that shows one."""
        if stated:
            return replace(self, decimal=stated)
        ambiguous = None
        for group in groups:
            found = {}
            for column in (c for c in group if self.frame[c].dtype == pl.String):
                if self.kind(column) != "number":
                    continue
                for mark in set(OTHER_MARK) - set(found):
                    sure, doubtful = self._shows_decimal(column, mark)
                    found |= {mark: (column, sure[0])} if len(sure) else {}
                    ambiguous = ambiguous or ((column, doubtful[0]) if len(doubtful) else None)
            if len(found) == 2:
                column, index = found["." if self.separator == ";" else ","]
                self._fail_at(index, column, "other numbers have the other decimal mark. Use one.")
            if found:
                return replace(self, decimal=next(iter(found)))
        if ambiguous:
            column, index = ambiguous
            problem = "the mark may be for decimals or thousands. Give --decimal."
            self._fail_at(index, column, problem)
        return replace(self, decimal="," if self.separator == ";" else ".")

    def _shows_decimal(self, column: str, mark: str) -> tuple[pl.Series, pl.Series]:
        """The rows where `mark` is surely for decimals, and where the file leaves it in doubt."""
        cells, marks = self.frame[column], {"mark": mark, "other": OTHER_MARK[mark]}
        if not (has_mark := cells.str.contains(mark, literal=True)).any():
            return has_mark.arg_true(), has_mark.arg_true()
        if len(sure := cells.str.starts_with(f"0{mark}").arg_true()):
            return sure, sure.clear()
        cells = written.digits(cells)
        fits = cells.str.contains(DECIMAL.format(**marks))
        grouped = cells.str.contains(GROUPED.format(**marks))
        is_usual = self.separator == ";" if mark == "," else self.separator in (",", None)
        # No program writes 1.250 beside 980, unless its mark is for thousands.
        is_padded = (fits & cells.str.ends_with("0")).any() and (~has_mark & (cells != "0")).any()
        return (fits & ~grouped).arg_true(), (fits & (is_padded or not is_usual)).arg_true()

    def as_numbers(self, column: str) -> pl.Series:
        """Null wherever a cell is no number. Times and durations are in seconds."""
        cells, kind = self.frame[column], self.kind(column)
        if cells.dtype.is_temporal():
            return written.seconds_of(cells)
        if cells.dtype.is_nested():
            self.fail(cells.is_not_null().to_numpy(), column, "one plain value is needed here.")
            return pl.Series(dtype=pl.Float64).clear(len(cells))
        if cells.dtype != pl.String:
            return cells.cast(pl.Float64).fill_nan(None)
        if kind == "time":
            reading, *others = written.times(cells)
            for other in others:
                problem = "day and month could be either way round. Write it as 2024-01-31."
                self.fail((reading != other).fill_null(False).to_numpy(), column, problem)
            return written.seconds_of(reading)
        if kind == "duration":
            return written.durations(cells)
        return written.amounts(cells, self.decimal).fill_nan(None)

    def numbers(self, column: str, needed: Mask, mend: str = "Correct it.") -> np.ndarray:
        """Finite numbers in the `needed` rows, and 0 in the others."""
        values = self.as_numbers(column).to_numpy()
        self._check_finite(column, values, needed, mend)
        return np.where(needed, values, 0.0)

    def numbers_with_gaps(self, column: str, mend: str) -> np.ndarray:
        """Finite numbers, and NaN where one is missing."""
        values = self.as_numbers(column).to_numpy()
        gaps = np.flatnonzero(np.isnan(values))
        needed = np.ones(len(values), bool)
        needed[gaps] = ~self.take(gaps).lacks(column) if len(gaps) else True
        self._check_finite(column, values, needed, mend)
        return values

    def _check_finite(self, column: str, values: np.ndarray, needed: Mask, mend: str) -> None:
        wanted = {"time": "a time such as 2024-01-31 09:30:00", "duration": "a duration"}
        what = wanted.get(self.kind(column), "a finite number, in the unit of the others,")
        self.fail(needed & ~(np.abs(values) < MAX_MAGNITUDE), column, f"{what} is needed. {mend}")

    def as_truths(self, column: str) -> pl.Series:
        text = self.text(column)
        words = text.drop_nulls().unique()
        meanings = words.str.to_lowercase().replace_strict(
            TRUTH, default=None, return_dtype=pl.Boolean
        )
        return text.replace_strict(words, meanings, default=None, return_dtype=pl.Boolean)

    def truths(self, column: str, needed: Mask) -> Mask:
        values = self.as_truths(column)
        self.fail(
            needed & values.is_null().to_numpy(), column, "use true or false, yes or no, 1 or 0."
        )
        return values.fill_null(False).to_numpy()

    def text(self, column: str) -> pl.Series:
        """A whole number is written without decimals, whatever type it came in."""
        cells = self.frame[column]
        if cells.dtype.is_nested():
            self.fail(cells.is_not_null().to_numpy(), column, "one plain value is needed here.")
            return pl.Series(dtype=pl.String).clear(len(cells))
        if cells.dtype == pl.Duration:
            return cells.dt.to_string()
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return cells.cast(pl.String)

    def lacks(self, column: str, words: list[str] = written.MISSING) -> Mask:
        """The rows whose cell is empty, or is one of the `words` for that."""
        cells = self.frame[column]
        if cells.dtype == pl.String:
            return written.is_missing(cells, words).to_numpy()
        return (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_null().to_numpy()


def check_names(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if normal(name) in seen:
            raise UserError(f"two columns are named '{name}'. Rename or remove one.")
        seen.add(normal(name))


def _tidied(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.BaseExtension):
        cells = cells.ext.storage()
    if cells.dtype == pl.Binary:
        if (cells.bin.size() != 16).any():
            return _tidied(cells.cast(pl.String))
        return cells.bin.encode("hex").str.replace(UUID, "$1-$2-$3-$4-$5")
    if cells.dtype == pl.Object:
        cells = pl.Series(cells.name, [x if x is None else str(x) for x in cells], pl.String)
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        return cells
    cells = cells.cast(pl.String)
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        cells = cells.str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ")
        cells = cells.str.replace_all("[\u200b\ufeff]", "").str.replace_many(FULL_WIDTH)
    return cells.str.strip_chars(PADDING).replace("", None)
