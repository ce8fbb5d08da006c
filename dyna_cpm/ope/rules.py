"""A few readable rules that earn as much of some scores as they can: a pruned policy tree."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.data.schema import PROPOSAL, Schema
from dyna_cpm.ope.arrays import PerAction, PerRow
from dyna_cpm.ope.conditions import Condition, Path, conditions_for, describe
from dyna_cpm.ope.predictors import Encoded, Forest

MAX_CONDITIONS = 4
"""In one rule, or one more for every doubling of the rules beyond 8."""
MAX_CHOICES = 8
"""Only the actions that are most often best compete."""
LEAST_GAIN = 0.004
"""Of all that can be gained, what a rule must add."""
LEAST_ROWS = 10


class Rule(NamedTuple):
    path: Path
    choice: int
    """An action or, as one more, the incumbent's proposal."""


class _Node(NamedTuple):
    path: Path
    rows: int
    totals: Float[np.ndarray, "choices"]
    children: tuple["_Node", ...] = ()


@dataclass(frozen=True)
class RuleList:
    """No two rules apply to one row. The last has no conditions, and takes the other rows."""

    schema: Schema
    rules: list[Rule]
    ranking: Float[np.ndarray, "A"]
    """Decides where a rule's action is not available."""

    def which(self, encoded: Encoded) -> Int[np.ndarray, "N"]:
        which = np.full(len(encoded), len(self.rules) - 1)
        for index, rule in enumerate(self.rules[:-1]):
            answers = [condition.holds(encoded) == answer for condition, answer in rule.path]
            which[np.all(answers, axis=0)] = index
        return which

    def premises(self) -> list[str]:
        last = "Otherwise" if len(self.rules) > 1 else "Always"
        return [*(f"If {describe(rule.path)}" for rule in self.rules[:-1]), last]

    def conclusions(self) -> list[str]:
        names = [*map(str, self.schema.actions), "keep the proposal"]
        return [names[rule.choice] for rule in self.rules]

    def sentences(self) -> list[str]:
        return [f"{x}: {y}" for x, y in zip(self.premises(), self.conclusions(), strict=True)]

    def predictor(self) -> Forest:
        """Preferences. A rule that fails leads to the next, so branches of this tree rejoin."""
        nodes: list[tuple[int, float, int, int, int]] = []
        actions = len(self.schema.actions)

        def add(entry: int, threshold: float, no: int, yes: int, choice: int = 0) -> int:
            nodes.append((entry, threshold, no, yes, choice))
            return len(nodes) - 1

        def by_code(entry: int, targets: list[int]) -> int:
            node = targets[-1]
            for code in reversed(range(len(targets) - 1)):
                if targets[code] != targets[code + 1]:
                    node = add(entry, code + 0.5, targets[code], node)
            return node

        def ask(condition: Condition, no: int, yes: int) -> int:
            if not condition.codes:
                return add(condition.entry, condition.threshold, no, yes)
            codes = range(len(condition.feature.categories or []))
            return by_code(condition.entry, [yes if x in condition.codes else no for x in codes])

        leaves = [add(0, 0.0, -1, -1, action) for action in range(actions)]
        if self.schema.assists:
            leaves.append(by_code(self.schema.entries[PROPOSAL].start, leaves.copy()))
        start = leaves[self.rules[-1].choice]
        for rule in self.rules[:-1]:
            node = leaves[rule.choice]
            for condition, answer in rule.path:
                node = ask(condition, *((start, node) if answer else (node, start)))
            start = node

        # They were added from the leaves up.
        table = np.array(nodes[start::-1])
        entry, _, *children, choice = table.astype(np.int32).T
        children = np.where(np.transpose(children) < 0, -1, start - np.transpose(children))
        values = np.eye(actions)[choice] + self.ranking.argsort().argsort() / (2 * actions)
        return Forest(np.zeros(1, np.int32), entry, table[:, 1], children.astype(np.int32), values)


