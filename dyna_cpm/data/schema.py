"""A log's actions and observations in the user's terms, and their encoding for the networks."""

import math
import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from pydantic import BaseModel

from dyna_cpm.core.arrays import namespace
from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.data.cells import ABSENT, MISSING, TRUTH, number_of
from dyna_cpm.data.layout import normal, spellings

Label = int | float | str
Observations = dict[str, np.ndarray]
"""By column: numbers as logged, or the codes of categories. Each leads with a row axis."""

SCALING_ROWS = 100_000
BLANK = ""
"""The category of an empty cell."""
PROPOSAL = "intended_action"
"""The observation in which an assisting policy is shown what the incumbent proposes."""


class Feature(BaseModel):
    """One observation column: a category, or numbers of any shape."""

    name: str
    categories: list[str] | None = None
    shape: tuple[int, ...] = ()
    centre: list[float] = []
    spread: list[float] = []
    low: list[float] = []
    high: list[float] = []
    """The logged range of each number. Runs before format 5 lack it."""
    has_gaps: bool = False
    """Whether the log had missing numbers, so that the policy is told when one is."""

    @classmethod
    def numeric(cls, name: str, values: np.ndarray) -> "Feature":
        flat = values.reshape(len(values), -1)
        gaps = np.isnan(flat)
        complete = flat[~gaps.all(1)] if gaps.any() and not gaps.all() else flat
        sample = complete[:: 1 + len(complete) // SCALING_ROWS].astype(float)
        sample[:, np.isnan(sample).all(0)] = 0.0
        centre = np.nanmedian(sample, axis=0)
        deviations = np.nan_to_num(np.abs(sample - centre))
        # For a rare event the mean deviation is tiny, and the deviation when it happens is not.
        spread = deviations.sum(0) / np.maximum(np.count_nonzero(deviations, axis=0), 1)
        spread[spread == 0] = 1.0
        low, high = np.fmin(np.fmin.reduce(flat), centre), np.fmax(np.fmax.reduce(flat), centre)
        numbers = {"centre": centre, "spread": spread, "low": low, "high": high}
        lists: dict[str, Any] = {key: x.tolist() for key, x in numbers.items()}
        return cls(name=name, shape=values.shape[1:], has_gaps=bool(gaps.any()), **lists)

    @property
    def size(self) -> int:
        """Of its encoding."""
        return math.prod(self.shape) + self.has_gaps

    @cached_property
    def codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories or [])}

    @cached_property
    def limits(self) -> Float[np.ndarray, "2 C"]:
        """Beyond these a number is far outside the log's range. A constant has none."""
        edges, centre = np.array([self.low, self.high]), np.array(self.centre)
        width = edges[1] - edges[0]
        # A long tail gets a wide margin, since new rows often pass its end.
        margins = np.where(width > 0, np.maximum(2 * np.abs(edges - centre), width / 2), np.inf)
        return edges + margins * [[-1], [1]]

    def code_of(self, text: str) -> int:
        """-1 for a category that the log never showed."""
        # `collect` writes state 3 as "s3", and a column with gaps makes it 3.0.
        whole = text.removesuffix(".0")
        forms = [text, whole, f"{whole}.0", f"s{whole}", text.lower(), text.title()]
        if text.lower() in (BLANK, *MISSING):
            forms = [
                text,
                BLANK,
                *(x for x in self.codes if x.lower() in (*ABSENT, text.lower())),
            ]
        return next((self.codes[x] for x in forms if x in self.codes), -1)

    def scaled(self, values: np.ndarray) -> Float[np.ndarray, "N C"]:
        """Centred, scaled, and with their tails drawn in. A missing number is at the centre."""
        return namespace(values).arcsinh((values - np.array(self.centre)) / np.array(self.spread))

    def encode(self, values: np.ndarray) -> Float[np.ndarray, "N size"]:
        if self.categories is not None:
            return values
        xp = namespace(values)
        gaps = xp.isnan(values)
        values = xp.clip(values, np.array(self.low), np.array(self.high)) if self.low else values
        numbers = xp.where(gaps, 0.0, self.scaled(values))
        return xp.column_stack([numbers, gaps.mean(1)]) if self.has_gaps else numbers

    def parse(self, value: Any, takes_unknown: bool = False) -> np.ndarray:
        """One value as a user would pass it."""
        is_missing = _is_missing(value)
        if self.categories is not None:
            text = unicodedata.normalize("NFC", re.sub("[\u00a0\u202f]", " ", str(value))).strip()
            code = self.code_of(BLANK if is_missing else text)
            if code < 0 and not (is_missing or takes_unknown):
                raise UserError(
                    f"The log never showed the category '{text}' in {self.name}. "
                    "Pass fallback=ACTION to load_policy to act in such cases."
                )
            return np.array(code)
        if is_missing:
            return np.full(self.shape, np.nan)
        try:
            number = np.asarray(number_of(value), float)
        except TypeError, ValueError:
            number = np.array(np.inf)
        if number.size != math.prod(self.shape) or np.isinf(number).any():
            raise UserError(
                f"{self.name} is {value!r}; it must be finite numbers in shape {self.shape}."
            )
        return number.reshape(self.shape)


