"""The whole observation, which gives the autoregressive model of figure 3c."""

from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.types import Moment


class ObservedState(Backdoor):
    """Where the observation is a state's index."""

    @property
    def size(self) -> int:
        return self.spec.flat_size

    def prior(self, moment: Moment) -> Float[Array, "states"]:
        return moment.numbers


class ObservedNumbers(Backdoor):
    @property
    def layer_size(self) -> int:
        return self.spec.flat_size

    def layer(
        self, moment: Moment, weights: OwnWeights, key: PRNGKeyArray
    ) -> tuple[Float[Array, "N"], float]:
        return moment.numbers, 0.0
