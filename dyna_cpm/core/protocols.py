"""What the parts ask of each other. Each is written for one episode; callers add leading axes."""

from typing import Any, Protocol

from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import (
    Memory,
    Metrics,
    Observation,
    Outcome,
    Percept,
    PolicyOutput,
    Prediction,
    View,
)


class Environment(Protocol):
    """A pure JAX environment, itself a pytree. Its caller restarts it and keeps the time."""

    @property
    def spec(self) -> EnvSpec: ...

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Observation]: ...

    def step(
        self, state: Any, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Any, Outcome]: ...


class Policy(Protocol):
    """A pytree. Exploration, search and greedy choice each wrap one and are one."""

    def init(self) -> Memory:
        """A blank memory. `step` must wipe its own on a first step."""
        ...

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]: ...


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


class Learner(Protocol):
    """A pytree. `count` is the number of earlier updates, and `progress` their share of the run."""

    def init(self, key: PRNGKeyArray) -> Any: ...

    def policy(self, state: Any) -> Any:
        """What has been learned so far."""
        ...

    def update(
        self,
        state: Any,
        batch: Any,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Any, Metrics]:
        """The next state, and the terms of the loss."""
        ...


class Source(Protocol):
    """A pytree that yields one batch for each update. It is shown the learner's policy."""

    def init(self, policy: Any, key: PRNGKeyArray) -> Any: ...

    def sample(
        self,
        state: Any,
        policy: Any,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Any, Any, Metrics]:
        """The batch that follows `count` earlier ones, and what to add to the metrics."""
        ...
