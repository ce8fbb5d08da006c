"""The agent's state s."""

from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.types import Moment


class AgentState(Backdoor):
    @property
    def layer_size(self) -> int:
        return self.network.width

    def layer(
        self, moment: Moment, weights: OwnWeights, key: PRNGKeyArray
    ) -> tuple[Float[Array, "S"], float]:
        return moment.state, 0.0
