"""The types that the parts exchange.

Shapes are for one step of one trajectory unless a field says otherwise; callers add leading axes.
A: actions. Z: backdoor values. S: agent state features. H: model state features.
"""

from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from dyna_cpm.core.arrays import namespace

Observation = Any
"""An array, or a tuple of them; see `EnvSpec`."""
Memory = Any
"""A pytree that a recurrent policy carries between steps; empty when it has no memory."""

Metrics = dict[str, Float[Array, "..."]]

NEVER_LOGIT = -1e9


class Outcome(NamedTuple):
    """What an environment answers to an action."""

    observation: Observation
    reward: Float[Array, "..."]
    terminated: Bool[Array, "..."]
    truncated: Bool[Array, "..."] | None = None
    """From an environment that may stop an episode which has not ended, and cannot go on."""
    duration: Int[Array, "..."] | None = None
    """Of an action that takes several steps. `reward` is then their discounted sum."""
    score: Float[Array, "..."] | None = None
    """And this is their plain sum."""


class Percept(NamedTuple):
    """All that a policy is told at one step."""

    observation: Observation
    first: Bool[Array, "..."]
    previous_action: Int[Array, "..."]
    previous_reward: Float[Array, "..."] | None = None
    """None or NaN where it is not told."""


class PolicyOutput(NamedTuple):
    intent: Float[Array, "... A"]
    """m(z|s), the chance of intending each action."""
    value: Float[Array, "..."] | float = 0.0
    """The discounted return that the policy expects."""
    epsilon: Float[Array, "..."] | float = 0.0
    """The chance of a uniform action in place of the intended one."""


class Decision(NamedTuple):
    """How an action came about: intend z ~ `intent`, then act uniformly with chance `epsilon`."""

    action: Int[Array, "..."]
    intent: Float[Array, "... A"]
    epsilon: Float[Array, "..."]
    allowed: Bool[Array, "... A"] | None = None
    intended: Int[Array, "..."] | None = None
    """z, where it came from a held draw and so did not follow from `intent` alone; else -1."""

    @property
    def as_drawn(self) -> "Decision":
        """With an intent that is certain wherever z is recorded."""
        if self.intended is None:
            return self
        xp, intended = namespace(self.intent), self.intended[..., None]
        certain = intended == xp.arange(self.intent.shape[-1])
        return self._replace(intent=xp.where(intended < 0, self.intent, certain), intended=None)

    @property
    def alternatives(self) -> Float[Array, "... A"]:
        """What exploration does: it is uniform over the allowed actions."""
        xp = namespace(self.intent)
        if self.allowed is None:
            return xp.full_like(self.intent, 1 / self.intent.shape[-1])
        return self.allowed / xp.maximum(self.allowed.sum(-1, keepdims=True), 1).astype("float32")

    @property
    def probabilities(self) -> Float[Array, "... A"]:
        """The chance that each action had of being executed."""
        epsilon = self.epsilon[..., None]
        return (1 - epsilon) * self.intent + epsilon * self.alternatives


class Step(NamedTuple):
    """One row of experience.

    The row after a termination starts the next episode. A truncation gets a row of its own, which
    is not `valid` and holds the last observation to bootstrap from.
    """

    percept: Percept
    memory: Memory
    """The policy's, before it saw `percept`."""
    decision: Decision
    reward: Float[Array, "..."]
    terminated: Bool[Array, "..."]
    valid: Bool[Array, "..."]
    duration: Int[Array, "..."] | None = None


class Trajectory(NamedTuple):
    """Rows in order of time, and what the learner does not need of them."""

    steps: Step
    value: Float[Array, "T ..."]
    """As the policy predicted it."""
    last: Bool[Array, "T ..."]
    """Whether the row is the last of its episode."""
    score: Float[Array, "T ..."]
    """On such a row, the episode's undiscounted return; elsewhere 0."""


class View(NamedTuple):
    """A value of the backdoor z: one of Z, and for a backdoor that is not finite, D numbers."""

    choice: Int[Array, "..."]
    """Inside the model it is the *index* of z, which also tells the component of a mixture."""
    vector: Float[Array, "... D"] | None = None


class Moment(NamedTuple):
    """One real step, as a backdoor may look at it."""

    decision: Decision
    """Its `action` is None: z comes before that."""
    observation: Observation
    numbers: Float[Array, "... N"]
    """The observation as one vector, with categories one-hot. For a layer it is of unit size."""
    state: Float[Array, "... S"]


class Prediction(NamedTuple):
    """What a model expects on arriving in state h. Z counts the indices of z."""

    reward: Float[Array, "..."]
    end_logit: Float[Array, "..."]
    backdoor_logits: Float[Array, "... Z"]
    anchor: Float[Array, "... Z"]
    """The real agent's value from here, given each z."""
