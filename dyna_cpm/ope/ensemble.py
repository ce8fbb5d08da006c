"""The policy that `improve` saves: several members, one of which is drawn for each episode.

Each was fitted without one fold of the log and valued on that fold, so the mean of those values
is the value of this very policy.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import BaseModel

from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.logs.schema import PROPOSAL, Observations, Schema
from dyna_cpm.ope.arrays import PerAction, PerRow, Rows, restrict
from dyna_cpm.ope.members import RowPolicy, Situations
from dyna_cpm.ope.overlap import Fingerprints

if TYPE_CHECKING:
    from dyna_cpm.ope.recurrent_member import RecurrentMember


class Description(BaseModel):
    """The content of log.json."""

    terms: Schema
    value: Estimate

    @property
    def logged_features(self) -> list[str]:
        return [feature.name for feature in self.terms.features if feature.name != PROPOSAL]


@dataclass(frozen=True, eq=False)
class Ensemble:
    description: Description
    members: "list[RowPolicy | RecurrentMember]"
    usual: Float[np.ndarray, "A"]
    """What the logger did on average, and the policy does on a category that it never saw."""
    fingerprints: Fingerprints

    def __len__(self) -> int:
        return len(self.members)

    @property
    def schema(self) -> Schema:
        return self.description.terms

    @property
    def has_memory(self) -> bool:
        return not isinstance(self.members[0], RowPolicy)

    def situations(
        self,
        observations: Observations,
        available: Bool[np.ndarray, "N A"],
        first: Rows,
        previous_action: Int[np.ndarray, "N"],
    ) -> tuple[Situations, Rows]:
        """And which of them hold a negative code, for a category that the log never showed."""
        encoded = self.schema.encode(observations, len(available))
        codes = encoded[:, : len(self.schema.category_counts)]
        unknown = np.asarray((codes < 0).any(1))
        codes[unknown] = 0
        return Situations(encoded, available, first, previous_action.astype(np.int32)), unknown

    def along(self, index: int, at: Situations, unknown: Rows) -> tuple[PerAction, PerRow]:
        policy, value = self.members[index].along(at)
        return self._with_usual(policy, at, unknown), value

    def blank_memory(self, episodes: int) -> list[Any]:
        return [member.blank_memory(episodes) for member in self.members]

    def step(
        self, memory: list[Any], at: Situations, unknown: Rows
    ) -> tuple[Float[np.ndarray, "K N A"], Float[np.ndarray, "K N"], list[Any]]:
        """Every member's probabilities, values and memory, for one step of N episodes."""
        steps = (member.step(own, at) for member, own in zip(self.members, memory, strict=True))
        policies, values, memory = map(list, zip(*steps, strict=True))
        policies = [self._with_usual(policy, at, unknown) for policy in policies]
        return np.stack(policies), np.stack(values), memory

    def _with_usual(self, policy: PerAction, at: Situations, unknown: Rows) -> PerAction:
        if unknown.any():
            policy[unknown] = restrict(self.usual, at.available[unknown])
        return policy
