"""The partial model, and the heads pi_h and V_h that act inside it."""

import haiku as hk
import jax
from jaxtyping import Array, Float, Int

from dyna_cpm.agent.networks.layers import (
    embed,
    head,
    layer_norm_relu,
    linear,
)
from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.types import Prediction, View

MIXTURE_WIDTH, GAP_SCALE = 64, 0.3


class PartialModel(hk.Module):
    """h_1 = g(s_0, a_0) and h_{t+1} = f(h_t, z_t, a_t); of later steps it sees only z."""

    def __init__(self, backdoor: Backdoor, width: int, relative_values: bool):
        super().__init__(name="model")
        self._backdoor, self._width, self._is_relative = backdoor, width, relative_values

    def start(self, s: Float[Array, "S"], action: Int[Array, ""]) -> Float[Array, "H"]:
        return self._apply_action(linear(s, self._width, "state"), action)

    def step(self, h: Float[Array, "H"], z: View, action: Int[Array, ""]) -> Float[Array, "H"]:
        x = linear(h, self._width, "state") + _embed_view(z, self._backdoor.indices, self._width)
        return self._apply_action(linear(layer_norm_relu(x), self._width, "hidden"), action)

    def predict(self, h: Float[Array, "H"]) -> Prediction:
        logits = head(h, self._backdoor.indices, "backdoor")
        if self._is_relative:
            # The mean over z has a head of its own, so that a rare z's error stays out of it.
            gaps = GAP_SCALE * head(h, len(logits), "change_value_head", "change of value")
            centre = jax.lax.stop_gradient(jax.nn.softmax(logits)) @ gaps
            anchor = head(h, 1, "mean_change_value_head", "change of value") + gaps - centre
        else:
            anchor = head(h, len(logits), "value_head", "value")
        reward = head(h, 1, "reward_head", "reward")[0]
        return Prediction(reward, head(h, 1, "end")[0], logits, anchor)

    def layer_parameters(self, h: Float[Array, "H"], index: Int[Array, ""]) -> Float[Array, "P"]:
        """Of the component of p(layer|h) that `index` names. They start close, but not equal."""
        x = linear(h, MIXTURE_WIDTH, "hidden")
        x += embed(index, self._backdoor.indices, MIXTURE_WIDTH, "component")
        small = hk.initializers.VarianceScaling(0.01)
        return hk.Linear(self._backdoor.parameter_size, w_init=small, name="output")(
            layer_norm_relu(x)
        )

    def backdoor_weights(self) -> OwnWeights:
        initializer, shapes = hk.initializers.VarianceScaling(), self._backdoor.weight_shapes
        return {k: hk.get_parameter(f"own_{k}", x, init=initializer) for k, x in shapes.items()}

    def expected_state(self, h: Float[Array, "*batch H"], width: int) -> Float[Array, "*batch S"]:
        return head(h, width, "state")

    @hk.transparent
    def _apply_action(self, x: Float[Array, "H"], action: Int[Array, ""]) -> Float[Array, "H"]:
        # A gain as well as a shift: what an action does depends on where it is taken.
        actions = self._backdoor.spec.num_actions
        gain = 1 + embed(action, actions, self._width, "gain")
        return layer_norm_relu(x * gain + embed(action, actions, self._width, "shift"))


class SimulationHeads(hk.Module):
    """pi_h(a|h, z), and V_h for each index of z."""

    def __init__(self, backdoor: Backdoor, width: int, relative_values: bool):
        super().__init__(name="simulation")
        self._backdoor, self._width, self._is_relative = backdoor, width, relative_values

    def policy(self, h: Float[Array, "H"], z: View) -> Float[Array, "A"]:
        x = linear(h, self._width, "hidden") + _embed_view(z, self._backdoor.indices, self._width)
        return head(jax.nn.relu(x), self._backdoor.spec.num_actions, "logits")

    def value(self, h: Float[Array, "H"]) -> Float[Array, "Z"]:
        if self._is_relative:
            return head(h, self._backdoor.indices, "change_value_head", "change of value")
        return head(h, self._backdoor.indices, "value_head", "value")


def _embed_view(z: View, indices: int, width: int) -> Float[Array, "H"]:
    embedded = embed(z.choice, indices, width, "z")
    return embedded if z.vector is None else embedded + linear(z.vector, width, "vector")
