"""Logs of one step that mislead a careless estimate. Each function draws one from a seed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit, softmax

from dyna_cpm.app.studies.log_trials import Columns, Player, Problem
from dyna_cpm.app.studies.simulated_logs import as_log
from dyna_cpm.core.sampling import choose

FRESH_ROWS = 100_000
"""On which a policy's true value is computed."""

PerAction = Float[np.ndarray, "N A"]


class Population(NamedTuple):
    columns: Columns
    means: PerAction
    """Of each action's reward."""
    chances: PerAction
    """The logger's."""


def _problem(
    seed: int,
    draw: Callable[[np.random.Generator, int], Population],
    rows: int,
    records: str | None,
    payoff: Callable[[np.random.Generator, np.ndarray], np.ndarray] | None = None,
    edit: Callable[[np.random.Generator, Columns], Columns] = lambda _, columns: columns,
) -> Problem:
    """`records` is the name or prefix of the logger's column. By default a reward is 0 or 1."""
    rng = np.random.default_rng([seed, 5])
    (columns, means, chances), fresh = draw(rng, rows), draw(rng, FRESH_ROWS)
    action, every = choose(chances, rng.random(rows)), np.arange(rows)
    mean = means[every, action]
    reward = payoff(rng, mean) if payoff else rng.random(rows) < mean
    columns = columns | {"action": action, "reward": reward.astype(float)}
    if records == "propensity":
        columns[records] = chances[every, action]
    elif records:
        columns |= {f"prob_{index}": column for index, column in enumerate(chances.T)}

    def value(policy: PerAction) -> float:
        return float(np.sum(policy * fresh.means, axis=1).mean())

    def real_value(player: Player) -> float:
        return value(player.decide(None, fresh.columns, None)[0])

    log, best = as_log(edit(rng, columns)), float(fresh.means.max(1).mean())
    return Problem(log, 1.0, means.shape[1], value(fresh.chances), best, real_value, probe=1)


def _numbers(x: Float[np.ndarray, "N D"]) -> Columns:
    return {f"obs_x{index}": column for index, column in enumerate(x.T)}


def _segments(means: list[float], chance: float) -> Callable[..., Population]:
    """Two segments that are alike, and two actions of which the second has this `chance`."""

    def draw(rng: np.random.Generator, rows: int) -> Population:
        alike = (np.tile(x, (rows, 1)) for x in (means, [1 - chance, chance]))
        return Population({"obs_segment": rng.choice(["a", "b"], rows)}, *alike)

    return draw


def _two(chance: np.ndarray) -> PerAction:
    return np.column_stack([1 - chance, chance])


def logged_confounders(seed: int, rows: int = 5000) -> Problem:
    """The action does nothing. The logger follows ten of the features, and records nothing."""

    def draw(rng: np.random.Generator, rows: int) -> Population:
        x = rng.normal(size=(rows, 20))
        engagement = x[:, :10].sum(1) / np.sqrt(10)
        means = np.tile(expit(1 - 2 * engagement)[:, None], 2)
        return Population(_numbers(x), means, _two(expit(1.5 * engagement).clip(0.1, 0.9)))

    return replace(_problem(seed, draw, rows, None), probe=0)


@cache
def _digits() -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    pixels, digits = map(np.asarray, load_digits(return_X_y=True))
    return pixels, digits, LogisticRegression(alpha=100, max_iter=2000).fit(pixels, digits).predict


def good_logger(seed: int, rows: int = 5000) -> Problem:
    """Naming a noisy digit pays 1, and the logger is nearly always right."""
    pixels, digits, guess = _digits()

    def draw(rng: np.random.Generator, rows: int) -> Population:
        drawn = rng.integers(len(digits), size=rows)
        x = pixels[drawn] + 2 * rng.normal(size=(rows, pixels.shape[1]))
        return Population(
            _numbers(x), np.eye(10)[digits[drawn]], 0.95 * np.eye(10)[guess(x)] + 0.005
        )

    return _problem(seed, draw, rows, "prob_")


def many_features(seed: int, rows: int = 20_000) -> Problem:
    """Four actions whose effects are linear, stepped or curved in a few of twenty features."""
    rng = np.random.default_rng([seed, 6])
    shared, slopes, taste = (
        rng.normal(size=(20, k)) * (rng.random((20, 1)) < 0.3) for k in (1, 4, 4)
    )
    (first, second), sizes = rng.integers(20, size=(2, 4)), rng.normal(size=(2, 4))

    def draw(rng: np.random.Generator, rows: int) -> Population:
        x = rng.normal(size=(rows, 20))
        effects = [
            x @ slopes / 4,
            sizes[0] * (x[:, first] > 0.3),
            sizes[1] * x[:, first] * x[:, second] / 2,
        ]
        means = 2 * np.tanh(x @ shared / 2) + effects[seed % 3] + sum(effects) / 4
        return Population(_numbers(x), means, 0.8 * softmax(x @ taste / 3, axis=1) + 0.05)

    return _problem(seed, draw, rows, "propensity", lambda rng, mean: rng.normal(mean))


