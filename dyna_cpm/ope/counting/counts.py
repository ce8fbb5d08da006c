"""A log as a table of states and actions, with the weights that undo the logger's choices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.data.log import Log
from dyna_cpm.data.schema import PROPOSAL
from dyna_cpm.ope.arrays import PerAction, PerRow, Rows, distinct_rows, ratio, restrict
from dyna_cpm.ope.assist import keeping, with_every_proposal
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.predictors import Chain, Forest, Predictor, Segments

PerPair = Float[np.ndarray, "M A"]
MAX_STATES = 20_000
MIN_REPEATS = 5
ROWS_PER_PAIR = 30
NEGLIGIBLE_DOUBT = 0.02


@dataclass(frozen=True, eq=False)
class Counts:
    """A log whose N rows show M distinct observations, its *states*."""

    logger: Logger
    examples: Int[np.ndarray, "M"]
    state: Int[np.ndarray, "N"]
    segments: Segments | None = None
    """With these, observations of one segment count as the same."""

    @classmethod
    def of(cls, logger: Logger) -> "Counts":
        return cls(logger, *distinct_rows(logger.log.encoded))

    @property
    def log(self) -> Log:
        return self.logger.log

    @property
    def size(self) -> int:
        return len(self.examples)

    @property
    def recur(self) -> bool:
        return MIN_REPEATS * self.size <= len(self.log)

    @cached_property
    def are_plentiful(self) -> bool:
        """Whether states recur often enough, in different groups, for counting to beat a network.

        A network finds nothing to share between the values of a single label.
        """
        log = self.log
        if log.group is not None:
            # Many groups with a profile each are few draws of it, however many rows they have.
            meetings = np.unique(log.groups[log.episode] * self.size + self.state)
            if len(meetings) < min(self.size * min(MIN_REPEATS, log.groups.max()), len(log) / 2):
                return False
        columns = [x for name, x in log.observations.items() if name != PROPOSAL]
        is_label = len(columns) == 1 and columns[0][0].size == 1 and not np.any(columns[0] % 1)
        needed = (
            MIN_REPEATS if is_label and not log.is_one_step else ROWS_PER_PAIR * log.num_actions
        )
        return self.size <= min(MAX_STATES, max(1, len(log) / needed))

    @cached_property
    def certain_state(self) -> Int[np.ndarray, "N"]:
        """For tests of what else matters. The few rows between two segments stand alone in them:
        anything that hints at their segment would seem to matter."""
        if self.segments is None:
            return self.state
        is_doubtful = self.segments.doubt(self.log.encoded) > NEGLIGIBLE_DOUBT
        return np.where(is_doubtful, self.size + np.cumsum(is_doubtful), self.state)

    @cached_property
    def pair(self) -> Int[np.ndarray, "N"]:
        return self.state.astype(np.int64) * self.log.num_actions + self.log.action

    def by_pair(self, values: np.ndarray) -> PerPair:
        """Sums over the rows of each state and action."""
        sums = np.bincount(self.pair, values, self.size * self.log.num_actions)
        return sums.reshape(self.size, -1)

    def by_state(self, values: np.ndarray) -> Float[np.ndarray, "M"]:
        return np.bincount(self.state, values, self.size)

    def state_means(self, per_action: PerAction, weight: np.ndarray) -> PerPair:
        sums = np.stack([self.by_state(column * weight) for column in per_action.T], axis=1)
        return ratio(sums, self.by_state(weight)[:, None])

    @cached_property
    def behavior(self) -> PerPair:
        """What the logger does in each state; in one where it never acted, what it does overall."""
        log, counts = self.log, self.by_pair(self.log.row_weights)
        table = counts
        if (chances := self.logger.chances) is not None:
            table = self.state_means(chances, log.row_weights)
        table = np.where(table.any(1, keepdims=True), table, counts.sum(0))
        return table / table.sum(1, keepdims=True)

    @cached_property
    def fallback(self) -> PerPair:
        """What a policy does where it trusts nothing else."""
        log = self.log
        return keeping(log)(log.encoded[self.examples]) if log.schema.assists else self.behavior

    @cached_property
    def fitted_propensity(self) -> PerRow:
        return self.log.taken(restrict(self.behavior[self.state], self.log.available))

    @cached_property
    def inverse_propensity(self) -> PerRow:
        """Scaled so that each action's rows stand for all the state's where it had a chance."""
        log, propensity = self.log, self.logger.propensity
        inverse = ratio(log.valid, self.fitted_propensity if propensity is None else propensity)
        rows = self.by_state(log.row_weights)[:, None]
        possible = self.state_means(self.logger.possible, log.row_weights) * rows
        return inverse * ratio(possible, self.by_pair(inverse * log.row_weights)).ravel()[self.pair]

    @cached_property
    def weight(self) -> PerRow:
        """Of each row in a mean over its state and action: it frees the action of what z knew."""
        return self.inverse_propensity * self.log.row_weights

    @cached_property
    def without_chance(self) -> PerPair:
        """The share of each state's rows in which an action was available, yet had no chance."""
        return self.state_means(self.log.available & ~self.logger.possible, self.log.row_weights)

    def effective_counts(self, rows: Rows) -> PerPair:
        """How many unconfounded rows each state and action is worth.

        An action seen only when the logger meant it is worth little where the logger also meant
        others, however often it was seen: nothing shows what it does in those cases.
        """
        rows = rows & self.log.valid
        weight, chances = self.weight * rows, self.logger.chances
        counts = ratio(self.by_pair(weight) ** 2, self.by_pair(weight**2))
        if chances is None:
            return counts
        cost = self.state_means(ratio(1.0, chances), rows)
        return np.minimum(counts, 2 * ratio(self.by_state(rows)[:, None], cost))

    def lookup(self, table: PerPair, unseen: float) -> Predictor:
        """`table` as a function of the observation. A new number counts as a nearby one, but a
        proposal that an observation never came with gets `unseen`."""
        tree, state = self._tree
        padded = np.pad(table, ((0, 1), (0, 0)), constant_values=unseen)
        tree = tree._replace(values=padded[np.minimum(state, self.size)])
        return tree if self.segments is None else Chain(self.segments, tree)

    @cached_property
    def _tree(self) -> tuple[Forest, Int[np.ndarray, "nodes"]]:
        points = self.log.encoded[self.examples]
        if self.segments is not None:
            points = self.segments(points)
        if self.log.schema.assists:
            points = with_every_proposal(self.log, points)
        groups, nodes = [np.arange(len(points))], []
        for group in groups:
            if len(group) == 1:
                nodes.append((0, 0.0, -1, -1, group[0]))
                continue
            feature = int(points[group].std(0, dtype=float).argmax())
            values = points[group, feature].astype(float)
            distinct = np.unique(values)
            threshold = distinct[len(distinct) // 2 - 1 : len(distinct) // 2 + 1].mean()
            nodes.append((feature, threshold, len(groups), len(groups) + 1, 0))
            groups += [group[values <= threshold], group[values > threshold]]
        table = np.array(nodes)
        whole = table.astype(np.int32)
        tree = Forest(np.zeros(1, np.int32), whole[:, 0], table[:, 1], whole[:, 2:4], table[:, :0])
        return tree, whole[:, 4]
