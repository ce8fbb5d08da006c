"""A file's cells as numbers, truth values and labels. Errors name the place."""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import polars as pl
from jaxtyping import Bool, Int

from dyna_cpm.errors import UserError
from dyna_cpm.logs.schema import TRUTH

MAX_MAGNITUDE = 1e30
MISSING = ["na", "n/a", "#n/a", "null", "none", "nan", "-", "?", "#div/0!", "#value!"]
GROUPED = r"^[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?$"
DECIMAL = r"^[+-]?(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)\{mark}\d+([eE][+-]?\d+)?$"
NUMBER_LIKE = r"(?i)^[(\p{Sc}+\u2212-]*\s*(inf|[.,]?\d([.,' ]?\d)*\.?(e[+-]?\d+)?)\s*[\p{Sc}%)]*$"
OTHER_MARK = {".": ",", ",": "."}

Mask = Bool[np.ndarray, "N"]


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    rows: Int[np.ndarray, "N"]
    """Each row's number in the file, counted from 1 as a spreadsheet does."""
    separator: str | None = None
    decimal: str = "."

    def take(self, order: np.ndarray) -> "Table":
        return replace(self, frame=self.frame[order], rows=self.rows[order])

    def fail(self, bad: Mask | np.bool_, column: str, problem: str) -> None:
        """Refuses the file at the first of the `bad` rows, if there is one."""
        if bad.any():
            self._fail_at(int(np.flatnonzero(bad)[self.rows[bad].argmin()]), column, problem)

    def _fail_at(self, index: int, column: str, problem: str) -> NoReturn:
        value = self.frame[column][index]
        shown = (
            "is empty"
            if value is None
            else "holds an array"
            if isinstance(value, pl.Series)
            else f"is '{str(value)[:40]}'"
        )
        raise UserError(f"row {self.rows[index]}, column '{column}' {shown}: {problem}")

    def with_decimal(self, stated: str | None, *groups: list[str]) -> "Table":
        """Settles the decimal mark from the first group of columns that shows one."""
        if stated:
            return replace(self, decimal=stated)
        ambiguous = None
        for group in groups:
            found = {}
            for column in (c for c in group if self.frame[c].dtype == pl.String):
                cells = self.frame[column]
                for mark, other in OTHER_MARK.items():
                    fits = cells.str.contains(DECIMAL.format(mark=mark, other=other))
                    if not fits.any():
                        continue
                    grouped = cells.str.contains(GROUPED.format(mark=mark, other=other))
                    if (fits & ~grouped).any():
                        found.setdefault(mark, (column, (fits & ~grouped).arg_true()[0]))
                    elif (mark == ",") != (self.separator == ";"):
                        ambiguous = ambiguous or (column, fits.arg_true()[0])
            if len(found) == 2:
                column, index = found["." if self.separator == ";" else ","]
                self._fail_at(index, column, "other numbers have the other decimal mark. Use one.")
            if found:
                return replace(self, decimal=next(iter(found)))
        if ambiguous:
            column, index = ambiguous
            self._fail_at(
                index, column, "the mark may be for decimals or thousands. Give --decimal."
            )
        return replace(self, decimal="," if self.separator == ";" else ".")

    def as_numbers(self, column: str) -> pl.Series:
        """Null wherever a cell is no number. Whole numbers stay exact."""
        cells = self.frame[column]
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64) if cells.dtype == pl.Decimal else cells
        if cells.dtype.is_temporal():
            return cells.to_physical()
        if cells.dtype != pl.String:
            self.fail(cells.is_not_null().to_numpy(), column, "one plain value is needed here.")
            return cells.cast(pl.Float64)
        for kind in (pl.Int64, pl.Float64) if self.decimal == "." else (pl.Int64,):
            numbers = cells.cast(kind, strict=False)
            if numbers.null_count() == cells.null_count():
                return numbers
        thousands = OTHER_MARK[self.decimal]
        cells = cells.str.replace("\u2212", "-", literal=True)
        spaced = cells.str.contains(r"^[+-]?[1-9]\d{0,2}([ ']\d{3})+([.,]\d*)?$")
        cells = cells.str.replace_all("[ ']", "").zip_with(spaced.fill_null(False), cells)
        grouped = cells.str.contains(GROUPED.format(mark=thousands, other=self.decimal))
        plain = pl.select(
            pl.when(grouped)
            .then(cells.str.replace_all(thousands, "", literal=True))
            .when(~cells.str.contains(thousands, literal=True))
            .then(cells)
        ).to_series()
        return plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)

    def numbers(self, column: str, needed: Mask, mend: str = "Correct it.") -> np.ndarray:
        """Finite numbers in the `needed` rows, and 0 in the others."""
        values = self.as_numbers(column).cast(pl.Float64).to_numpy()
        self.fail(
            needed & ~(np.abs(values) < MAX_MAGNITUDE), column, f"a finite number is needed. {mend}"
        )
        return np.where(needed, values, 0.0)

    def as_truths(self, column: str) -> pl.Series:
        text = self.text(column).str.to_lowercase()
        return text.replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)

    def truths(self, column: str, needed: Mask) -> Mask:
        values = self.as_truths(column)
        self.fail(
            needed & values.is_null().to_numpy(), column, "use true or false, yes or no, 1 or 0."
        )
        return values.fill_null(False).to_numpy()

    def text(self, column: str) -> pl.Series:
        cells = self.frame[column]
        if cells.dtype.is_nested():
            self.fail(cells.is_not_null().to_numpy(), column, "one plain value is needed here.")
        return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)

    def present(self, column: str) -> Mask:
        return self.text(column).is_not_null().to_numpy()

    def is_numeric(self, column: str, among: Mask) -> bool:
        """Whether most cells are numbers; a few that are not are then mistakes, not labels."""
        cells = self.frame[column].filter(among)
        if cells.dtype != pl.String:
            return True
        sample = cells.drop_nulls()
        sample = sample.gather_every(1 + len(sample) // 10_000)
        sample = sample.filter(~sample.str.to_lowercase().is_in(MISSING))
        return 2 * sample.str.contains(NUMBER_LIKE).sum() > len(sample)