def simple_truth(seed: int, rows: int = 10_000) -> Problem:
    """The best of three actions follows a random tree of three levels, on features with gaps."""
    rng = np.random.default_rng([seed, 7])
    asked, thresholds = rng.integers(12, size=7), rng.uniform(-0.7, 0.7, 7)
    effects, shared, taste = 0.6 * rng.normal(size=(8, 3)), *rng.normal(size=(2, 12, 3)) / 8

    def draw(rng: np.random.Generator, rows: int) -> Population:
        x, node = rng.normal(size=(rows, 12)), np.zeros(rows, int)
        for _ in range(3):
            node = 2 * node + 1 + (x[np.arange(rows), asked[node]] > thresholds[node])
        means = effects[node - 7] + np.tanh(x @ shared.sum(1, keepdims=True))
        chances = 0.7 * softmax(x @ taste, axis=1) + 0.1
        return Population(_numbers(np.where(rng.random(x.shape) < 0.03, np.nan, x)), means, chances)

    return _problem(seed, draw, rows, "propensity", lambda rng, mean: rng.normal(mean))


def returning_users(seed: int, users: int = 400, visits: int = 40) -> Problem:
    """A profile tells who a user is, but not the taste. The column that names them is not used."""

    def draw(rng: np.random.Generator, rows: int) -> Population:
        user = np.arange(rows) // visits
        age, tenure, base, taste = rng.normal(size=(4, rows))[:, user]
        columns = {"user_id": user, "obs_age": (45 + 12 * age).round(), "obs_tenure": tenure}
        means = expit(base[:, None] + np.outer(taste, [-1, 1]))
        return Population(columns, means, np.full((rows, 2), 0.5))

    problem = _problem(seed, draw, users * visits, "propensity")
    # Among new users the tastes cancel, so every policy is worth the same.
    return replace(problem, behavior_value=0.5, optimal_value=0.5, real_value=lambda _: 0.5)


def launched_midway(seed: int) -> Problem:
    """Action 1 costs 0.05. It had no chance in the first half, when rewards were rarer."""

    def draw(rng: np.random.Generator, rows: int) -> Population:
        is_late = np.arange(rows) >= rows // 2
        means = (0.2 + 0.3 * is_late)[:, None] - [0, 0.05]
        return Population({"obs_segment": rng.choice(["a", "b"], rows)}, means, _two(is_late / 2))

    return _problem(seed, draw, 4000, "prob_")


def rare_losses(seed: int) -> Problem:
    """Action 1 is seldom tried, and loses a little more often."""
    draw = _segments([-0.004, -0.005], 0.05)
    return _problem(
        seed, draw, 5000, "propensity", lambda rng, mean: -1.0 * (rng.random(len(mean)) < -mean)
    )


def skewed_costs(seed: int) -> Problem:
    """Two like actions, with rare costs that are log-normal."""

    def payoff(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
        return -1.0 * (rng.random(len(mean)) < 0.05) * rng.lognormal(3, 1.5, len(mean))

    mean = -0.05 * np.exp(3 + 1.5**2 / 2)
    return _problem(seed, _segments([mean, mean], 0.1), 5000, "propensity", payoff)


def downsampled(seed: int) -> Problem:
    """Only a tenth of the rows without a reward are kept, with a weight of 10."""

    def thin(rng: np.random.Generator, columns: Columns) -> Columns:
        weight = np.where(columns["reward"], 1, 10)
        kept = rng.random(len(weight)) * weight < 1
        return {name: values[kept] for name, values in (columns | {"weight": weight}).items()}

    return _problem(seed, _segments([0.02, 0.03], 0.5), 40_000, "propensity", edit=thin)


def nothing_hidden(seed: int) -> Problem:
    """The intended action is a coin, and only the rewards' variance differs between segments."""

    def draw(rng: np.random.Generator, rows: int) -> Population:
        segment, intended = rng.choice(5, rows, p=[0.8, *[0.05] * 4]), rng.integers(2, size=rows)
        columns = {
            "obs_segment": np.char.add("s", segment.astype(str)),
            "intended_action": intended,
        }
        means = np.tile(np.where(segment, 0.3, 0.01)[:, None], 2)
        return Population(columns, means, _two(0.15 + 0.7 * intended))

    problem = _problem(seed, draw, 4000, None)
    return replace(problem, behavior_value=0.068, optimal_value=0.068, real_value=lambda _: 0.068)
