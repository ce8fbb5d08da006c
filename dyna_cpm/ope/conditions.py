"""The questions that a readable rule may ask of an observation."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dyna_cpm.data.schema import BLANK, Feature, Schema
from dyna_cpm.ope.arrays import PerAction, Rows, ratio
from dyna_cpm.ope.predictors import Encoded

ENTRIES = 10
"""Of the encoded observation: only those that matter most are asked about."""
SINGLE_CATEGORIES = 12
LISTED_CATEGORIES = 8
RANKING_ROWS, RANKED_AT_ONCE = 4000, 100


class Condition(NamedTuple):
    """An entry is above a threshold, or is one of some categories."""

    feature: Feature
    entry: int
    place: int = 0
    """Within the feature. The place after its last number says whether it is missing."""
    shown: float = 0.0
    """The threshold in the user's units."""
    threshold: float = 0.0
    codes: frozenset[int] = frozenset()

    def holds(self, encoded: Encoded) -> Rows:
        values = encoded[:, self.entry]
        return np.isin(values, [*self.codes]) if self.codes else values > self.threshold

    @property
    def asks_if_missing(self) -> bool:
        return self.place == math.prod(self.feature.shape)


Path = tuple[tuple[Condition, bool], ...]
"""Conditions, and the answer to each."""


def importance(schema: Schema, encoded: Encoded, scores: PerAction) -> Float[np.ndarray, "D"]:
    """Each entry's part in explaining the scores, by randomised trees."""
    from sklearn.ensemble import ExtraTreesRegressor

    inputs, scores = encoded[:RANKING_ROWS].copy(), scores[:RANKING_ROWS]
    scores = scores - scores.mean(1, keepdims=True)
    if inputs.shape[1] <= 1:
        return np.ones(inputs.shape[1])
    for entry in range(len(schema.category_counts)):
        codes, target = inputs[:, entry].astype(int), scores[:, scores.var(0).argmax()]
        inputs[:, entry] = (np.bincount(codes, target) / (np.bincount(codes) + 5))[codes]
    trees = ExtraTreesRegressor(20, max_depth=8, min_samples_leaf=5, random_state=0)
    trees.set_params(max_features=min(inputs.shape[1], RANKED_AT_ONCE))
    return trees.fit(inputs, scores if scores.shape[1] > 1 else scores[:, 0]).feature_importances_


def conditions_for(
    schema: Schema, encoded: Encoded, scores: PerAction, thresholds: int
) -> list[Condition]:
    chosen, found = np.argsort(-importance(schema, encoded, scores), kind="stable")[:ENTRIES], []
    for feature in schema.features:
        entries = range(*schema.entries[feature.name].indices(encoded.shape[1]))
        for place, entry in ((i, entry) for i, entry in enumerate(entries) if entry in chosen):
            question, values = Condition(feature, entry, place), encoded[:, entry]
            if feature.categories is not None:
                found += [question._replace(codes=x) for x in _subsets(values.astype(int), scores)]
            elif question.asks_if_missing:
                found.append(question)
            else:
                found += _thresholds(question, values, thresholds)
    return found


def describe(path: Path) -> str:
    """With the conditions on one entry joined."""
    by_entry: dict[int, list[tuple[Condition, bool]]] = {}
    for condition, answer in path:
        by_entry.setdefault(condition.entry, []).append((condition, answer))
    present = {c.feature.name for c, answer in path if c.asks_if_missing and not answer}
    # A threshold says for itself whether it takes in the rows without a number.
    compared = {c.feature.name for c, _ in path if not c.asks_if_missing} & present
    return " and ".join(
        _describe(asked, present)
        for asked in by_entry.values()
        if not (asked[0][0].asks_if_missing and asked[0][0].feature.name in compared)
    )


def _describe(asked: list[tuple[Condition, bool]], present: set[str]) -> str:
    condition, answer = asked[0]
    feature, name = condition.feature, condition.feature.name
    if feature.categories is not None:
        every = codes = set(range(len(feature.categories)))
        for condition, answer in asked:
            codes = codes & condition.codes if answer else codes - condition.codes
        is_negated = len(every - codes) < len(codes)
        words = [feature.categories[x] for x in sorted(every - codes if is_negated else codes)]
        listed = " or ".join("missing" if word == BLANK else f"'{word}'" for word in words)
        return f"{name} is {'not ' * is_negated}{f'({listed})' if len(words) > 1 else listed}"
    if condition.asks_if_missing:
        return f"{name} is {'missing' if answer else 'not missing'}"
    if feature.shape:
        name += str([int(x) for x in np.unravel_index(condition.place, feature.shape)])
    low = max((c.shown for c, answer in asked if answer), default=-np.inf)
    high = min((c.shown for c, answer in asked if not answer), default=np.inf)
    text = f"{name} > {low:.12g}" if high == np.inf else f"{name} <= {high:.12g}"
    text = f"{low:.12g} < {text}" if -np.inf < low and high < np.inf else text
    takes_gaps = feature.has_gaps and low < feature.centre[condition.place] <= high
    return f"({text} or missing)" if takes_gaps and feature.name not in present else text


def _subsets(codes: np.ndarray, scores: PerAction) -> list[frozenset[int]]:
    """The commonest categories alone, and those that suit an action best or worst together."""
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 40)]
    subsets = [frozenset([int(code)]) for code in common[:SINGLE_CATEGORIES]]
    advantages = scores - scores.mean(1, keepdims=True)
    for advantage in advantages.T[np.argsort(-advantages.var(0))[:4]]:
        ranked = common[ratio(np.bincount(codes, advantage), counts)[common].argsort()].tolist()
        for size in range(2, min(LISTED_CATEGORIES, len(ranked) // 2) + 1):
            subsets += [frozenset(ranked[:size]), frozenset(ranked[-size:])]
    return list(dict.fromkeys(subsets))


def _thresholds(question: Condition, values: np.ndarray, count: int) -> list[Condition]:
    """The roundest number near each quantile."""
    feature, place = question.feature, question.place
    distinct = np.unique(values)
    if len(distinct) > count:
        shares = (np.arange(count + 1) + 0.5) / (count + 1)
        distinct = np.unique(np.quantile(values, shares, method="lower"))
    plain = feature.centre[place] + feature.spread[place] * np.sinh(distinct.astype(float))
    found = []
    for low, high in pairwise(plain.tolist()):
        digits, slack = -math.floor(math.log10(high - low)) - 2, 1e-3 * (high - low)
        while not low - slack <= (shown := round((low + high - slack) / 2, digits)) < high - slack:
            digits += 1
        encoded = feature.scaled(np.full((1, len(feature.centre)), shown)).astype(np.float32)
        found.append(question._replace(shown=shown + 0.0, threshold=float(encoded[0, place])))
    return found