def fit_rules(
    schema: Schema,
    encoded: Encoded,
    scores: PerAction,
    weights: PerRow,
    most: int,
    thresholds: int,
    noise: float = 0.0,
) -> RuleList:
    """`scores` is what each action earns on each row. Rows are in random order.

    A rule for n rows must earn `noise` times the root of n, or it may be only luck.
    """
    ranking = weights @ scores
    if schema.assists:
        proposal = encoded[:, schema.entries[PROPOSAL]].astype(int)
        # A tie goes to keeping the proposal.
        kept = np.take_along_axis(scores, proposal, axis=1) + 1e-4 * scores.std()
        scores = np.hstack([scores, kept])
    wins = np.bincount(scores.argmax(1), weights, scores.shape[1])
    wins[np.argmax(weights @ scores)] = np.inf
    choices = np.argsort(-wins, kind="stable")[: min(MAX_CHOICES, np.count_nonzero(wins))]
    conditions = conditions_for(schema, encoded, scores[:, choices], thresholds)
    earned = weights[:, None] * (scores[:, choices] - scores.max(1, keepdims=True))
    answers = np.array([x.holds(encoded) for x in conditions], np.float32).reshape(-1, len(encoded))

    least = LEAST_GAIN * -earned.sum(0).max() + 1e-12
    depth = max(MAX_CONDITIONS, int(np.ceil(np.log2(most))) + 1) * (most > 1)
    root = _grow(conditions, answers.T, earned.astype(np.float32), (), depth, least)
    plans = [
        (gain - least * len(rules), [*rules, Rule((), default)])
        for default in range(len(choices))
        for gain, rules in _pruned(root, default, most - 1, noise).values()
    ]
    rules = max(plans, key=lambda plan: plan[0])[1]
    return RuleList(schema, [x._replace(choice=int(choices[x.choice])) for x in rules], ranking)


def _grow(
    conditions: list[Condition],
    answers: Float[np.ndarray, "N C"],
    earned: Float[np.ndarray, "N choices"],
    path: Path,
    depth: int,
    least: float,
) -> _Node:
    """Splits by the condition that gains most with one more below it, on each side."""
    totals, rows = earned.sum(0), answers.sum(0)
    useful = np.flatnonzero(np.minimum(rows, len(answers) - rows) >= LEAST_ROWS)
    if not depth or not len(useful) or earned.max(1).sum() - totals.max() < least:
        return _Node(path, len(answers), totals)
    conditions, answers, rows = [conditions[x] for x in useful], answers[:, useful], rows[useful]
    yes = earned.T @ answers
    no = totals[:, None] - yes
    merit = yes.max(0) + no.max(0)
    if depth > 1:
        both = np.stack([(answers.T * column) @ answers for column in earned.T])
        only_second = yes[:, None] - both
        below_yes = (both.max(0) + (yes[..., None] - both).max(0)).max(1)
        below_no = (only_second.max(0) + (no[..., None] - only_second).max(0)).max(1)
        # Where no two conditions change a choice yet, follow the scores.
        contrast = np.ptp(yes - totals[:, None] * rows / len(answers), axis=0)
        merit = below_yes + below_no + 0.1 * merit + 0.05 * contrast
    best = int(merit.argmax())
    children = []
    for answer in (False, True):
        side, onward = answers[:, best] == answer, (*path, (conditions[best], answer))
        children.append(_grow(conditions, answers[side], earned[side], onward, depth - 1, least))
    return _Node(path, len(answers), totals, tuple(children))


def _pruned(
    node: _Node, default: int, most: int, noise: float
) -> dict[int, tuple[float, list[Rule]]]:
    """For each number of rules, the best below this node. Rows left to the default need none."""
    plans = {0: (float(node.totals[default]), [])}
    if most and node.path:
        gain = float(node.totals.max() - noise * np.sqrt(node.rows))
        plans[1] = gain, [Rule(node.path, int(node.totals.argmax()))]
    if node.children:
        no, yes = (_pruned(child, default, most, noise).values() for child in node.children)
        for gain, rules in ((a + b, x + y) for a, x in yes for b, y in no):
            if len(rules) <= most and gain > plans.get(len(rules), (-np.inf,))[0]:
                plans[len(rules)] = gain, rules
    return plans
