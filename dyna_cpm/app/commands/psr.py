"""`psr`: a predictive state representation, exact from a POMDP or learned from a log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dyna_cpm.app.jax_setup import command
from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.data.layout import Layout, Names, Renames, name_of_source
from dyna_cpm.envs.builtin.pomdp import POMDPS
from dyna_cpm.reporting.summary import DETAIL, Summary
from dyna_cpm.tabular.predictive import Psr, exact_psr

Steps = Sequence[tuple[Any, Any]]
LEARNED = "The core holds the tests that this log tells apart; a longer log may show more."


@dataclass(frozen=True, kw_only=True)
class PredictiveState(Summary):
    source: str
    linear_dimension: int
    actions: list[str]
    observations: list[str]
    core_tests: list[str]
    start: list[float] = field(metadata=DETAIL)
    next_step: list = field(metadata=DETAIL)
    extended: list = field(metadata=DETAIL)

    def predict(self, history: Steps, test: Steps) -> float:
        """The chance of the test's observations if its actions are taken, after `history`.

        Both are pairs of an action and the observation that follows, from an episode's start.
        """
        model = Psr([], *map(np.array, (self.start, self.next_step, self.extended)))
        return model.predict(self._coded(history), self._coded(test))

    def _coded(self, steps: Steps) -> list[tuple[int, int]]:
        def code(value: Any, names: list[str]) -> int:
            if str(value) not in names:
                raise UserError(f"{self.source} has no '{value}'. {suggest(str(value), names)}")
            return names.index(str(value))

        return [(code(a, self.actions), code(o, self.observations)) for a, o in steps]


@command
def psr(
    source: PathLike,
    *,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    last_row_ends: bool = False,
    drop_incomplete: bool = False,
    out: PathLike | None = None,
) -> PredictiveState:
    """A predictive state representation, exact from a POMDP or learned from a log.

    Args:
        source: float-reset, tiger, or a log with few distinct observations.
        columns: The log's own column names, as in action=choice,reward=profit,prob_=p_.
        observations: The columns seen before acting, or patterns such as x_*. Default: obs_*.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        last_row_ends: Every episode really ended at its last row.
        drop_incomplete: Leave out the rows that lack an action or a reward.
        out: The folder to write. Default: a new one under runs/.
    """
    check_vacant(out)
    if (name := name_of_source(source)) in POMDPS:
        pomdp = POMDPS[name]()
        model, notes, actions = exact_psr(pomdp), [], list(pomdp.actions)
        seen = [str(index) for index in range(pomdp.dynamics.shape[1])]
    else:
        from dyna_cpm.data.reader import read_log
        from dyna_cpm.ope.streams import stream_of

        log = read_log(
            source,
            Layout.of(columns, observations, categories, decimal, last_row_ends, drop_incomplete),
        )
        stream, seen = stream_of(log)
        model, notes, actions = (
            stream.learn(),
            [*log.notes, LEARNED],
            [*map(str, log.schema.actions)],
        )
    summary = PredictiveState(
        folder=new_folder(out, "psr"),
        notes=notes,
        source=name,
        linear_dimension=len(model.core),
        actions=actions,
        observations=seen,
        core_tests=[" ".join(f"{actions[a]}:{seen[o]}" for a, o in test) for test in model.core],
        start=model.start.tolist(),
        next_step=model.next_step.tolist(),
        extended=model.extended.tolist(),
    )
    summary.write()
    return summary
