"""The source whose steps are taken on the host, and handed to the loop a round at a time."""

from dataclasses import dataclass, field

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.core.settings import ReplaySettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Step
from dyna_cpm.rollout.acting import Finish
from dyna_cpm.rollout.sources import ActingState, Metrics


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Fed:
    steps: Step
    finish: Finish
    spec: EnvSpec = field(metadata={"static": True})
    replay: ReplaySettings = field(metadata={"static": True})

    def init(self, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> ActingState:
        return ActingState.empty((), self.steps, self.replay)

    def draw(
        self,
        state: ActingState,
        agent: Agent,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[ActingState, Step, Metrics]:
        return state.after(self.steps, self.finish, count, self.replay, key)
