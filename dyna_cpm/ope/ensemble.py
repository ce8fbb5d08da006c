"""The policy that `improve` saves: several members, one of which is drawn for each episode.

Each was fitted without one fold of the log and valued on that fold, so the mean of those values
is the value of this very policy.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import BaseModel

from dyna_cpm.core.arrays import namespace
from dyna_cpm.data.schema import PROPOSAL, Observations, Schema
from dyna_cpm.ope.arrays import PerAction, PerRow, Rows, restrict
from dyna_cpm.ope.members import RowPolicy, Situations
from dyna_cpm.ope.overlap import Fingerprints
from dyna_cpm.reporting.estimates import Estimate

if TYPE_CHECKING:
    from dyna_cpm.ope.recurrent_member import RecurrentMember


Novelty = Int[np.ndarray, "N"]
FAR, UNKNOWN, UNPROPOSED = 1, 2, 3
"""A row holds a number far outside the log's range, holds a category that the log never showed, or
lacks the proposal that the policy assists with."""


class Description(BaseModel):
    """The content of log.json."""

    terms: Schema
    value: Estimate
    one_step: bool = False
    columns: dict[str, str] = {}
    """The log's own names for our columns."""
    is_budgeted: bool = False

    @property
    def logged_features(self) -> list[str]:
        return [feature.name for feature in self.terms.features if feature.name != PROPOSAL]


class Belief(NamedTuple):
    """What N episodes have shown of which member is acting, and each member's own memory."""

    joint: Float[np.ndarray, "N K A"]
    """The chance of each member and its last action, before that action was known."""
    states: list[Any]

    def given(self, first: Rows, previous: Int[np.ndarray, "N"]) -> Float[np.ndarray, "N K"]:
        xp, (_, members, actions) = namespace(first), self.joint.shape
        is_taken = previous[:, None] == xp.arange(actions)
        belief = (self.joint * is_taken[:, None]).sum(2)
        # An action that no member would take says nothing about which one is acting.
        belief = xp.where(belief.any(1, keepdims=True), belief, self.joint.sum(2))
        return restrict(belief * ~first[:, None], xp.ones((1, members), bool))


@dataclass(frozen=True, eq=False)
class Ensemble:
    description: Description
    members: "list[RowPolicy | RecurrentMember]"
    usual: Float[np.ndarray, "A"]
    """What the logger did on average, cut down to any budget."""
    fingerprints: Fingerprints

    def __len__(self) -> int:
        return len(self.members)

    @property
    def schema(self) -> Schema:
        return self.description.terms

    @property
    def has_memory(self) -> bool:
        return not isinstance(self.members[0], RowPolicy)

    def without_values(self) -> "Ensemble":
        """It takes the same actions with less work, and its values mean nothing."""
        members = [x.without_values() if isinstance(x, RowPolicy) else x for x in self.members]
        return replace(self, members=members)

    def situations(
        self,
        observations: Observations,
        available: Bool[np.ndarray, "N A"],
        first: Rows,
        previous_action: Int[np.ndarray, "N"],
    ) -> tuple[Situations, Novelty]:
        """An unknown category has a negative code."""
        xp, categories = namespace(first), len(self.schema.category_counts)
        encoded = self.schema.encode(observations, len(available))
        novelty = FAR * self.schema.is_far(observations, len(available))
        if categories:
            codes, numbers = xp.split(encoded, [categories], axis=1)
            novelty = xp.where((codes < 0).any(1), UNKNOWN, novelty)
            if self.schema.assists:
                novelty = xp.where(codes[:, -1] < 0, UNPROPOSED, novelty)
            encoded = xp.concatenate([xp.maximum(codes, 0), numbers], axis=1)
        return Situations(encoded, available, first, previous_action.astype(np.int32)), novelty

    def along(self, index: int, at: Situations, novelty: Novelty) -> tuple[PerAction, PerRow]:
        policy, value = self.members[index].along(at)
        return self._guarded(self.members[index], policy, at, novelty), value

    def blank_memory(self, episodes: int) -> list[Any]:
        return [member.blank_memory(episodes) for member in self.members]

    def step(
        self, memory: list[Any], at: Situations, novelty: Novelty
    ) -> tuple[Float[np.ndarray, "K N A"], Float[np.ndarray, "K N"], list[Any]]:
        """Every member's probabilities, values and memory, for one step of N episodes."""
        xp, steps = namespace(at.first), []
        for member, own in zip(self.members, memory, strict=True):
            policy, value, own = member.step(own, at)
            steps.append((self._guarded(member, policy, at, novelty), value, own))
        policies, values, memory = map(list, zip(*steps, strict=True))
        return xp.stack(policies), xp.stack(values), memory

    def blank_belief(self, episodes: int) -> Belief:
        joint = np.zeros((episodes, len(self), len(self.usual)))
        return Belief(joint, self.blank_memory(episodes))

    def act(
        self, belief: Belief, at: Situations, novelty: Novelty
    ) -> tuple[PerAction, PerRow, Belief]:
        """Draws no member in advance. It weighs them by the episode's actions so far, which is the
        same policy and gives the true probability of each action."""
        weights = belief.given(at.first, at.previous_action)
        policies, values, states = self.step(belief.states, at, novelty)
        joint = weights[..., None] * policies.swapaxes(0, 1)
        return joint.sum(1), (weights * values.T).sum(1), Belief(joint, states)

    def _guarded(
        self, member: Any, policy: PerAction, at: Situations, novelty: Novelty
    ) -> PerAction:
        """On novel rows it does as the logger did: at the edge of the log, or else on average."""
        xp = namespace(policy)
        if xp is np and not novelty.any():
            return policy
        fallback = xp.asarray(self.usual)
        if self.schema.assists and not self.description.is_budgeted:
            proposal = at.encoded[:, self.schema.entries[PROPOSAL]]
            kept = proposal == xp.arange(len(self.usual))
            fallback = xp.where(novelty[:, None] == UNPROPOSED, fallback, kept)
        elif isinstance(member, RowPolicy) and not self.description.is_budgeted:
            copied = xp.maximum(member.logger(at.encoded), 0)
            fallback = xp.where(novelty[:, None] == FAR, copied, fallback)
        return xp.where(novelty[:, None] > 0, restrict(fallback, at.available), policy)
