"""The best policy in a counted model, where some actions have a price."""

from dataclasses import replace

import numpy as np

from dyna_cpm.ope.arrays import PerAction, Rows, distinct_rows, ratio
from dyna_cpm.ope.budgets import ByAction, priced, softened
from dyna_cpm.ope.counting.counts import Counts, PerPair
from dyna_cpm.ope.counting.fitted_q import fit_q
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import RowPolicy

ROUNDS = 4


def within_budget(
    table: Counts,
    member: RowPolicy,
    preference: PerPair,
    rows: Rows,
    discount: float,
    limits: ByAction,
) -> RowPolicy:
    """Prices and values in turn: a price also changes what is worth doing in earlier steps."""
    log = table.log
    examples, situation = distinct_rows(np.column_stack([table.state, log.available]))
    state, counts = table.state[examples], np.bincount(situation, log.row_weights)

    def usage(policy: PerAction) -> ByAction:
        """In the policy's own episodes."""
        visits = counts
        if not log.is_one_step:
            by_state = fit_q(table, policy[situation], log.valid, 1.0).visits
            visits = counts * ratio(by_state, table.by_state(log.row_weights))[state]
        return visits @ policy / visits.sum()

    for round_ in range(1 if log.is_one_step else ROUNDS):
        seen = preference[state], table.fallback[state], log.available[examples]
        member, scores = softened(member, *seen, unit=float(log.reward.std()))
        member = priced(member, scores, limits, usage)
        assert member.prices is not None
        if round_ == ROUNDS - 1 or log.is_one_step or not member.prices.any():
            break
        paying = replace(log, reward=log.reward - member.prices[log.action])
        policy = member.at_prices(scores, member.prices)[situation]
        q = fit_q(replace(table, logger=Logger(paying)), policy, rows, discount).q + member.prices
        preference = np.where(
            np.isfinite(preference), (q + preference) / 2 if round_ else q, -np.inf
        )
    return member._replace(preference=table.lookup(preference, -np.inf))
