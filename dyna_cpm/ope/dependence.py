"""Tests of whether something beside the observation and the action predicts what follows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerRow, backward_sum, distinct_rows, group_means, ratio
from dyna_cpm.ope.logger import Logger

Codes = Int[np.ndarray, "N"]
SIGNIFICANT = 4.2
"""Standard errors. A log gets over a hundred tests, whose statistics lean to the right."""
SPLIT_SEED = 0x9E3779B9
"""Not a small number: a simulated log made with the same seed would be split along its cause."""
MAX_ROWS, BOOSTED_ROWS = 300_000, 60_000
SHRINKAGE = 10
"""Rows. A mean over fewer counts for less in a prediction."""


def predicts(log: Log, state: Codes, candidate: Codes, targets: list[PerRow]) -> bool:
    """Whether `candidate` predicts any of the `targets`, given the state and the action.

    Half of the groups find a pattern and the other half confirm it, so the test needs no
    assumption about variances. Patterns are sought in each state, and shared between states.
    """
    rows = np.flatnonzero(log.valid)[:MAX_ROWS]
    action, candidate, group = log.action[rows], candidate[rows], log.groups[log.episode[rows]]
    cell, ones = _join(state[rows], action), np.ones(len(rows))
    half = np.random.default_rng(SPLIT_SEED).integers(2, size=group.max() + 1)[group]
    keys = _join(cell, candidate), _join(action, candidate), _join(candidate)

    def centred(values: PerRow) -> PerRow:
        """Within each half, so that the two share nothing."""
        return values - group_means(values, 2 * cell + half, ones)

    for target in (x[rows] for x in targets):
        residual = centred(target)
        if residual.std() <= 1e-9 * np.abs(target).max():
            continue
        usual_variance = group_means(residual**2, cell, ones)
        for key in keys:
            other, size = 2 * key + 1 - half, 2 * key.max() + 2
            sums, counts = (np.bincount(2 * key + half, x, size)[other] for x in (residual, None))
            predicted = centred(sums / (counts + SHRINKAGE))
            agreement = np.bincount(group, predicted * residual)
            # Rows without a rare outcome agree all too steadily, so its usual variance is a floor.
            variance = max(np.sum(agreement**2), predicted**2 @ usual_variance)
            # Each pair of rows counts twice, once in each direction.
            if agreement.sum() > SIGNIFICANT * np.sqrt(2 * variance) + 1e-300:
                return True
    return False


def intent_predicts(logger: Logger, state: Codes, targets: list[PerRow]) -> bool:
    """Whether the logger knew something about the outcome that the state does not show."""
    return logger.z is not None and predicts(logger.log, state, logger.z, targets)


def numbers_predict(
    logger: Logger, state: Codes, numbers: Float[np.ndarray, "N C"], targets: list[PerRow]
) -> bool:
    """Whether these numbers predict the `targets`, or the logger's choice, given the state."""
    log = logger.log
    choice = np.random.default_rng(2).normal(size=log.num_actions)[log.action]
    questions = [(log, targets), (_without_actions(log), [choice])]
    for column in numbers.T:
        deviation = column - group_means(column, state, np.ones(len(log)))
        third = np.searchsorted(np.quantile(deviation, [1 / 3, 2 / 3]), deviation)
        if any(predicts(asked, state, third, these) for asked, these in questions):
            return True
    return any(_trees_predict(x, state, numbers, y) for x, these in questions for y in these)


