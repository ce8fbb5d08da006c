"""The types that the parts exchange.

Shapes are for one step of one trajectory unless a field says otherwise; callers add leading axes.
A: actions. Z: backdoor values. S: agent state features. H: model state features.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.core.spec import EnvSpec

Observation = Any
"""An array, or a tuple of them; see `EnvSpec`."""
Memory = Any
"""A pytree that a recurrent policy carries between steps; empty when it has no memory."""

NEVER_LOGIT = -1e9


class Outcome(NamedTuple):
    """What an environment answers to an action."""

    observation: Observation
    reward: Float[Array, "..."]
    terminated: Bool[Array, "..."]
    truncated: Bool[Array, "..."] | None = None
    """From an environment that may stop an episode which has not ended, and cannot go on."""


class Environment(Protocol):
    """A pure JAX environment, itself a pytree. Its caller restarts it and keeps the time."""

    @property
    def spec(self) -> EnvSpec: ...

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]: ...

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]: ...


class Percept(NamedTuple):
    """All that a policy is told at one step."""

    observation: Observation
    first: Bool[Array, "..."]
    previous_action: Int[Array, "..."]


class Decision(NamedTuple):
    """How an action came about: intend z ~ `intent`, then act uniformly with chance `epsilon`."""

    action: Int[Array, "..."]
    intent: Float[Array, "... A"]
    epsilon: Float[Array, "..."]
    allowed: Bool[Array, "... A"] | None = None

    @property
    def alternatives(self) -> Float[Array, "... A"]:
        """What exploration does: it is uniform over the allowed actions."""
        if self.allowed is None:
            return jnp.full_like(self.intent, 1 / self.intent.shape[-1])
        return self.allowed / jnp.maximum(self.allowed.sum(-1, keepdims=True), 1)

    @property
    def probabilities(self) -> Float[Array, "... A"]:
        """The chance that each action had of being executed."""
        epsilon = self.epsilon[..., None]
        return (1 - epsilon) * self.intent + epsilon * self.alternatives


class Step(NamedTuple):
    """One row of experience.

    The row after an ending starts the next episode. A cut gets a row of its own, with `acted`
    false, which holds the last observation to bootstrap from.
    """

    percept: Percept
    memory: Memory
    """The learning agent's memory before it saw `percept`."""
    decision: Decision
    reward: Float[Array, "..."]
    terminated: Bool[Array, "..."]
    valid: Bool[Array, "..."]
    duration: Int[Array, "..."] | None = None
    """Of an option, in the environment's steps. `reward` is then their discounted sum."""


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


class Model(Protocol):
    """A partial model with its weights bound."""

    def start(self, s: Float[Array, "S"], action: Int[Array, ""]) -> Float[Array, "H"]: ...

    def step(self, h: Float[Array, "H"], z: View, action: Int[Array, ""]) -> Float[Array, "H"]: ...

    def predict(self, h: Float[Array, "H"]) -> Prediction: ...

    def imagine(self, h: Float[Array, "H"], index: Int[Array, ""], key: PRNGKeyArray) -> View:
        """Draws the rest of z, given its index."""
        ...

    def inner_policy(
        self, h: Float[Array, "H"], z: View, epsilon: Float[Array, ""]
    ) -> Float[Array, "A"]:
        """Logits on (h, z). `NEVER_LOGIT` where exploring by `epsilon` could not have led."""
        ...