class Schema(BaseModel):
    actions: list[Label]
    features: list[Feature]
    available: list[str | None]
    """For each action, the column that says whether it is allowed."""

    def place_of(self, action: str) -> int:
        """Of an action as a user types it."""
        labels = [normal(label) for label in self.actions]
        for spelling in (normal(action), action.removesuffix(".0")):
            if spelling in labels:
                return labels.index(spelling)
        raise UserError(
            f"The log has no action '{action}'. {suggest(action, map(str, self.actions))}"
        )

    @property
    def category_counts(self) -> list[int]:
        return [len(f.categories) for f in self.features if f.categories is not None]

    @property
    def assists(self) -> bool:
        """Whether the last category is the incumbent's proposal."""
        return any(feature.name == PROPOSAL for feature in self.features)

    @property
    def _in_order(self) -> list[Feature]:
        """Category codes first, then the numbers."""
        return sorted(self.features, key=lambda feature: feature.categories is None)

    @property
    def entries(self) -> dict[str, slice]:
        """Where each feature is in the encoding."""
        ordered = self._in_order
        ends = np.cumsum([feature.size for feature in ordered]).tolist()
        return {f.name: slice(end - f.size, end) for f, end in zip(ordered, ends, strict=True)}

    def encode(self, observations: Observations, rows: int) -> Float[np.ndarray, "N D"]:
        columns = [np.zeros((rows, 0), np.float32)]
        for feature in self._in_order:
            values = observations[feature.name].reshape(rows, math.prod(feature.shape))
            columns.append(feature.encode(values).astype(np.float32))
        return namespace(columns[-1]).concatenate(columns, axis=1)

    def is_far(self, observations: Observations, rows: int) -> Bool[np.ndarray, "N"]:
        """Which rows hold a number that is far outside the log's range."""
        far = np.zeros(rows, bool)
        for feature in (f for f in self.features if f.low):
            values = observations[feature.name].reshape(rows, len(feature.low))
            far = far | ((values < feature.limits[0]) | (values > feature.limits[1])).any(1)
        return far

    def decode(self, observations: Observations, row: int) -> dict[str, Any]:
        """One row in the user's terms."""
        seen = {}
        for feature in self.features:
            value = observations[feature.name][row]
            plain = value if feature.shape else value.item()
            words = feature.categories
            seen[feature.name] = plain if words is None else words[value] or None
        return seen

    def parse(self, observation: Any, takes_unknown: bool = False) -> Observations:
        """One observation: a mapping by column name, or the bare value of the only column."""
        given = _by_name(observation)
        parsed = {}
        for feature in self.features:
            bare = ["obs"] if len(self.features) == 1 else []
            name = next((x for x in (*bare, *spellings(feature.name)) if x in given), None)
            if name is None:
                needed = ", ".join(f.name for f in self.features)
                raise UserError(
                    f"The observation lacks '{feature.name}'. Pass a mapping with {needed}."
                )
            parsed[feature.name] = feature.parse(given[name], takes_unknown)[None]
        return parsed

    def allowed(self, observation: Any) -> np.ndarray:
        """The mask that an observation gives. An action that it does not mention is allowed."""
        given, mask = _by_name(observation), []
        for action, column in zip(self.actions, self.available, strict=True):
            value = given.get(normal(column or f"available_{action}"), True)
            value = True if _is_missing(value) else value
            if str(value).strip().lower() not in TRUTH:
                raise UserError(
                    f"{column or f'available_{action}'} is {value!r}; use true or false."
                )
            mask.append(TRUTH[str(value).strip().lower()])
        if not any(mask):
            raise UserError("The observation makes no action available. Allow at least one.")
        return np.array(mask)


def flatten(observation: Any, name: str = "") -> dict[str, Any]:
    """The leaves of nested mappings and tuples, their keys joined by underscores."""
    if isinstance(observation, Mapping):
        items = observation.items()
    elif isinstance(observation, tuple):
        items = enumerate(observation)
    else:
        return {name or "obs": observation}
    parts = (flatten(value, f"{name}_{key}" if name else str(key)) for key, value in items)
    return {key: value for part in parts for key, value in part.items()}


def as_mapping(row: Any) -> Any:
    """A row of pandas or polars, a named tuple or a record, by column. Anything else as it is."""
    if hasattr(row, "columns") and len(row) == 1:
        return row.row(0, named=True) if hasattr(row, "row") else dict(row.iloc[0].items())
    if hasattr(row, "iloc") and row.ndim == 1:
        return dict(row.items())
    if hasattr(row, "_asdict"):
        return row._asdict()
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    return row


def _by_name(observation: Any) -> dict[str, Any]:
    return {normal(key): value for key, value in flatten(as_mapping(observation)).items()}


def _is_missing(value: Any) -> bool:
    """None, an empty text, and the NaN, NaT and NA of NumPy and pandas."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (not np.ndim(value) and str(value).lower() in ("nan", "nat", "<na>"))
