"""From a policy's output to an action, on JAX or NumPy arrays."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from dyna_cpm.core.arrays import namespace
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Decision, Percept, PolicyOutput


class HeldDraw(NamedTuple):
    """A uniform draw that picks the intended action at several steps in a row.

    Where the policy is undecided, the actor then keeps to one action for long enough to show what
    it does. Where the policy is sure, nothing changes.
    """

    draw: Float[Any, "*actors"]
    persistence: Float[Any, "*actors"]
    """The chance that it serves the next step too."""

    def renewed(self, first: Bool[Any, "*actors"], draws: Float[Any, "2 *actors"]) -> "HeldDraw":
        is_kept = ~first & (draws[0] < self.persistence)
        return self._replace(draw=namespace(draws).where(is_kept, self.draw, draws[1]))


def decide(
    spec: EnvSpec, output: PolicyOutput, percept: Percept, draw: Any, held: HeldDraw | None = None
) -> Decision:
    """Unless a draw is held, z is not drawn: replay draws it afresh, given the action."""
    xp, intent, allowed = namespace(draw), output.intent, spec.allowed(percept.observation)
    if allowed is not None:
        intent = intent * allowed / xp.sum(intent * allowed, axis=-1, keepdims=True)
    epsilon = xp.full(draw.shape, output.epsilon, "float32")
    decision = Decision(percept.previous_action, intent.astype("float32"), epsilon, allowed)
    if held is not None:
        intended = xp.where(held.persistence > 0, choose(intent, held.draw), -1)
        decision = decision._replace(intended=intended.astype("int32"))
    # Exploration always has a fresh draw, or z would be no backdoor.
    return decision._replace(action=choose(decision.as_drawn.probabilities, draw).astype("int32"))
