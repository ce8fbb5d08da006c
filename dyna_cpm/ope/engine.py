"""What every way of modelling a log provides: policies, and the nuisances that value any policy."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import joblib
import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import Episodes, PerAction, PerRow, restrict
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import RowPolicy, Situations

if TYPE_CHECKING:
    from dyna_cpm.ope.recurrent_member import RecurrentMember

Method = Literal["counts", "row models", "history model"]
Folds = Int[np.ndarray, "E"]


class Evaluated(NamedTuple):
    """A policy to be valued."""

    decide: Callable[[Episodes], tuple[PerAction, PerRow]]
    """Its probabilities and own predictions on the rows of those episodes, in their order."""
    member: "RowPolicy | RecurrentMember | None" = None
    """The policy itself, if this engine learned it."""

    @classmethod
    def of(cls, member: "RowPolicy | RecurrentMember", log: Log) -> "Evaluated":
        at = Situations.of(log)
        return cls(lambda episodes: member.along(at.take(episodes[log.episode])), member)


class Nuisances(NamedTuple):
    """For one policy, on the rows of the episodes that were asked for."""

    value: PerRow
    """V. Its mean over first rows is the model's estimate."""
    q: PerRow
    """Of the action taken, or else V again. Its mean under the policy is V."""
    residual: PerRow
    """The reward and the next row's value, less what was expected of them."""
    weight: PerRow
    """How much more the policy visits this state and action than the logger did, with discount."""
    chance: PerRow
    """The policy's, of the action taken."""
    fitted_propensity: PerRow | None
    """The logger's, as the observations explain it."""
    unsupported: Float[np.ndarray, "A"]
    """The policy's discounted steps in an episode with each action, where the log lacks it."""
    model_variance: float = 0.0
    simulated: float | None = None
    """The policy's mean value in the models of all folds, where it is simulated."""


class Engine(Protocol):
    @property
    def method(self) -> Method: ...

    @property
    def logger(self) -> Logger: ...

    @property
    def folds(self) -> Folds: ...

    def learn(self, fold: int) -> "RowPolicy | RecurrentMember":
        """A guarded policy, from the other folds."""
        ...

    def copy_logger(self, fold: int) -> "RowPolicy | RecurrentMember": ...

    def always(self, action: int) -> Evaluated:
        """The policy that takes this action wherever it is available."""
        ...

    def chances(self, episodes: Episodes) -> PerAction:
        """The logger's on the rows of these episodes, as recorded or else as fitted."""
        ...

    def shows_hidden_cause(self) -> bool:
        """Whether the logger's mind predicts outcomes that the observations do not."""
        ...

    @property
    def is_sound(self) -> bool:
        """False where the log shows a hidden cause that this model cannot adjust for."""
        ...

    def nuisances(self, evaluated: Evaluated, episodes: Episodes) -> Nuisances: ...

    def logger_values(self) -> PerRow:
        """The logger's own value from each row, which a cut episode's return lacks."""
        ...

    def comparisons(self, members: "list[RowPolicy | RecurrentMember]") -> dict[str, np.ndarray]:
        """What simpler models claim, as samples by name, for a reader to see what was spared."""
        ...


def constant_policy(log: Log, action: int) -> Evaluated:
    """Where the action is not available, it takes the others alike."""

    def decide(episodes: Episodes) -> tuple[PerAction, PerRow]:
        available = log.available[episodes[log.episode]]
        return restrict(np.eye(log.num_actions)[action], available), np.zeros(len(available))

    return Evaluated(decide)


def draw_folds(log: Log, count: int, seed: int) -> Folds:
    """Episodes of one group share a fold."""
    return (np.random.default_rng(seed).permutation(log.groups.max() + 1) % count)[log.groups]


def side_by_side[Output](function: Callable[[int], Output], jobs: Iterable[int]) -> list[Output]:
    """In threads: one job's small operations keep only one core busy."""
    found = joblib.Parallel(-1, backend="threading")(map(joblib.delayed(function), jobs))
    return list(found)  # pyright: ignore
