"""Recognises, one by one, the episodes of a log that a policy was fitted to."""

import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64

from dyna_cpm.data.layout import Layout, normal
from dyna_cpm.data.log import Log

Hashes = UInt64[np.ndarray, "E"]
ODD = np.uint64(0x9E3779B97F4A7C15)


class Fingerprints(NamedTuple):
    """Of the episodes that a policy was fitted to."""

    labelled: Hashes
    """Of each one's label and rewards."""
    contents: Hashes | None
    """Of its observations, actions and rewards. Runs before format 4 lack these."""
    folds: Int[np.ndarray, "E"]

    @classmethod
    def of(cls, log: Log, folds: Int[np.ndarray, "E"], features: list[str]) -> "Fingerprints":
        return cls(_of_rewards(log) + log.labels, _contents(log, features), folds)

    def shares(self, log: Log, features: list[str], members: int) -> Float[np.ndarray, "K E"]:
        """A known episode counts for the policy that held it out, and a new one for all alike.

        Short episodes repeat by chance, so a kind of match counts only if there are far more of
        them than chance would give.
        """
        rewards = _of_rewards(log)
        theirs, ours = self.labelled, rewards + log.labels
        shifted = rewards + np.roll(log.labels, 1)
        twin = np.full(len(ours), -1)
        if self.contents is not None:
            contents = _contents(log, features)
            twin = _by_content(self.contents, contents)
            theirs, ours, shifted = theirs + self.contents, ours + contents, shifted + contents
        by_label = _find(theirs, ours)
        matches, by_chance = (int(np.sum(x >= 0)) for x in (by_label, _find(theirs, shifted)))
        if matches == len(ours) == len(theirs) or _beyond_chance(matches, by_chance, len(ours)):
            twin = np.where(by_label >= 0, by_label, twin)
        held_out = self.folds[twin] == np.arange(members)[:, None]
        return np.where(twin >= 0, held_out, 1 / members)


def _by_content(known: Hashes, contents: Hashes) -> Int[np.ndarray, "E"]:
    """Each episode's twin under another label, or -1."""
    if np.array_equal(np.sort(known), np.sort(contents)):
        return known.argsort()[contents.argsort().argsort()]
    _, kind, counts = np.unique(known, return_inverse=True, return_counts=True)
    twin = _find(known, contents)
    twin[counts[kind[twin]] > 1] = -1
    # Good and Turing's chance that a new episode equals one that occurred once.
    by_chance = len(contents) * 2 * np.sum(counts == 2) / len(known)
    is_clear = _beyond_chance(int(np.sum(twin >= 0)), by_chance, len(contents))
    return twin if is_clear else np.full(len(contents), -1)


def _beyond_chance(matches: float, by_chance: float, episodes: int) -> bool:
    return bool(matches > by_chance + 5 * np.sqrt(by_chance * (1 - by_chance / episodes)))


def _find(known: Hashes, hashes: Hashes) -> Int[np.ndarray, "E"]:
    order = known.argsort()
    place = order[np.searchsorted(known, hashes, sorter=order) % len(known)]
    return np.where(known[place] == hashes, place, -1)


def _of_rewards(log: Log) -> Hashes:
    mixed = (_bits(log.reward) + np.uint64(1)) * (log.time.astype(np.uint64) * 2 + ODD)
    return np.add.reduceat(mixed ^ (mixed >> 29), log.starts)


def _contents(log: Log, features: list[str]) -> Hashes:
    """Labels count as written, since another log may number them otherwise."""
    rows = _mix(log.time.astype(np.uint64) * 2 + log.terminated)
    rows = (
        _mix(rows + _bits(log.reward + 0.0)) + _of_text(log.schema.actions)[log.action] * log.valid
    )
    by_name = {normal(feature.name): feature for feature in log.schema.features}
    for feature in (by_name[Layout.needed_column(name, list(by_name))] for name in features):
        values = log.observations[feature.name].reshape(len(log), -1)
        words = None if feature.categories is None else _of_text(feature.categories)
        for column in values.T:
            rows = _mix(rows) + (_bits(column + 0.0) if words is None else words[column])
    return np.add.reduceat(_mix(rows), log.starts)


def _of_text(labels: list) -> UInt64[np.ndarray, "labels"]:
    return np.array([zlib.crc32(str(label).encode()) for label in labels], np.uint64)


def _bits(values: np.ndarray) -> UInt64[np.ndarray, "N"]:
    return values.astype(np.float32).view(np.uint32).astype(np.uint64)


def _mix(x: UInt64[np.ndarray, "N"]) -> UInt64[np.ndarray, "N"]:
    x = (x ^ (x >> 31)) * ODD + ODD
    return x ^ (x >> 29)