def _trees_predict(
    log: Log, state: Codes, numbers: Float[np.ndarray, "N C"], target: PerRow
) -> bool:
    """For patterns that no single number shows. Boosted trees are confirmed on other groups."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    rows = np.flatnonzero(log.valid)[:BOOSTED_ROWS]
    group, cell = log.groups[log.episode[rows]], _join(state, log.action)[rows]
    is_fitted = np.random.default_rng(SPLIT_SEED).random(group.max() + 1)[group] < 2 / 3
    residual = target[rows] - group_means(target[rows], 2 * cell + is_fitted, np.ones(len(rows)))
    if is_fitted.all() or not is_fitted.any() or residual.std() <= 1e-9 * np.abs(target).max():
        return False
    inputs = np.column_stack([numbers[rows], log.action[rows]])
    trees = HistGradientBoostingRegressor(max_iter=40, random_state=0)
    trees.set_params(early_stopping=False)
    # OpenMP's threads wait busily, which costs minutes on a machine that has other work.
    with threadpool_limits(1, "openmp"):
        predicted = trees.fit(inputs[is_fitted], residual[is_fitted]).predict(inputs[~is_fitted])
    agreement = np.bincount(group[~is_fitted], predicted * residual[~is_fitted])
    return bool(agreement.sum() > SIGNIFICANT * np.linalg.norm(agreement))


def propensity_varies(log: Log) -> bool:
    """Whether one action had different chances after one and the same history."""
    if log.propensity is None:
        return False
    rows = np.flatnonzero(log.valid)
    history = _join(_histories(log, distinct_rows(log.encoded)[1]), log.action)[rows]
    chance = np.log(log.propensity[rows])
    return bool(np.mean(np.abs(chance - group_means(chance, history, rows >= 0)) > 0.1) > 0.002)


def outcomes(log: Log, state: Codes, discount: float) -> list[PerRow]:
    """What follows a row: its reward, its ending, and numbers that stand for the next state."""
    if log.is_one_step:
        return [log.reward]
    rng, returns = np.random.default_rng(0), backward_sum(log.reward, discount * log.goes_on)
    sketches = [log.following(rng.normal(size=state.max() + 1)[state]) for _ in range(2)]
    worth = log.following(group_means(returns, state, log.valid))
    return [log.reward, log.terminated.astype(float), worth, *sketches]


def past_matters(logger: Logger, state: Codes, discount: float) -> bool:
    """Whether a model without memory would be wrong, as far as the log can show."""
    log, rng = logger.log, np.random.default_rng(1)
    targets = outcomes(log, state, discount)
    # A cause that the logger knew, and that lasts, shows most plainly in its next choices.
    is_informed = intent_predicts(logger, state, targets)
    is_informed |= logger.z is None and propensity_varies(log)
    mind = log.action if logger.z is None else logger.z
    sketch = rng.normal(size=mind.max() + 1)[mind]
    return any(
        predicts(log, state, past, targets)
        or (is_informed and predicts(_without_actions(log), state, past, [sketch]))
        for past in _pasts(log, state, mind)
    )


def _pasts(log: Log, state: Codes, mind: Codes) -> Iterator[Codes]:
    """Views of what came before each row."""

    def earlier(codes: Codes, steps: int = 1) -> Codes:
        return np.where(log.time >= steps, np.roll(codes, steps) + 1, 0)

    def so_far(values: PerRow) -> Codes:
        """Whether the episode's earlier values were above or below the usual for their pairs."""
        residual = values - group_means(values, _join(state, log.action), log.valid)
        before = np.cumsum(residual) - residual
        total = before - before[log.starts][log.episode]
        return 1 + np.sign(ratio(total, residual.std()).round(6)).astype(int)

    start = log.starts[log.episode]
    yield earlier(_join(mind, log.action))
    yield earlier(state)
    yield earlier(_join(state, mind))
    yield earlier(_join(state, log.action), 2)
    yield state[start]
    yield _join(state, log.action)[start] * (log.time > 0)
    yield np.where(log.time < 32, log.time, 32 + 32 * log.time // (log.time.max() + 1))
    yield so_far(log.reward)
    yield _histories(log, state)


def _histories(log: Log, state: Codes) -> Codes:
    """One code for each distinct sequence of states and actions that leads to a row."""
    step = _join(state, np.where(log.first, 0, np.roll(log.action, 1) + 1), log.time)
    marks = np.random.default_rng(0).integers(2**63, size=step.max() + 1, dtype=np.uint64)[step]
    total = np.cumsum(marks)
    return np.unique(total - (total - marks)[log.starts][log.episode], return_inverse=True)[1]


def _without_actions(log: Log) -> Log:
    return replace(log, action=0 * log.action)


def _join(*codes: Codes) -> Codes:
    """One code for each combination that occurs."""
    joint = np.zeros(len(codes[0]), np.int64)
    for code in codes:
        joint = np.unique(joint * (int(code.max()) + 1) + code, return_inverse=True)[1]
    return joint
