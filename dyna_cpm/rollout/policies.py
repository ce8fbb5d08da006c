"""Policies that wrap another, and one that is a table."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.core.arrays import greedy
from dyna_cpm.core.protocols import Policy
from dyna_cpm.core.types import Memory, Percept, PolicyOutput


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FixedIntent:
    """A table of intents by state, or one intent whatever is seen."""

    intent: Float[Array, "*states A"]

    def init(self) -> Memory:
        return ()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        is_table = self.intent.ndim == 2
        return PolicyOutput(self.intent[percept.observation] if is_table else self.intent), memory


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EpsilonGreedy:
    """With chance `epsilon`, a uniform action takes the place of the intended one."""

    policy: Policy
    epsilon: Float[Array, ""] | np.float32 | float

    def init(self) -> Memory:
        return self.policy.init()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        output, memory = self.policy.step(memory, percept)
        return output._replace(epsilon=self.epsilon), memory


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Greedy:
    """Always intends the likeliest action. The value is still that of the policy which samples."""

    policy: Policy

    def init(self) -> Memory:
        return self.policy.init()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        output, memory = self.policy.step(memory, percept)
        return output._replace(intent=greedy(output.intent)), memory


class Memories(NamedTuple):
    behavior: Memory
    learner: Memory


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shadowed:
    """The behavior acts. The learner follows along, so that its memory can be replayed."""

    behavior: Policy
    learner: Policy

    def init(self) -> Memories:
        return Memories(self.behavior.init(), self.learner.init())

    def step(self, memory: Memories, percept: Percept) -> tuple[PolicyOutput, Memories]:
        output, own = self.behavior.step(memory.behavior, percept)
        return output, Memories(own, self.learner.step(memory.learner, percept)[1])


@dataclass(frozen=True)
class Batched:
    """A policy for the host: its `step` takes many episodes at once. `init` is still for one."""

    policy: Policy

    def init(self) -> Memory:
        return self.policy.init()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        return jax.tree.map(np.asarray, step_each(self.policy, memory, percept))


@jax.jit
def step_each(policy: Policy, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
    return jax.vmap(policy.step)(memory, percept)


def on_host(policy: Policy) -> Policy:
    """A policy that is no pytree is written in NumPy, for batches, and needs no change."""
    if isinstance(policy, Shadowed) and is_for_host(policy):
        return Shadowed(policy.behavior, Batched(policy.learner))
    return policy if is_for_host(policy) else Batched(policy)


def is_for_host(policy: Policy) -> bool:
    return any(hasattr(leaf, "step") for leaf in jax.tree.leaves(policy))
