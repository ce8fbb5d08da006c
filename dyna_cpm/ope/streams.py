"""A log as a stream of actions and discrete observations."""

import numpy as np

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.log import Log
from dyna_cpm.ope.counting.counts import Counts
from dyna_cpm.ope.logger import Logger
from dyna_cpm.tabular.predictive_learning import Stream

MAX_STEP_KINDS = 256
"""Actions times observations."""
END = "end"


def stream_of(log: Log) -> tuple[Stream, list[str]]:
    """And the name of each observation. An ending is one more."""
    table, rows = Counts.of(Logger(log)), np.flatnonzero(log.valid)
    if not table.recur or table.size * log.num_actions > MAX_STEP_KINDS:
        raise UserError(
            "psr needs observations that repeat, and no more than "
            f"{MAX_STEP_KINDS} pairs of one with an action. Name fewer --observations."
        )
    if not table.by_pair(log.valid).any(0).all() or not log.available.all():
        raise UserError("psr needs every action to be available, and to have been taken.")
    cells = np.where(log.terminated, table.size, np.roll(table.state, -1))[rows]
    _, examples, observation = np.unique(cells, return_index=True, return_inverse=True)

    def name(row: int) -> str:
        if log.terminated[row]:
            return END
        values = log.schema.decode(log.observations, row + 1).values()
        return "/".join(f"{x:g}" if isinstance(x, float) else str(x) for x in values)

    weight = None if table.logger.backdoor == "fitted-behavior" else table.weight[rows]
    steps = log.first[rows], log.action[rows].astype(np.int64), observation
    names = [name(row) for row in rows[examples].tolist()]
    return Stream(*steps, log.num_actions, len(examples), weight), names
