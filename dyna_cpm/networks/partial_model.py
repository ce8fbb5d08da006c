"""The partial model, and the heads pi_h and V_h that act inside it."""

import haiku as hk
import jax
from jaxtyping import Array, Float, Int

from dyna_cpm.interfaces import Prediction
from dyna_cpm.networks.layers import REWARD_HEAD, VALUE_HEAD, activate, embed, head, linear


class PartialModel(hk.Module):
    """h_1 = g(s_0, a_0) and h_{t+1} = f(h_t, z_t, a_t); it never sees a later observation."""

    def __init__(self, num_actions: int, backdoor_size: int, width: int):
        super().__init__(name="model")
        self._num_actions, self._backdoor_size, self._width = num_actions, backdoor_size, width

    def start(self, s: Float[Array, "S"], action: Int[Array, ""]) -> Float[Array, "H"]:
        return self._apply_action(linear(s, self._width, "state"), action)

    def step(
        self, h: Float[Array, "H"], z: Int[Array, ""], action: Int[Array, ""]
    ) -> Float[Array, "H"]:
        x = linear(h, self._width, "state") + embed(z, self._backdoor_size, self._width, "z")
        return self._apply_action(linear(activate(x), self._width, "hidden"), action)

    def predict(self, h: Float[Array, "H"]) -> Prediction:
        return Prediction(
            reward=head(h, 1, REWARD_HEAD)[0],
            end_logit=head(h, 1, "end")[0],
            backdoor_logits=head(h, self._backdoor_size, "backdoor"),
            anchor=head(h, self._backdoor_size, VALUE_HEAD),
        )

    def expected_state(self, h: Float[Array, "*batch H"], width: int) -> Float[Array, "*batch S"]:
        return head(h, width, "state")

    @hk.transparent
    def _apply_action(self, x: Float[Array, "H"], action: Int[Array, ""]) -> Float[Array, "H"]:
        # A gain as well as a shift: what an action does depends on where it is taken.
        gain = 1 + embed(action, self._num_actions, self._width, "gain")
        return activate(x * gain + embed(action, self._num_actions, self._width, "shift"))


class SimulationHeads(hk.Module):
    """pi_h(a|h, z) and V_h(h, z)."""

    def __init__(self, num_actions: int, backdoor_size: int, width: int):
        super().__init__(name="simulation")
        self._num_actions, self._backdoor_size, self._width = num_actions, backdoor_size, width

    def policy(self, h: Float[Array, "H"], z: Int[Array, ""]) -> Float[Array, "A"]:
        x = linear(h, self._width, "hidden") + embed(z, self._backdoor_size, self._width, "z")
        return head(jax.nn.relu(x), self._num_actions, "logits")

    def value(self, h: Float[Array, "H"]) -> Float[Array, "Z"]:
        return head(h, self._backdoor_size, VALUE_HEAD)
