"""Keeps a policy to a share of decisions for some actions, by putting a price on each."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerAction, Rows
from dyna_cpm.ope.members import Allowed, RowPolicy

ByAction = Float[np.ndarray, "A"]
Usage = Callable[[ByAction], ByAction]
"""From prices to each action's share of the decisions."""
SOFTNESS = 0.01
"""In spreads of the preferences."""
PRICED_ROWS = 50_000
SWEEPS = 12
TOLERANCE = 0.002


def limits_of(budget: dict[str, float], log: Log) -> ByAction | None:
    """The most that each action may be used."""
    if not budget:
        return None
    limits = np.ones(log.num_actions)
    for action, share in budget.items():
        limits[log.schema.place_of(action)] = share
    only = log.available & (log.available.sum(1, keepdims=True) == 1)
    if limits.sum() < 1 - 1e-9 or (np.average(only, 0, log.row_weights) > limits + TOLERANCE).any():
        raise UserError("--budget leaves some decisions with no action to take. Raise a share.")
    return limits


def prices_for(usage: Usage, limits: ByAction, highest: float, steps: int = 24) -> ByAction:
    """The least that keep to the limits, by coordinate descent on the dual."""
    prices, allowed = np.zeros(len(limits)), limits + TOLERANCE * (limits > 0) + 1e-9

    def settle(group: list[int], may_fall: bool) -> None:
        """Moves these prices together, by bisection, until the group keeps to its limits' sum."""
        base = prices[group] - may_fall * prices[group].min()
        low, high, prices[group] = 0.0, prices.max() + highest, base
        if usage(prices)[group].sum() <= allowed[group].sum():
            return
        for _ in range(steps):
            prices[group] = base + (middle := (low + high) / 2)
            is_over = usage(prices)[group].sum() > limits[group].sum() + 1e-9
            low, high = (middle, high) if is_over else (low, middle)
        prices[group] = base + high

    for sweep in range(SWEEPS):
        # Later sweeps only raise prices, so that they cannot go round in circles.
        for action in np.flatnonzero(limits < 1).tolist():
            settle([action], may_fall=sweep < SWEEPS // 2)
        if (usage(prices) <= allowed).all():
            return prices
        # Two good actions would otherwise hand their excess back and forth, a little at a time.
        settle(np.flatnonzero(prices).tolist(), may_fall=False)
    raise UserError(
        "--budget cannot be kept with the actions that are available, or by so few --rules. "
        "Raise a share."
    )


def softened(
    member: RowPolicy, preference: PerAction, logger: PerAction, available: Allowed, unit: float
) -> tuple[RowPolicy, PerAction]:
    """The member, ready for prices, and its scores. `unit` is the spread of the rewards."""
    finite = np.where(np.isfinite(preference), preference, np.nan)
    gaps = np.nan_to_num(finite - np.fmax.reduce(finite, axis=1, keepdims=True))
    member = member._replace(softness=float(SOFTNESS * max(gaps.std(), 0.02 * unit, 1e-12)))
    return member, member.scores(preference, logger, available)


def priced(
    member: RowPolicy, scores: PerAction, limits: ByAction, usage: Callable[[PerAction], ByAction]
) -> RowPolicy:
    """`usage` gives the shares of a policy on the rows of `scores`."""
    highest = float(np.ptp(scores[np.isfinite(scores)])) + 60 * member.softness
    prices = prices_for(lambda x: usage(member.at_prices(scores, x)), limits, highest)
    return member._replace(prices=prices)


def some_of(rows: Rows) -> Int[np.ndarray, "n"]:
    """Enough to find prices on."""
    return np.random.default_rng(0).permutation(np.flatnonzero(rows))[:PRICED_ROWS]


def priced_on_rows(
    member: RowPolicy,
    log: Log,
    rows: Int[np.ndarray, "n"],
    preference: PerAction,
    logger: PerAction,
    limits: ByAction,
) -> RowPolicy:
    """For episodes of one step, given the member's predictions on these rows."""
    unit, weights = float(log.reward.std()), log.row_weights[rows]
    member, scores = softened(member, preference, logger, log.available[rows], unit)
    return priced(member, scores, limits, lambda policy: weights @ policy / weights.sum())


def cut_to(shares: ByAction, limits: ByAction) -> ByAction:
    """What is over a limit goes to the other actions, by the room that they have."""
    kept = np.minimum(shares, limits)
    room = limits - kept
    return kept + room * (1 - kept.sum()) / max(room.sum(), 1e-12)
