"""A log's actions and observations in the user's terms, and their encoding for the networks."""

import math
import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel

from dyna_cpm.errors import UserError
from dyna_cpm.logs.layout import normal

Label = int | float | str
Observations = dict[str, np.ndarray]
"""By column: numbers as logged, or the codes of categories. Each leads with a row axis."""

TRUTH = {
    **dict.fromkeys(["true", "yes", "t", "y", "1", "1.0", "1,0"], True),
    **dict.fromkeys(["false", "no", "f", "n", "0", "0.0", "0,0"], False),
}
SCALING_ROWS = 100_000
PROPOSAL = "intended_action"
"""The observation in which an assisting policy is shown what the incumbent proposes."""


class UnknownCategoryError(UserError):
    """An observation holds a category that the log never showed."""


class Feature(BaseModel):
    """One observation column: a category, or numbers of any shape."""

    name: str
    categories: list[str] | None = None
    shape: tuple[int, ...] = ()
    centre: list[float] = []
    spread: list[float] = []

    @classmethod
    def numeric(cls, name: str, values: np.ndarray) -> "Feature":
        sample = (
            values[:: 1 + len(values) // SCALING_ROWS].reshape(-1, values[0].size).astype(float)
        )
        centre = np.median(sample, axis=0)
        spread = np.abs(sample - centre).mean(0)
        # For a rare event the mean deviation is tiny, and the deviation when it happens is not.
        spread /= np.maximum((sample != centre).mean(0), 1 / len(sample))
        spread[spread == 0] = 1.0
        return cls(
            name=name, shape=values.shape[1:], centre=centre.tolist(), spread=spread.tolist()
        )

    @cached_property
    def codes(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories or [])}

    def parse(self, value: Any) -> np.ndarray:
        """One value as a user would pass it."""
        if self.categories is not None:
            text = unicodedata.normalize("NFC", re.sub("[\u00a0\u202f]", " ", str(value))).strip()
            # `collect` writes state 3 as "s3".
            for spelling in (text, f"s{text}") if not isinstance(value, str) else (text,):
                if spelling in self.codes:
                    return np.array(self.codes[spelling])
            raise UnknownCategoryError(
                f"The log never showed the category '{text}' in {self.name}. "
                "Pass fallback=ACTION to load_policy to act in such cases."
            )
        try:
            number = np.asarray(
                TRUTH.get(value.lower(), value) if isinstance(value, str) else value, float
            )
        except (TypeError, ValueError):
            number = np.array(np.nan)
        if number.size != math.prod(self.shape) or not np.isfinite(number).all():
            raise UserError(
                f"{self.name} is {value!r}; it must be finite numbers in shape {self.shape}."
            )
        return number.reshape(self.shape)


class Schema(BaseModel):
    actions: list[Label]
    features: list[Feature]
    available: list[str | None]
    """For each action, the column that says whether it is allowed."""

    @property
    def category_counts(self) -> list[int]:
        return [len(f.categories) for f in self.features if f.categories is not None]

    @property
    def assists(self) -> bool:
        """Whether the last category is the incumbent's proposal."""
        return any(feature.name == PROPOSAL for feature in self.features)

    def encode(self, observations: Observations, rows: int) -> Float[np.ndarray, "N D"]:
        """Category codes first, then the numbers: centred, scaled, their tails drawn in."""
        columns = [np.zeros((rows, 0), np.float32)]
        for feature in sorted(self.features, key=lambda f: f.categories is None):
            values = observations[feature.name].reshape(rows, -1)
            if feature.categories is None:
                values = np.arcsinh((values - np.array(feature.centre)) / np.array(feature.spread))
            columns.append(values.astype(np.float32))
        return np.concatenate(columns, axis=1)

    def decode(self, observations: Observations, row: int) -> dict[str, Any]:
        """One row in the user's terms."""
        seen = {}
        for feature in self.features:
            value = observations[feature.name][row]
            plain = value if feature.shape else value.item()
            seen[feature.name] = plain if feature.categories is None else feature.categories[value]
        return seen

    def parse(self, observation: Any) -> Observations:
        """One observation: a mapping by column name, or the bare value of the only column."""
        given = _by_name(observation)
        parsed = {}
        for feature in self.features:
            name = normal(feature.name)
            if "obs" in given and len(self.features) == 1:
                name = "obs"
            elif name not in given:
                name = name.removeprefix("obs_")
            if name not in given:
                needed = ", ".join(f.name for f in self.features)
                raise UserError(
                    f"The observation lacks '{feature.name}'. Pass a mapping with {needed}."
                )
            parsed[feature.name] = feature.parse(given[name])[None]
        return parsed

    def allowed(self, observation: Any) -> np.ndarray:
        """The mask that an observation gives. An action that it does not mention is allowed."""
        given, mask = _by_name(observation), []
        for action, column in zip(self.actions, self.available, strict=True):
            value = given.get(normal(column or f"available_{action}"), True)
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


def _by_name(observation: Any) -> dict[str, Any]:
    return {normal(key): value for key, value in flatten(observation).items()}
